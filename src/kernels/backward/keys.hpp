// dK = scale * dS^T Q  and  dV = P^T dO.
//
// A workgroup takes `key_tile` keys of one KV head, and walks the queries that see them, in each of
// the heads that share it. Waves keep K, V, dK and dV in registers, and Q and dO pass through
// shared memory. Where that is too much, V and then K are parked in shared memory, or one pass
// makes dV and a second makes dK, or both.
#pragma once

#include "attention/map_walk.hpp"
#include "backward/gradient.hpp"
#include "backward/lift.hpp"
#include "backward/streamed.hpp"
#include "backward/work.hpp"

namespace rocm_fa::backward {

template <class Elements, Shape S>
using KeyPartition = typename tile::Partition<Elements, S, S.key_tile, S.query_tile>::KeyWide;

template <class Partition, bool ForKeys, bool ForValues>
struct KeyPass {
  using Query = typename Partition::Query;
  using Output = typename Partition::Output;
  using KeyValue = typename Partition::KeyValue;
  using ValueWide = typename Partition::ValueWide;
  using Queries = Streamed<Partition, Query, true, ForKeys>;
  using Douts = Streamed<ValueWide, Output, ForKeys, ForValues>;
  using Summaries = SummaryTile<typename Partition::Products, Partition::kTileRows>;
  using SummaryStaging = Either<arch::kCopiesDirectly,
                                typename Summaries::template Scattering<Partition::kShape.threads>,
                                typename Partition::template Staging<Summaries, 1>>;

  using Planes = Either<kLoadsPlanes<Partition::kShape>, KeyPlanes<Partition>, UnloadedPlanes>;
  static constexpr bool kIsMapped = Partition::kFeatures.has(Feature::mask);

  struct Tiles {
    [[no_unique_address]] typename Queries::Place q;
    [[no_unique_address]] typename Douts::Place dout;
    Summaries summaries;
    [[no_unique_address]] typename Planes::Place planes;
  };
  struct Shared {
    Tiles tiles[tile::kBuffers];
    [[no_unique_address]] Room<Partition> room;
    [[no_unique_address]] Exchanges<Partition> exchanges;
    [[no_unique_address]] typename Partition::template Parking<Partition::kShape.parked >= 2> k;
    [[no_unique_address]]
    typename ValueWide::template Parking<Partition::kShape.parked >= 1 && ForKeys> v;
  };

