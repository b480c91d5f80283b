// Merges the results of workgroups that divided a row's keys:  O = sum of exp(lse_s - lse) O_s.
//
// A thread takes eight columns of one row. Where a row has many splits, several threads share them,
// and the first adds up their sums in order.
#pragma once

#include "arguments/forward.hpp"
#include "attention/sequence.hpp"
#include "decode/merge.hpp"
#include "tile/shape.hpp"

namespace rocm_fa::decode {

// The row of the output that a row of partial results is for, or -1 if the launch has none there.
FA_DEVICE int combined_row(const CombineArguments& arguments, int batch, int row) {
  using attention::Range;
  const SequenceArguments& all = arguments.sequences;
  const auto rows_of = [&](int sequence) {
    return attention::rows_of(all.query_offsets, all.query_rows, sequence, sequence + 1);
  };
  if (arguments.served.is_limited()) {
    row += rows_of(batch).begin;
  } else if (arguments.served.fewest == 0) {
    return attention::used_query_rows(all).contains({row, row + 1}) ? row : -1;
  } else {
    batch =
        attention::last_at_most(row, all.batches, [&](int at) { return all.query_offsets[at]; });
  }
  const Range own = rows_of(batch);
  return arguments.served.has(own.end - own.begin) && own.contains({row, row + 1}) ? row : -1;
}

template <class Elements, Shape S>
FA_DEVICE void combine(const CombineArguments& arguments) {
  using namespace attention;
  using Element = typename Elements::Output;
  static_assert(kRunLength == 8, "A thread sums two vectors of four floats.");
  using Floats = Vector<float, 4>;
  constexpr int kAcross = kCombineColumns / kRunLength;
  static_assert(S.threads == kPlainThreads && S.threads == kAcross * kCombineRows);

  const Workgroup workgroup(arguments.origin);
  const unsigned blocks = unsigned(arguments.value_dim + kCombineColumns - 1) / kCombineColumns;
  const int sharers = 1 << arguments.sharing_bits, line = arch::thread() / kAcross;
  const int sharer = line & (sharers - 1);
  const int row = (workgroup.x / blocks * kCombineRows + line) >> arguments.sharing_bits;
  const int chunk = workgroup.x % blocks * kAcross + arch::thread() % kAcross;
  const int out_row = combined_row(arguments, workgroup.z, row);
  const bool used = out_row >= 0 && chunk * kRunLength < arguments.value_dim;

  const int first_head = workgroup.y * arguments.splits, splits = used ? arguments.splits : 0;
  const auto part = [&](int split) {
    return LogSum::load(arguments.partial_log_sum, workgroup.z, first_head + split, row);
  };
  struct Sums {
    Floats plain[2];
    Floats precise[2];  // with each split corrected for the rounding of its weights
    float total;
  };
  FA_SHARED LogSum leaders[S.threads];
  FA_SHARED Sums all_sums[S.threads];
  const int first_sharer = arch::thread() - sharer * kAcross;

  // Find the split that leads.
  Leader leader;
  FA_UNROLL_BY_4
  for (int split = sharer; split < splits; split += sharers) leader.consider(part(split));
  if (sharers > 1) {
    leaders[arch::thread()] = leader.value;
    arch::barrier();  // the leaders are complete
    leader = {};
    for (int i = 0; i < sharers; ++i) leader.consider(leaders[first_sharer + i * kAcross]);
  }

  // Add up the splits.
  Sums sums{};
  const bool corrects = arguments.out_remainder.data;
  FA_UNROLL_BY_4
  for (int split = sharer; split < splits; split += sharers) {
    const tile::Rows partial(arguments.partial_out, workgroup.z, first_head + split);
    const Floats values[] = {partial.at<Floats>(row, 2 * chunk),
                             partial.at<Floats>(row, 2 * chunk + 1)};
    const float weight = leader.weight_of(part(split));
    sums.total += weight;
    sums.plain[0] += weight * values[0], sums.plain[1] += weight * values[1];
  }
  FA_ROLLED
  for (int split = sharer; corrects && split < splits; split += sharers) {
    const tile::Rows partial(arguments.partial_out, workgroup.z, first_head + split);
    const tile::Rows corrections(arguments.corrections, workgroup.z, first_head + split);
    const float weight = leader.weight_of(part(split)) * corrections.at<float>(row);
    sums.precise[0] += weight * partial.at<Floats>(row, 2 * chunk);
    sums.precise[1] += weight * partial.at<Floats>(row, 2 * chunk + 1);
  }
  if (sharers > 1) {
    all_sums[arch::thread()] = sums;
    arch::barrier();  // the sums are complete
    FA_ROLLED
    for (int i = 1; sharer == 0 && i < sharers; ++i) {
      const Sums& other = all_sums[first_sharer + i * kAcross];
      sums.total += other.total;
      sums.plain[0] += other.plain[0], sums.plain[1] += other.plain[1];
      sums.precise[0] += other.precise[0], sums.precise[1] += other.precise[1];
    }
  }
  if (!used || sharer > 0) return;

  // Store.
  const CombineArguments& results = arch::reread(arguments);
  const float share = sums.total == 0 ? 0 : arch::reciprocal(sums.total);
  if (chunk == 0)
    leader.merged(sums.total).store(results.log_sum, workgroup.z, workgroup.y, out_row);
  const tile::Rows rows(results.out, workgroup.z, workgroup.y);
  const Chunk out = tile::store_run<Element>(
      &rows.at<Chunk>(out_row), chunk, [&](int i) { return sums.plain[i / 4][i % 4] * share; });
  if (corrects) {
    tile::Rows(results.out_remainder, workgroup.z, workgroup.y).at<Chunk>(out_row, chunk) =
        tile::remainder_of<Element>(out, share, [&](int i) { return sums.precise[i / 4][i % 4]; });
  }
}

}  // namespace rocm_fa::decode
