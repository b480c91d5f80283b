// Forward attention on 8-bit matrix instructions:  O = round(softmax(scale * Q K^T)) V.
//
// Q, K and V are e4m3 in the unit's own flavour, and pass to it as they are. The weights are
// rounded to the same format; their sum, and so the log-sum-exp, is taken before that. A tensor's
// descale joins the softmax's scale or the last multiplication, and MX scales go to the unit.
//
// The grid and the walk are those of kernel.hpp. A wave has one block of queries, and a lane one
// query. The products take half the time of 16-bit ones, which leaves the softmax as much to do as
// they have, so the schedule is the plain one and the waves of a SIMD overlap each other.
#pragma once

#include "arguments/forward.hpp"
#include "attention/float8_softmax.hpp"
#include "attention/share.hpp"
#include "attention/walk.hpp"
#include "tile/float8_products.hpp"
#include "tile/shape.hpp"

namespace rocm_fa::forward {

template <Shape S, bool Mx>
class Float8Prefill {
  using Unit = tile::float8::Unit;
  using Products = tile::float8::Products<S, Mx>;
  using Keys = typename Products::Keys;
  using Values = typename Products::Values;
  using Sums = typename Products::Sums;
  static constexpr int kWaves = S.threads / arch::kWaveSize;
  static_assert(S.query_tile == kWaves * Unit::kLines && S.value_dim == S.head_dim);
  static_assert(S.features.empty());

 public:
  // For the walk.
  static constexpr int kTileRows = S.key_tile;
  static constexpr int kSlices = 1;

  struct Tiles {
    // V comes first: the instructions that store it have room for only a small constant offset.
    typename Products::template Stored<Values> values;
    typename Products::template Stored<Keys> keys;
  };
  struct Shared {
    Tiles tiles[tile::kBuffers];
    typename Products::Parking queries[kWaves];
  };

  static FA_DEVICE void run(const ForwardArguments& arguments, Shared& shared) {
    using namespace attention;
    const AttentionArguments& problem = arguments.attention;
    const Float8Arguments& descales = arguments.float8;

    // Find the work. Lanes past the last query repeat it, and store nothing.
    const auto workgroup = Workgroup::in_prefill(arguments.origin, arguments.head_bits);
    const int head = workgroup.y, kv_head = head / unsigned(problem.heads_per_kv_head);
    const auto [place, split] = find_share<S.query_tile>(arguments, workgroup, 1);
    Sequence sequence = Sequence(problem.sequences, place.batch).within(problem.window);
    if (!arguments.served.has(sequence.queries)) return;
    const Range group = tile_from_end<S.query_tile>(sequence.queries, place.tile);
    if (group.empty()) return;
    const Range wave = group.part(arch::wave() * Unit::kLines, Unit::kLines);
    const auto position = [&](int row) { return min(wave.begin + row, sequence.queries - 1); };
    BandWalk<Float8Prefill> walk(sequence.band(problem.window), group, wave);
    if (arguments.splits > 1) walk.keep_share(split, arguments.splits);

    // Start on the first tile, and load Q.
    auto keys = feed<Keys>(sequence.key_rows(problem.k, kv_head), problem.head_dim, walk);
    auto values = feed<Values>(sequence.key_rows(problem.v, kv_head), problem.value_dim, walk);
    auto scales = scale_feeds(arguments, sequence, kv_head, walk.columns);
    const float scale = descales.q.factor(sequence.batch, kv_head) *
                        descales.k.factor(sequence.batch, kv_head) * problem.scale;
    const auto queries =
        load_queries(shared, arguments, sequence, head, position(Unit::line()), scale);

    // Walk the keys.
    Float8Softmax<Products, Unit::kTopExponent> softmax(scale == 0 ? 1 : abs(scale));
    Sums output;
    const auto pairs = [&](Tiles& tiles, auto visit) {
      visit(keys, tiles.keys.elements);
      visit(values, tiles.values.elements);
      if constexpr (Mx) {
        visit(scales.keys, tiles.keys.scales);
        visit(scales.values, tiles.values.scales);
      }
    };
    const auto use = [&](Tiles& tiles, const auto tile, const auto& opening) FA_INLINE {
      if (tile.is_hidden()) return;
      typename Products::Scores scores;
      queries.score(scores, tiles.keys, opening);
      if (tile.is_mixed()) {
        tile.template hide<Products>(scores, position);
        // Compiler: without this, LLVM masks the scores in pairs, at over twice the instructions.
        FA_UNROLL
        for (float& score : scores[0]) score = arch::opaque(score);
      }
      softmax.admit(scores, output);
      output.accumulate(tiles.values, tiles.values.open(),
                        [&](int i) { return softmax.weigh(scores[0][i]); });
    };
    tile::stream(shared.tiles, walk, pairs, use, [](Tiles& tiles) { return tiles.keys.open(); });

    // Normalise and store. A sink joins the first share of the keys.
    const ForwardArguments& results = arch::reread(arguments);
    const float sink = results.sinks && split == 0 ? results.sinks[head] : -kInfinity;
    const LogSum log_sum = softmax.finish(output, sink);
    output.scale(0, results.float8.v.factor(sequence.batch, kv_head));
    const int query = wave.begin + arch::opaque(Unit::line());
    if (query >= wave.end) return;
    if (has_own_rows(results)) sequence.first_query = 0;
    const int result_head = head * results.splits + split;
    if (Unit::group() == 0) {
      log_sum.store(results.log_sum, sequence.batch, result_head, sequence.first_query + query);
    }
    store(output, results, sequence.query_rows(results.out, result_head)[query]);
  }

