// How the forward pass reads its inputs: as they are, or by widening 8-bit ones.
//
// Widening is exact, and happens once for each workgroup, on the way into shared memory. So the
// products and the softmax are those of a 16-bit instance. A head's descales never touch an
// element: Q's and K's join the scale of the scores, and V's the division by the weights' sum.
#pragma once

#include "arch/float8.hpp"
#include "attention/mx_scales.hpp"
#include "forward/scaled.hpp"
#include "tile/partition.hpp"

namespace rocm_fa::forward {

// MX scales need bf16's range, and registers that a lean tile lacks. Such an instance can also
// store fp16. src/host/select.cpp has the same rule.
template <class Partition>
inline constexpr bool kTakesMx =
    Partition::kWidens && !Partition::kLean && __is_same(typename Partition::Element, arch::bf16);

template <class Partition>
class InputsAsTheyAre {
 protected:
  const ForwardArguments& arguments_;
  const attention::Sequence& sequence_;

  // name(row) gives the `RowName` of a row of the wave.
  FA_DEVICE char* query_row(const TensorArgument& tensor, const auto& name, int row) const {
    return sequence_.query_rows(tensor, name(row).head)[name(row).position];
  }
  FA_DEVICE auto queries(auto& parking, const auto& name, tile::Sign sign) const {
    const AttentionArguments& problem = arguments_.attention;
    return Partition::template load<typename Partition::Query>(
        parking, [&](int row) { return query_row(problem.q, name, row); }, problem.head_dim, sign);
  }

 public:
  FA_DEVICE InputsAsTheyAre(const ForwardArguments& arguments, const attention::Sequence& sequence,
                            int)
      : arguments_(arguments), sequence_(sequence) {}

  // All that multiplies a score. The queries take its sign, and it is as large as the problem's
  // scale times `score_unit`.
  FA_DEVICE float scale() const { return arguments_.attention.scale; }
  FA_DEVICE float score_unit() const { return 1; }

  FA_DEVICE auto queries(auto& parking, const auto& name) const {
    return queries(parking, name, tile::Sign{scale()});
  }

  // Given a feed that has started on the walk's first tile, these give the one to use.
  FA_DEVICE auto& keys(auto& feed, const auto&) const { return feed; }
  FA_DEVICE auto& values(auto& feed, const auto&) const { return feed; }

  // A factor of the output, times V's.
  FA_DEVICE float with_descale(float gain) const { return gain; }
};

template <class Partition>
class WidenedInputs : InputsAsTheyAre<Partition> {
  using Base = InputsAsTheyAre<Partition>;
  using Base::arguments_;
  using Base::sequence_;
  static constexpr bool kMx = kTakesMx<Partition>;
  int kv_head_;
  float descale_;  // of a score

  // A `tile::Feed` that widens. MX scales are loaded a tile ahead, as their elements are.
  template <class Scales, class Staging, class Source>
  class WideningFeed {
    const WidenedInputs& inputs_;
    tile::Feed<Staging, Source>& feed_;
    int end_;
    bool has_scales_;
    [[no_unique_address]] OnlyIf<kMx, typename Scales::Bytes[Staging::kThreadChunks]> scales_{};

    // Past the ends the elements are zeros. They take a scale that some true element has.
    FA_DEVICE void load_scales(int first) {
      if constexpr (kMx) {
        if (!has_scales_ || first >= end_) [[likely]]
          return;
        const ForwardArguments& arguments = arch::reread(inputs_.arguments_);
        const Scales scales(arguments.float8, inputs_.sequence_, inputs_.kv_head_);
        const int last_column = Scales::dim_of(arguments.attention) - kRunLength;
        FA_UNROLL
        for (int i = 0; i < Staging::kThreadChunks; ++i) {
          scales_[i] = scales.load(min(first + Staging::row_of(i), end_ - 1),
                                   min(Staging::column_of(i), last_column));
        }
      }
    }

   public:
    FA_DEVICE WideningFeed(const WidenedInputs& inputs, tile::Feed<Staging, Source>& feed,
                           const auto& walk)
        : inputs_(inputs),
          feed_(feed),
          end_(walk.columns.end),
          has_scales_(kMx && Scales::are_given(inputs.arguments_.float8)) {
      load_scales(walk[walk.begin()].first);
    }

    FA_DEVICE void deliver(auto& tile, int first, int next) {
      store(tile, first);
      refill(next);
    }
    FA_DEVICE void store(auto& tile, int first) {
      using Element = typename Partition::Element;
      Staging& staging = feed_.staging();
      arch::with_usual_format(inputs_.arguments_.float8.format, [&](auto format) FA_INLINE {
        staging.widen([&](HalfChunk bytes) { return format.template widen<Element>(bytes); });
      });
      if constexpr (kMx) {
        if (has_scales_) [[unlikely]]
          staging.change(
              [&](int i, Chunk elements) { return Scales::apply(elements, scales_[i]); });
      }
      feed_.store(tile, first);
    }
    FA_DEVICE void refill(int next) {
      feed_.refill(next);
      load_scales(next);
    }
    FA_DEVICE void refill_whole() {
      static_assert(!kMx);
      feed_.refill_whole();
    }
  };

