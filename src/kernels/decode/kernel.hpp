// Decoding:  O = softmax(scale * Q K^T) V,  for a few rows and many keys.
//
// The rows are the queries of all the heads that share K and V. A workgroup takes `query_tile` of
// them and one split of their keys. Every wave has all those rows, and takes tiles of `key_tile`
// keys in turn with the others, with a softmax and an output of its own. They merge at the end.
// Where a head is wider than a wave's 128 columns, a team of waves takes each tile, and adds up its
// partial scores in shared memory.
//
// An 8-bit cache is widened exactly. K's descale joins the scale of the scores, and V's the
// normalisation of the output.
//
// How a wave multiplies is in matrix_wave.hpp, dot_wave.hpp and their widening forms. All have:
//
//   Products                    as in tile/products.hpp
//   Weight                      the type to which weights are rounded
//   Room                        its shared memory, which is free after `score` if kLendsRoom
//   Wave(room, cache, first)    starts to load the tile at key `first`
//   score(scores, queries)      S = Q K^T
//   advance(next)               names the next tile, whose loads start as registers become free
//   accumulate(output, weigh)   O += P V, where weigh(weights) gives P
//   finish(output)              makes the output ready to be read
//
// The widening ones also have shrink(format), the factor by which they leave K and V too small.
#pragma once

#include "attention/hooks.hpp"
#include "attention/share.hpp"
#include "attention/softmax.hpp"
#include "decode/waves.hpp"