 private:
  template <class Tile>
  static FA_DEVICE auto feed(tile::Rows rows, int dim, const auto& walk) {
    const auto source = walk.template source<arch::f8>(rows, dim);
    using Staging = tile::Staging<Tile, S.key_tile, S.head_dim, S.threads>;
    return tile::Feed<Staging, tile::EvenRows<arch::f8, S.key_tile>>(source, walk.begin());
  }

  template <class ForKeys, class ForValues>
  struct ScaleFeeds {
    ForKeys keys;
    ForValues values;
  };

  // V's blocks count from its sequence's first row. The host sends no call here whose keys start
  // later.
  static FA_DEVICE auto scale_feeds(const ForwardArguments& arguments,
                                    const attention::Sequence& sequence, int kv_head,
                                    attention::Range columns) {
    if constexpr (Mx) {
      const Float8Arguments& all = arguments.float8;
      const int offset = all.v_mx_offsets ? all.v_mx_offsets[sequence.batch] : 0;
      const int top = max(min(offset, all.v_mx_rows - 1), 0);
      auto keys = tile::float8::key_scales<Keys, kWaves>(
          sequence.key_rows(all.k.mx, kv_head), all.k.mx.data, arguments.attention.head_dim,
          columns.begin, columns.end);
      auto values = tile::float8::value_scales<Values, kWaves>(
          {all.v.mx, sequence.key_batch, kv_head, top}, all.v_mx_rows - top,
          arguments.attention.value_dim, columns.begin, columns.end);
      return ScaleFeeds<decltype(keys), decltype(values)>{keys, values};
    } else {
      return Absent<void>{};
    }
  }

  // The softmax needs a positive scale, so its sign moves into Q.
  static FA_DEVICE auto load_queries(Shared& shared, const ForwardArguments& arguments,
                                     const attention::Sequence& sequence, int head, int query,
                                     float scale) {
    const int dim = arguments.attention.head_dim;
    const char* const row = sequence.query_rows(arguments.attention.q, head)[query];
    const auto chunk = [&](int index) {
      const Chunk bytes = tile::load_chunk<arch::f8>(row, index, dim);
      // A zero keeps its sign, because FNUZ's NaN is where minus zero would be.
      constexpr Word kSigns = arch::f8::kSignMask;
      const Chunk not_zero = (bytes & ~kSigns) + ~kSigns;
      return (bytes ^ (not_zero & (scale < 0 ? kSigns : 0))) & (scale == 0 ? 0 : ~Word{0});
    };
    const TensorArgument& mx = arguments.float8.q.mx;
    return typename Products::Resident(shared.queries[arch::wave()], chunk, [&](int block) {
      if (!mx.data) return tile::float8::kScaleOfOne;
      return tile::float8::scale_in_row(sequence.query_rows(mx, head)[query], block, dim);
    });
  }

  static FA_DEVICE void store(const Sums& output, const ForwardArguments& results, char* row) {
    const unsigned runs = unsigned(results.attention.value_dim) / kRunLength;
    const auto store_as = [&]<class Element>(Element) FA_INLINE {
      output.for_each_run([&](unsigned run, auto sum) {
        if (run < runs) tile::store_run<Element>(reinterpret_cast<Chunk*>(row), run, sum);
      });
    };
    if (results.splits > 1) {
      store_as(arch::f32{});
    } else if (results.float8.out_is_f16) {
      store_as(arch::f16{});
    } else {
      store_as(arch::bf16{});
    }
  }
};

template <class Elements, Shape S>
FA_DEVICE void prefill_float8(const ForwardArguments& arguments) {
  static_assert(__is_same(typename Elements::Query, arch::f8));
  using Unscaled = Float8Prefill<S, false>;
  using Scaled = Float8Prefill<S, arch::Float8Unit::kHasScales>;
  FA_SHARED union {
    typename Unscaled::Shared unscaled;
    typename Scaled::Shared scaled;
  } shared;
  if constexpr (arch::Float8Unit::kHasScales) {
    const Float8Arguments& all = arguments.float8;
    if (all.q.mx.data || all.k.mx.data || all.v.mx.data) {
      return Scaled::run(arguments, shared.scaled);
    }
  }
  Unscaled::run(arguments, shared.unscaled);
}

}  // namespace rocm_fa::forward