  template <class Scales, class Staging, class Source>
  FA_DEVICE auto widening(tile::Feed<Staging, Source>& feed, const auto& walk) const {
    return WideningFeed<Scales, Staging, Source>(*this, feed, walk);
  }

  FA_DEVICE float factor_of(const DescaleArgument& descale) const {
    return descale.factor(sequence_.batch, kv_head_);
  }

  // A chunk of an 8-bit Q, as a 16-bit Q would be in memory. There is no branch, so that the loads
  // of all the chunks are in flight together.
  FA_DEVICE Chunk widened_query(const auto& name, int row, int chunk) const {
    const AttentionArguments& problem = arguments_.attention;
    const Float8Arguments& float8 = arguments_.float8;
    const int last = unsigned(problem.head_dim) / kRunLength - 1;
    const unsigned column = min(chunk, last) * kRunLength;
    const char* const elements = this->query_row(problem.q, name, row);
    const HalfChunk bytes = *reinterpret_cast<const HalfChunk*>(elements + column);
    const Chunk wide = arch::AnyFloat8{float8.format}.widen<typename Partition::Output>(
        chunk <= last ? bytes : HalfChunk{});
    if constexpr (kMx) {
      const bool is_scaled = float8.q.mx.data;
      const char* const scales = this->query_row(is_scaled ? float8.q.mx : problem.q, name, row);
      const Word byte = static_cast<unsigned char>(scales[column / kMxBlock]);
      return attention::KeyScales::apply(wide, is_scaled ? byte : attention::kMxOne);
    } else {
      return wide;
    }
  }

 public:
  FA_DEVICE WidenedInputs(const ForwardArguments& arguments, const attention::Sequence& sequence,
                          int kv_head)
      : Base(arguments, sequence, kv_head),
        kv_head_(kv_head),
        descale_(factor_of(arguments.float8.q) * factor_of(arguments.float8.k)) {}

  FA_DEVICE float scale() const { return Base::scale() * descale_; }
  FA_DEVICE float score_unit() const { return scale() == 0 ? 1 : abs(descale_); }

  FA_DEVICE auto queries(auto& parking, const auto& name) const {
    const tile::Sign sign{scale()};
    if (!arguments_.float8.q_is_8_bit) return Base::queries(parking, name, sign);
    return Partition::keep(parking, [&](int row, int chunk) FA_INLINE {
      return sign.times<typename Partition::Query>(widened_query(name, row, chunk));
    });
  }

  FA_DEVICE auto keys(auto& feed, const auto& walk) const {
    return widening<attention::KeyScales>(feed, walk);
  }
  FA_DEVICE auto values(auto& feed, const auto& walk) const {
    return widening<attention::ValueScales>(feed, walk);
  }

  FA_DEVICE float with_descale(float gain) const {
    return gain * factor_of(arch::reread(arguments_).float8.v);
  }
};

template <class Partition>
using InputsFor = Either<Partition::kWidens, WidenedInputs<Partition>, InputsAsTheyAre<Partition>>;

// The counterpart of scaled.hpp for 8-bit K and V, which are values of fp16 already. Only Q takes a
// power of two: the one that puts the scores' unit just below 2^-10. What it then loses to
// underflow is 2^-25 an element, times keys below 2^16, so a logit is off by at most
// head dim * 2^-19. An overflow shows before the walk, which is then taken in bf16.
template <class Partition>
class QueriesAsF16 : public Unscaled {
  static constexpr int kUnitExponent = -11;
  int lift_;
  bool overflows_;

 public:
  FA_DEVICE QueriesAsF16(auto& queries, auto& values, float scale)
      : Unscaled(queries, values, scale),
        lift_(arch::uniform(
            scale == 0 ? 0
                       : min(tile::exponent_of(scale) - kUnitExponent, tile::kMostExponent + 1))) {
    tile::Peak peak;
    queries.for_each_chunk([&](Chunk& chunk) {
      peak.add(chunk);
      chunk = tile::scaled_to_f16(chunk, power_of_two(lift_));
    });
    FA_SHARED tile::Greatest<Partition::kShape.threads> greatest;
    const int exponent = tile::exponent_of_size(greatest.of(peak.size(), 0)[0]);
    overflows_ = lift_ > tile::kMostExponent || exponent + lift_ > tile::kTopExponent;
  }

  FA_DEVICE bool is_hopeless() const { return overflows_; }
  FA_DEVICE float score_unit() const { return power_of_two(-lift_); }
  FA_DEVICE bool held(const auto&, const auto&, int, int) const {
    if (overflows_) arch::barrier();  // the tiles are free for another attempt
    return !overflows_;
  }
};

}  // namespace rocm_fa::forward