  static FA_DEVICE void run(const BackwardArguments& arguments, const attention::Sequence& sequence,
                            const Work& work, attention::Range group, Shared& shared) {
    using namespace attention;
    using Products = typename Partition::Products;
    using Scores = typename Partition::Scores;
    constexpr int kTile = Partition::kTileRows;
    const AttentionArguments& problem = arguments.attention;
    const int kv_head = work.head;

    const Range wave = group.part(Partition::first_wave_row(), Partition::kWaveRows);
    const auto key = [&](int row) { return min(wave.begin + row, sequence.keys - 1); };
    const Band band = sequence.band(problem.window);
    const Division& division = arguments.division;
    Range heads{kv_head * problem.heads_per_kv_head, (kv_head + 1) * problem.heads_per_kv_head};
    if (division.splits > 1) {
      const int count = unsigned(problem.heads_per_kv_head) / division.head_splits;
      heads = heads.part(unsigned(work.split) % division.head_splits * count, count);
    }
    const auto walk_in = [&](int head, const BackwardArguments& given) {
      auto walk =
          walk_of<Partition>(band.transposed(sequence.queries), group, wave, given.tiles,
                             sequence.batch, head, sequence.first_key - sequence.skipped_keys);
      const unsigned splits = given.division.splits, head_splits = given.division.head_splits;
      if (splits > head_splits) walk.keep_share(work.split / head_splits, splits / head_splits);
      return walk;
    };
    // Only a map of tiles can differ between heads.
    const auto common_walk = [&] {
      if constexpr (kIsMapped)
        return 0;
      else
        return walk_in(0, arguments);
    }();
    const int result_head = work.result_head(arguments.division);

    // A key that no query sees may hold anything, so the nearest that one does see is loaded for
    // it.
    const Range seen = band.seen_by_any({0, sequence.queries});
    const auto seen_rows_in = [&](const TensorArgument& tensor) {
      return [&](int row) {
        return sequence.key_rows(tensor,
                                 kv_head)[max(min(wave.begin + row, seen.end - 1), seen.begin)];
      };
    };
    const auto k =
        Partition::template load<KeyValue>(shared.k, seen_rows_in(problem.k), problem.head_dim);
    const auto v =
        ValueWide::template load<KeyValue>(shared.v, seen_rows_in(problem.v), problem.value_dim);
    const float scale =
        ScaledHead<KeyValue>(arguments, sequence.batch, kv_head).scale(problem.scale);
    LiftedSums<Partition> dk;
    LiftedSums<ValueWide> dv;
    bool has_nan = false;  // among the weights, which `differentiate` gives as zeros

    for (int head = heads.begin; head < heads.end; ++head) {
      const BackwardArguments& fresh = arch::reread(arguments);
      const auto walk = [&] {
        if constexpr (kIsMapped)
          return walk_in(head, fresh);
        else
          return common_walk;
      }();
      const auto rows_of = [&](const TensorArgument& tensor) {
        return sequence.query_rows(tensor, head);
      };
      auto q =
          Queries::open(walk, rows_of(fresh.attention.q), fresh.attention.head_dim, shared.room);
      auto dout = Douts::open(walk, rows_of(fresh.dout), fresh.attention.value_dim, shared.room);
      auto summaries = Partition::template feed<Summaries, SummaryStaging>(
          walk.template source<typename Summaries::Element>(rows_of(fresh.summaries), 1), walk);
      Planes planes(fresh.attention.scores, sequence, head, group, walk);
      const Dropout<Partition::kFeatures> dropout(fresh.attention.dropout, sequence.batch, head);
      const auto pairs = [&](Tiles& tiles, auto visit) {
        q.pair(tiles.q, visit);
        dout.pair(tiles.dout, visit);
        visit(summaries, tiles.summaries);
        planes.pair(tiles.planes, visit);
      };

      const auto use = [&](const Tiles& tiles, const auto tile) FA_INLINE {
        // With few keys in the workgroup there is too little to skip to repay the branch.
        if (Partition::kGroupRows > 2 * kTile && tile.is_hidden()) return;

        Scores scores, gradients;
        const auto score = [&](Scores& part)
                               FA_INLINE { k.score(part, q.for_scores(tiles.q, tile.first)); };
        if constexpr (ForKeys) {
          shared.exchanges.total(scores, score, gradients, [&](Scores& part) FA_INLINE {
            v.score(part, dout.for_scores(tiles.dout, tile.first));
          });
        } else {
          shared.exchanges.total(scores, score);
        }

        differentiate<Partition, true, Wanted{.weights = ForValues, .score_gradients = ForKeys}>(
            scores, gradients, problem, sequence, scale,
            [&](int row) { return RowName{head, key(row)}; }, tile.first, tiles.summaries, dropout,
            planes.of(tile, problem.scores, tiles.planes),
            [&](Scores& exponents) {
              if (tile.is_mixed()) tile.template hide<Products>(exponents, key);
            },
            [&] { has_nan = true; });
        if constexpr (ForValues) dv.admit(scores);
        if constexpr (ForKeys) dk.admit(gradients);
        if constexpr (ForValues) dv.accumulate(dout.for_sums(tiles.dout, tile.first), scores);
        if constexpr (ForKeys) dk.accumulate(q.for_sums(tiles.q, tile.first), gradients);
      };
      tile::stream(shared.tiles, walk, pairs, use);
    }

    const BackwardArguments& results = arch::reread(arguments);
    const auto rows_in = [&](const TensorArgument& tensor) {
      return [&](int row) { return sequence.key_rows(tensor, result_head)[key(row)]; };
    };
    const int count = wave.end - wave.begin;
    const ScaledHead<KeyValue> scaled(results, sequence.batch, kv_head);
    if constexpr (ForValues) {
      store_gradient<ValueWide, KeyValue>(
          dv.finish(has_nan ? __builtin_nanf("") : scaled.dv_factor()), results.division, scaled,
          rows_in(results.dv), count, results.attention.value_dim);
    }
    if constexpr (ForKeys) {
      store_gradient<Partition, KeyValue>(dk.finish(scaled.dk_factor(results.attention.scale)),
                                          results.division, scaled, rows_in(results.dk), count,
                                          results.attention.head_dim);
    }
  }
};

template <class Elements, Shape S>
FA_DEVICE void key_gradients(const BackwardArguments& arguments) {
  using namespace attention;
  using Partition = KeyPartition<Elements, S>;
  static_assert(S.parts == 1);
  const SequenceArguments& all = arguments.attention.sequences;

  // Under a causal mask the first keys have the most work, and they go first.
  const Work work = Work::find<S.key_tile>(arguments, all.key_offsets, all.key_rows);
  const Sequence sequence(all, work.batch);
  const Range group = tile_from_start<S.key_tile>(sequence.keys, work.tile);
  if (group.empty()) return;
  const ScaledHead<typename Elements::KeyValue> scaled(arguments, work.batch, work.head);
  if (scaled.is_left_to_other_type()) return;

  if constexpr (S.passes == 1) {
    using Pass = KeyPass<Partition, true, true>;
    FA_SHARED typename Pass::Shared shared;
    Pass::run(arguments, sequence, work, group, shared);
  } else {
    // Without V this pass has registers to spare.
    constexpr Shape kRoomy = [](Shape shape) { return shape.compact = false, shape; }(S);
    using Values = KeyPass<KeyPartition<Elements, kRoomy>, false, true>;
    using Keys = KeyPass<Partition, true, false>;
    FA_SHARED union {
      typename Values::Shared values;
      typename Keys::Shared keys;
    } shared;
    Values::run(arguments, sequence, work, group, shared.values);
    if constexpr (S.parked > 0) arch::barrier();  // parking overwrites the first pass's tiles
    Keys::run(arch::reread(arguments), sequence, work, group, shared.keys);
  }
}

}  // namespace rocm_fa::backward
