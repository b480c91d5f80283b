// dQ = scale * dS K.
//
// A workgroup takes `query_tile` queries of one head, and walks the keys that they see, as the
// forward pass does. Waves keep Q, dO and dQ in registers, or park dO and then Q. K and V pass
// through shared memory.
#pragma once

#include "attention/map_walk.hpp"
#include "backward/gradient.hpp"
#include "backward/lift.hpp"
#include "backward/streamed.hpp"
#include "backward/work.hpp"

namespace rocm_fa::backward {

// Delta is the sum of P * dP over a row, less dlse, provided that its weights and its sink's sum to
// one. They do not if keys that are elsewhere have a share; then nothing is corrected.
template <class Products>
class ExactDelta {
  float weights_[Products::kRows] = {};
  float gradients_[Products::kRows] = {};

 public:
  FA_DEVICE void add(const typename Products::Scores& weights,
                     const typename Products::Scores& gradients) {
    tile::for_each_score<Products>([&](int row, int i) {
      weights_[row] += weights[row][i];
      gradients_[row] += gradients[row][i];
    });
  }

  FA_DEVICE float of(int row, float delta, float dlse, float sink_weight) const {
    const float weight = Products::across_row(weights_[row], Sum{});
    const float gradient = Products::across_row(gradients_[row], Sum{});
    return abs(weight + sink_weight - 1) < 0x1p-14f ? fma(delta, weight, gradient) - dlse : delta;
  }
};

template <class Elements, Shape S>
FA_DEVICE void query_gradients(const BackwardArguments& arguments) {
  using namespace attention;
  using Partition = typename tile::Partition<Elements, S, S.query_tile, S.key_tile>::KeyWide;
  using ValueWide = typename Partition::ValueWide;
  using Products = typename Partition::Products;
  using Scores = typename Partition::Scores;
  using Query = typename Elements::Query;
  using KeyValue = typename Elements::KeyValue;
  using Output = typename Elements::Output;
  using Keys = Streamed<Partition, KeyValue, true, true>;
  using Values = Streamed<ValueWide, KeyValue, true, false>;
  static_assert(S.parts == 1);
  const AttentionArguments& problem = arguments.attention;
  const SequenceArguments& all = problem.sequences;

  // Find the work. Under a causal mask the last queries have the most, so they go first.
  const Work work = Work::find<S.query_tile>(arguments, all.query_offsets, all.query_rows);
  const int head = work.head;
  const int kv_head = unsigned(head) / unsigned(problem.heads_per_kv_head);
  const Sequence sequence = Sequence(all, work.batch).within(problem.window);
  const Range group = tile_from_end<S.query_tile>(sequence.queries, work.tile);
  if (group.empty()) return;
  const ScaledHead<Query> scaled(arguments, work.batch, kv_head);
  if (scaled.is_left_to_other_type()) return;
  const Range wave = group.part(Partition::first_wave_row(), Partition::kWaveRows);
  const auto query = [&](int row) { return min(wave.begin + row, sequence.queries - 1); };
  const Band band = sequence.band(problem.window);
  auto walk = walk_of<Partition>(band, group, wave, arguments.tiles, sequence.batch, head,
                                 sequence.first_query);
  const auto store = [&](const typename Partition::Sums& sums) FA_INLINE {
    const BackwardArguments& results = arch::reread(arguments);
    const tile::Rows rows = sequence.query_rows(results.dq, work.result_head(results.division));
    store_gradient<Partition, Query>(
        sums, results.division, scaled, [&](int row) { return rows[query(row)]; },
        wave.end - wave.begin, results.attention.head_dim);
  };

  // Only a whole walk can correct delta, so the first split takes all of a short one.
  const bool is_short = walk.columns.end - walk.columns.begin <= arguments.short_walk;
  if (const int splits = arguments.division.splits; splits > 1) {
    if (is_short && work.split > 0) return store({});
    if (!is_short) walk.keep_share(work.split, splits);
  }

  struct Tiles {
    [[no_unique_address]] typename Keys::Place keys;
    [[no_unique_address]] typename Values::Place values;
  };
  FA_SHARED struct {
    Tiles tiles[tile::kBuffers];
    [[no_unique_address]] Room<Partition> room;
    [[no_unique_address]] Exchanges<Partition> exchanges;
    [[no_unique_address]] typename Partition::template Parking<S.parked >= 2> q;
    [[no_unique_address]] typename ValueWide::template Parking<S.parked >= 1> dout;
  } shared;

  // Start on the first tile, and load what stays.
  const auto open_keys = [&] {
    return Keys::open(walk, sequence.key_rows(problem.k, kv_head), problem.head_dim, shared.room);
  };
  const auto open_values = [&] {
    return Values::open(walk, sequence.key_rows(problem.v, kv_head), problem.value_dim,
                        shared.room);
  };
  auto keys = open_keys();
  auto values = open_values();

  const auto rows_in = [&](const TensorArgument& tensor) {
    return [&](int row) { return sequence.query_rows(tensor, head)[query(row)]; };
  };
  const auto q = Partition::template load<Query>(shared.q, rows_in(problem.q), problem.head_dim);
  const auto dout =
      ValueWide::template load<Output>(shared.dout, rows_in(arguments.dout), problem.value_dim);
  const auto summary_in = [&](const TensorArgument& tensor, int row) -> RowSummary& {
    return *reinterpret_cast<RowSummary*>(rows_in(tensor)(arch::opaque(Products::row_of(row))));
  };
  const float scale = scaled.scale(problem.scale);
  RowSummaries<Products> summaries;
  FA_UNROLL
  for (int row = 0; row < Products::kRows; ++row) {
    summaries.rows[row] = summary_in(arguments.summaries, row);
    // Compiler: this finishes the load here, before another wave of the team can correct delta.
    summaries.rows[row].delta = arch::opaque(summaries.rows[row].delta);
  }

  const Dropout<S.features> dropout(problem.dropout, sequence.batch, head);
  const Either<kLoadsPlanes<S>, QueryPlanes<Partition>, UnloadedPlanes> planes(
      problem.scores, sequence, head, query);

  // A walk either sums what corrects delta, or makes dQ. With hooks it is too much code to repeat.
  // But a loop takes a few registers, and its branch would divide a lean tile's products.
  constexpr bool kWalksInLoop = S.features.scales_scores() && S.occupancy == 1;
  ExactDelta<Products> exact;
  LiftedSums<Partition> dq;
  const auto walk_keys = [&](bool corrects) FA_INLINE {
    const auto pairs = [&](Tiles& tiles, auto visit) {
      keys.pair(tiles.keys, visit);
      values.pair(tiles.values, visit);
    };
    const auto visit = [&](const Tiles& tiles, const auto tile) FA_INLINE {
      if (tile.is_hidden()) return;

      const auto tile_planes = planes.of(tile, problem.scores);
      Scores scores, gradients;
      shared.exchanges.total(
          scores,
          [&](Scores& part) FA_INLINE { q.score(part, keys.for_scores(tiles.keys, tile.first)); },
          gradients,
          [&](Scores& part)
              FA_INLINE { dout.score(part, values.for_scores(tiles.values, tile.first)); });

      differentiate<Partition, false, Wanted{.score_gradients = true}>(
          scores, gradients, problem, sequence, scale,
          [&](int row) { return RowName{head, query(row)}; }, tile.first, summaries, dropout,
          tile_planes,
          [&](Scores& exponents) {
            if (tile.is_mixed()) tile.template hide<Products>(exponents, query);
          },
          tile::NoWork{}, corrects);
      if (corrects) [[unlikely]]
        exact.add(scores, gradients);
      // Compiler: as two arms of one branch, LLVM would hold a second copy of dQ.
      if (kWalksInLoop ? arch::opaque_uniform(corrects) : corrects) [[unlikely]]
        return;
      dq.admit(gradients);
      dq.accumulate(keys.for_sums(tiles.keys, tile.first), gradients);
    };
    tile::stream(shared.tiles, walk, pairs, visit);
  };

  const auto correct_delta = [&]() FA_INLINE {
    const BackwardArguments& fresh = arch::reread(arguments);
    keys = open_keys();
    values = open_values();
    arch::barrier();  // every wave has read its summaries, even if there were no keys
    const float sink = fresh.sinks ? fresh.sinks[head] : -kInfinity;
    FA_UNROLL
    for (int row = 0; row < Products::kRows; ++row) {
      RowSummary& summary = summaries.rows[row];
      constexpr bool kScalesScores = S.features.scales_scores();
      const float lead = fma(-summary.reference, kScalesScores ? 1 : scale, sink);
      const TensorArgument& upstream = fresh.dlse;
      const float dlse = !upstream.data ? 0
                                        : *reinterpret_cast<const float*>(rows_in(upstream)(
                                              arch::opaque(Products::row_of(row))));
      summary.delta =
          exact.of(row, summary.delta, dlse, arch::exp2(fma(lead, kLog2E, summary.offset)));
      if (wave.begin + Products::row_of(row) < wave.end && Partition::speaks_for_row()) {
        summary_in(fresh.summaries, row).delta = summary.delta;  // for the other gradients
        if (scaled.is_copy())
          summary_in(fresh.scaled.true_summaries, row).delta = scaled.true_delta(summary.delta);
      }
    }
  };

  if constexpr (kWalksInLoop) {
    FA_ROLLED
    for (int walks = arch::opaque_uniform(is_short ? 2 : 1); walks > 0; --walks) {
      walk_keys(walks == 2);
      if (walks == 2) correct_delta();
    }
  } else {
    if (is_short) {
      walk_keys(true);
      correct_delta();
    }
    walk_keys(false);
  }

  store(dq.finish(scaled.dq_factor(arch::reread(problem).scale)));
}

}  // namespace rocm_fa::backward
