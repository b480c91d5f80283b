// Forward attention:  O = softmax(scale * Q K^T) V,  lse = log sum exp(scale * Q K^T),
// both over the keys in the band.
//
// A workgroup takes `query_tile` rows, and walks the keys that they see, `key_tile` at a time. Each
// wave keeps its share of Q and O in registers from start to end; tile/partition.hpp and
// tile/products.hpp say who owns what. K and V pass through shared memory, on the schedule of
// plain.hpp or of overlapped.hpp.
//
// Several workgroups may divide the keys: see task.hpp. widening.hpp reads 8-bit inputs.
#pragma once

#include "arguments/forward.hpp"
#include "attention/map_walk.hpp"
#include "attention/pages.hpp"
#include "forward/overlapped.hpp"
#include "forward/plain.hpp"
#include "forward/scaled.hpp"
#include "forward/task.hpp"
#include "forward/terms.hpp"
#include "forward/widening.hpp"
#include "tile/partition.hpp"

namespace rocm_fa::forward {

template <class Partition>
using ScheduleOf = Either<Partition::kParts == 2, Overlapped<Partition>, Plain<Partition>>;

template <class Partition, class Schedule = ScheduleOf<Partition>>
struct Shared {
  typename Schedule::Shared tiles;
  [[no_unique_address]] typename Partition::template Parking<Partition::kShape.parked >= 1> queries;
};

// Gives false if `Scaling` finds that the inputs did not suit it. The results are then worthless.
template <class Scaling = Unscaled, class Task, class Partition, class Schedule>
FA_DEVICE bool attend(const ForwardArguments& arguments, const Task& task,
                      Shared<Partition, Schedule>& shared, Results<Partition>& results) {
  using namespace attention;
  using Products = typename Partition::Products;
  const AttentionArguments& problem = arguments.attention;
  const Sequence& sequence = task.sequence;
  const int kv_head = Task::kDecodes ? task.head : task.head / unsigned(problem.heads_per_kv_head);
  const auto name = [&](int wave_row) { return task.name(wave_row); };
  auto walk = walk_of<Partition>(sequence.band(problem.window), task.queries_in(task.group),
                                 task.queries_in(task.wave), arguments.tiles, sequence.batch,
                                 task.head, sequence.first_query);
  if (arguments.splits > 1) walk.keep_share(task.split, arguments.splits);

  // Start on the first tile, and load Q.
  KeysFor<Partition> cache(problem.sequences, sequence, kv_head, walk.columns.end);
  auto next_keys = cache.template keys<typename Schedule::Keys>(problem, walk);
  auto next_values = cache.template values<typename Schedule::Values>(problem, walk);

  // The softmax needs a positive scale, so the sign moves into Q.
  const InputsFor<Partition> inputs(arguments, sequence, kv_head);
  auto queries = inputs.queries(shared.queries, name);
  Scaling scaling(queries, next_values, inputs.scale());
  if (scaling.is_hopeless()) walk.columns.end = walk.columns.begin;
  auto&& keys = scaling.keys(next_keys);
  auto&& values = scaling.values(next_values);
  auto&& wide_keys = inputs.keys(keys, walk);
  auto&& wide_values = inputs.values(values, walk);

  // Walk the keys.
  const Terms<Partition, !Task::kDecodes, decltype(name)> terms(
      problem, sequence, name, inputs.score_unit() * scaling.score_unit());
  typename Schedule::Softmax softmax(terms.unit(), Task::kTrains && arguments.out_remainder.data);
  typename Partition::Sums& output = results.output = {};
  Schedule::run(shared.tiles, walk, wide_keys, wide_values, queries, softmax, output, terms);
  const bool held =
      scaling.held(softmax, output, walk.columns.end - walk.columns.begin, problem.value_dim);

  // Normalise. A sink joins the first share of the keys.
  const ForwardArguments& fresh = arch::reread(arguments);
  FA_UNROLL
  for (int row = 0; row < Products::kRows; ++row) {
    const int head = name(arch::opaque(Products::row_of(row))).head;
    const float sink = fresh.sinks && task.split == 0 ? fresh.sinks[head] : -kInfinity;
    constexpr bool kDrops = Partition::kFeatures.has(Feature::dropout);
    const float gain = kDrops ? fresh.attention.dropout.keep_scale : 1;
    results.log_sums[row] = softmax.finish(row, output, sink, inputs.with_descale(gain));
    scaling.restore(row, output);
    results.corrections[row] = 1;
    if (Task::kTrains && fresh.out_remainder.data) [[unlikely]]
      results.corrections[row] = softmax.correction(row);
  }
  return held;
}

template <class Partition, bool Decode>
FA_DEVICE void run(const ForwardArguments& arguments) {
  Task<Partition, Decode>::find(arguments, [&](const auto& task) FA_INLINE {
    FA_SHARED Shared<Partition> shared;
    Results<Partition> results;
    attend(arguments, task, shared, results);
    task.store(arch::reread(arguments), results);
  });
}

template <class Elements, Shape S>
FA_DEVICE void run_scaled(const ForwardArguments& arguments) {
  using Quick = tile::Partition<AsF16<Elements>, S, S.query_tile, S.key_tile>;
  using Exact = tile::Partition<Elements, for_second_attempt(S), S.query_tile, S.key_tile>;
  using Scaling = Either<Quick::kWidens, QueriesAsF16<Quick>, ScaledToF16<Quick>>;
  Task<Quick, false>::find(arguments, [&](const auto& task) FA_INLINE {
    FA_SHARED union {
      Shared<Quick> quick;
      Shared<Exact, Plain<Exact>> exact;
    } shared;
    Results<Quick> results;
    if (!arch::uniform(attend<Scaling>(arguments, task, shared.quick, results))) [[unlikely]] {
      Results<Exact> exact;  // lanes own the same sums in either
      attend(arch::reread(arguments), task, shared.exact, exact);
      results = bits_as<Results<Quick>>(exact);
    }
    task.store(arch::reread(arguments), results);
  });
}

template <class Elements, Shape S>
FA_DEVICE void prefill(const ForwardArguments& arguments) {
  if constexpr (kScalesToF16<Elements, S>) {
    run_scaled<Elements, S>(arguments);
  } else {
    run<tile::Partition<Elements, S, S.query_tile, S.key_tile>, false>(arguments);
  }
}

template <class Elements, Shape S>
FA_DEVICE void decode(const ForwardArguments& arguments) {
  run<tile::Partition<Elements, S, S.query_tile, S.key_tile>, true>(arguments);
}

}  // namespace rocm_fa::forward
