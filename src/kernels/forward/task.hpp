// Which rows and which share of their keys a workgroup of the forward pass takes, and where its
// results go.
//
// The rows are the queries of one head. To decode, they are instead the queries of all the heads
// that share K and V.
#pragma once

#include "arguments/forward.hpp"
#include "attention/hooks.hpp"
#include "attention/log_sum.hpp"
#include "attention/share.hpp"
#include "forward/widening.hpp"

namespace rocm_fa::forward {

// A wave's rows, once they are normalised.
template <class Partition>
struct Results {
  typename Partition::Sums output;
  attention::LogSum log_sums[Partition::Products::kRows];
  float corrections[Partition::Products::kRows];  // as in `Softmax`, if there is a remainder
};

template <class Partition, bool Decode>
struct Task {
  using Range = attention::Range;
  static constexpr bool kDecodes = Decode;
  static constexpr bool kTrains = !Partition::kWidens;

  attention::Sequence sequence;
  int split;
  int head;        // of Q, or to decode of K and V
  unsigned heads;  // that share the rows
  Range group, wave;

  // Calls run(task), unless the workgroup has none. Under a causal mask the last queries have the
  // most work, so they go first.
  static FA_DEVICE void find(const ForwardArguments& arguments, auto run) {
    using namespace attention;
    constexpr Shape S = Partition::kShape;
    const AttentionArguments& problem = arguments.attention;
    const auto workgroup =
        Workgroup::in_prefill(arguments.origin, Decode ? 0 : arguments.head_bits);
    const unsigned heads = Decode ? problem.heads_per_kv_head : 1;
    const auto [place, split] = find_share<S.query_tile>(arguments, workgroup, heads);
    Sequence sequence = Sequence(problem.sequences, place.batch).within(problem.window);
    if constexpr (S.features.has(Feature::pages)) sequence = sequence.in_strips(problem.sequences);
    if (!arguments.served.has(sequence.queries)) return;
    const Range group = tile_from_end<S.query_tile>(sequence.queries * heads, place.tile);
    if (group.empty()) return;
    const Range wave = group.part(Partition::first_wave_row(), Partition::kWaveRows);
    run(Task{sequence, int(split), workgroup.y, heads, group, wave});
  }

  // Lanes past the last row repeat it, and store nothing.
  FA_DEVICE attention::RowName name(int wave_row) const {
    const unsigned row = min(wave.begin + wave_row, sequence.queries * heads - 1);
    return {int(head * heads + row % heads), int(row / heads)};
  }

  FA_DEVICE Range queries_in(Range rows) const {
    if (!Decode || rows.empty()) return rows;
    return {int(rows.begin / heads), int((rows.end - 1) / heads + 1)};
  }

  FA_DEVICE void store(const ForwardArguments& arguments, const Results<Partition>& results) const {
    using Products = typename Partition::Products;
    using Output = typename Partition::Output;
    const unsigned splits = arguments.splits;
    const int first_query = attention::has_own_rows(arguments) ? 0 : sequence.first_query;
    const int count = wave.end - wave.begin, dim = arguments.attention.value_dim;
    const bool has_remainder = kTrains && arguments.out_remainder.data;
    const auto head_of = [&](int row) { return int(name(row).head * splits + split); };
    const auto rows_in = [&](const TensorArgument& tensor) {
      return [&](int row) {
        return tile::Rows(tensor, sequence.batch, head_of(row), first_query)[name(row).position];
      };
    };

    FA_UNROLL
    for (int row = 0; row < Products::kRows; ++row) {
      const int wave_row = arch::opaque(Products::row_of(row));
      if (wave_row >= count || !Partition::speaks_for_row()) continue;
      results.log_sums[row].store(arguments.log_sum, sequence.batch, head_of(wave_row),
                                  first_query + name(wave_row).position);
      if (has_remainder && splits > 1) [[unlikely]] {
        *reinterpret_cast<float*>(rows_in(arguments.out_remainder)(wave_row)) =
            results.corrections[row];
      }
    }
    const auto out = rows_in(arguments.out);
    if (splits > 1) {
      Partition::template store<Output, true>(results.output, out, count, dim);
    } else if (kTakesMx<Partition> && arguments.float8.out_is_f16) {
      Partition::template store<arch::f16>(results.output, out, count, dim);
    } else {
      Partition::template store_with_remainder<Output>(
          results.output, results.corrections, out, has_remainder, rows_in(arguments.out_remainder),
          count, dim);
    }
  }
};

}  // namespace rocm_fa::forward