namespace rocm_fa::decode {

// Attends for the `group` of a sequence's rows, which are at most `Rows`.
template <class Elements, Shape S, int Rows>
FA_DEVICE void attend(const ForwardArguments& arguments, Waves<Elements, S>& waves,
                      attention::Sequence sequence, int kv_head, attention::Range group,
                      int split) {
  using namespace attention;
  using Element = typename Elements::Query;
  using Output = typename Elements::Output;
  static_assert(kWidens<Elements> || __is_same(Element, typename Elements::KeyValue),
                "Nothing converts K or V from this type.");
  using Wave = decode::Wave<Elements, S, Rows>;
  using Products = typename Wave::Products;
  using Cache = decode::Cache<typename Elements::KeyValue, S>;
  using Waves = decode::Waves<Elements, S>;
  using Hooks = attention::Hooks<Products, S.features, false>;
  constexpr int kTile = S.key_tile, kStep = kTile * Waves::kTeams;
  const AttentionArguments& problem = arguments.attention;

  // Lanes past the last row repeat it, and store nothing.
  const unsigned heads = problem.heads_per_kv_head;
  const auto name = [&](int tile_row) {
    const unsigned row = min(group.begin + tile_row, group.end - 1);
    return RowName{int(kv_head * heads + row % heads), int(row / heads)};
  };

  // Find this split's keys, and start on the wave's first tile.
  Band band = sequence.band(problem.window);
  const Range positions{int(group.begin / heads), int((group.end - 1) / heads + 1)};
  Range keys = band.seen_by_any(positions);
  keys.begin &= -kTile;
  const unsigned tiles = unsigned(max(keys.end - keys.begin, 0) + kTile - 1) / kTile;
  const int length = (tiles + arguments.splits - 1) / unsigned(arguments.splits) * kTile;
  keys = keys.part(split * length, length);
  band.columns = keys.end;
  const Range clear = band.seen_by_all(positions);
  const int ahead = Waves::team() * kTile;
  Cache cache(problem, sequence, kv_head, Waves::slice(), keys.end, arguments.float8.format);
  Wave wave(waves.room(), cache, keys.begin + ahead);

  const auto descaled = [&](float factor, const DescaleArgument& descale) {
    if constexpr (kWidens<Elements>)
      factor *= descale.factor(sequence.batch, kv_head) * Wave::shrink(cache.format());
    return factor;
  };

  // Load Q. The softmax needs a positive scale, so the sign moves into Q, unless the hooks scale.
  const bool has_hooks = arguments.has_hooks;
  const float whole_scale = descaled(problem.scale, arguments.float8.k);
  const float scale = has_hooks ? 1 : whole_scale;
  const int first_chunk = Waves::slice() * Cache::kColumns / Element::kPerChunk;
  const typename Products::Resident queries([&](int row, int chunk) {
    const char* const address = sequence.query_rows(problem.q, name(row).head)[name(row).position];
    return tile::Sign{scale}.times<Element>(
        tile::load_chunk<Element>(address, first_chunk + chunk, problem.head_dim));
  });

  // Walk the keys. Where teams meet at barriers, all take as many steps.
  Softmax<typename Wave::Weight, Products> softmax(scale == 0 ? 1 : abs(scale),
                                                   arguments.out_remainder.data);
  typename Products::Sums output;
  const int end = S.slices > 1 ? keys.end + ahead : keys.end;
  FA_ROLLED
  for (int first = keys.begin + ahead; first < end; first += kStep) {
    typename Products::Scores scores;
    wave.score(scores, queries);
    waves.total(scores);
    if (has_hooks) [[unlikely]] {
      const Hooks hooks(problem, sequence, name, first);
      if constexpr (kWidens<Elements>) {
        hooks.scale_and_cap(scores, [](int, int, float) {}, whole_scale);
      } else {
        hooks.scale_and_cap(scores, [](int, int, float) {});  // reads the scale, and so holds none
      }
      hooks.add_terms(scores);
    }
    wave.advance(first + kStep);

    if (!clear.contains({first, first + kTile})) [[unlikely]] {
      band.mask<Products>(scores, [&](int row) { return name(row).position; }, first);
    }
    softmax.admit(scores, output);
    wave.accumulate(output, [&](auto& weights) FA_INLINE {
      if constexpr (Products::kPacksWeights) {
        softmax.weigh(scores, weights);
        softmax.tally(weights);
      } else {
        tile::for_each_score<Products>(
            [&](int row, int i) { weights[row][i] = softmax.weigh(row, scores[row][i]); });
      }
      if (!has_hooks || !arch::reread(problem).dropout.rng_state) [[likely]]
        return;
      const auto kept = Hooks(problem, sequence, name, first).kept();
      if constexpr (Products::kPacksWeights) {
        kept.drop_from(weights);
      } else {
        tile::for_each_score<Products>(
            [&](int row, int i) { weights[row][i] = kept(row, i) ? weights[row][i] : 0; });
      }
    });
  }

  // Normalise, and merge the teams. A sink joins the first keys.
  const ForwardArguments& results = arch::reread(arguments);
  arch::wave_barrier();  // no copy is still on its way into the room
  Wave::finish(output);
  typename Waves::Summary summaries[Products::kRows];
  const bool has_sink = results.sinks && split == 0 && Waves::team() == 0;
  FA_UNROLL
  for (int row = 0; row < Products::kRows; ++row) {
    const int head = name(arch::opaque(Products::row_of(row))).head;
    const float sink = has_sink ? results.sinks[head] : -kInfinity;
    const float gain = descaled(results.attention.dropout.keep_scale, results.float8.v);
    summaries[row] = {softmax.finish(row, output, sink, gain), softmax.correction(row)};
  }
  waves.template merge<Products>(summaries, output);

  // Store.
  const int splits = results.splits, count = group.end - group.begin;
  if (has_own_rows(results)) sequence.first_query = 0;
  const auto result_name = [&](int row) {
    return RowName{name(row).head * splits + split, name(row).position};
  };
  const auto row_in = [&](const TensorArgument& tensor, RowName row) {
    return sequence.query_rows(tensor, row.head)[row.position];
  };
  float corrections[Products::kRows];
  FA_UNROLL
  for (int row = 0; row < Products::kRows; ++row) {
    corrections[row] = summaries[row].correction;
    const int tile_row = arch::opaque(Products::row_of(row));
    if (arch::wave() > 0 || tile_row >= count || Products::first_column() > 0) continue;
    const RowName own = result_name(tile_row);
    summaries[row].log_sum.store(results.log_sum, sequence.batch, own.head,
                                 sequence.first_query + own.position);
    if (splits > 1 && results.out_remainder.data)
      *reinterpret_cast<float*>(row_in(results.out_remainder, own)) = corrections[row];
  }
  waves.add_up(output, count, [&](int row, auto own) {
    const float correction = own(corrections);
    const RowName at = result_name(row);
    Chunk* const chunks = reinterpret_cast<Chunk*>(row_in(results.out, at));
    Chunk* const remainders = reinterpret_cast<Chunk*>(row_in(results.out_remainder, at));
    const bool has_remainder = results.out_remainder.data;
    const int wanted = row < count ? unsigned(results.attention.value_dim) / kRunLength : 0;
    return [=](int chunk, auto element) {
      chunk += first_chunk;
      if (chunk >= wanted) return;
      if (splits > 1) return void(tile::store_run<Output, true>(chunks, chunk, element));
      const Chunk rounded = tile::store_run<Output>(chunks, chunk, element);
      if (has_remainder)
        remainders[chunk] = tile::remainder_of<Output>(rounded, correction, element);
    };
  });
}

template <class Elements, Shape S>
FA_DEVICE void run(const ForwardArguments& arguments) {
  using namespace attention;
  const AttentionArguments& problem = arguments.attention;
  const Workgroup workgroup(arguments.origin);
  const auto [place, split] =
      find_share<S.query_tile>(arguments, workgroup, problem.heads_per_kv_head);
  Sequence sequence = Sequence(problem.sequences, place.batch).within(problem.window);
  if constexpr (S.features.has(Feature::pages)) sequence = sequence.in_strips(problem.sequences);
  const Range group =
      tile_from_start<S.query_tile>(sequence.queries * problem.heads_per_kv_head, place.tile);
  if (group.empty() || !arguments.served.has(sequence.queries)) return;

  FA_SHARED Waves<Elements, S> waves;
  // Without a matrix unit every row costs instructions, so a few rows take a loop of half the size.
  if constexpr (!FA_HAS_MATRIX_UNIT && S.head_dim <= 256) {
    if (group.end - group.begin <= S.query_tile / 2)
      return attend<Elements, S, S.query_tile / 2>(arguments, waves, sequence, workgroup.y, group,
                                                   split);
  }
  attend<Elements, S, S.query_tile>(arguments, waves, sequence, workgroup.y, group, split);
}

}  // namespace rocm_fa::decode
