// Runs a bf16 forward pass on fp16 products, and finds out whether that was sound. If not, the
// workgroup starts again in bf16.
//
// Q, K and V each get one power of two. Multiplying the inputs by powers of two moves those along,
// and so changes no other bit. Rounding apart, a workgroup can lose accuracy in four ways:
//
//   loss                      bound
//   K or V overflows          none may
//   Q and K underflow         2^-25 an element, times elements below 2^16, in a unit below 2^-17:
//                             a logit is off by at most head dim * 2^-25, whatever the data
//   V underflows              no column may do so in both of two adjacent keys, nor may any row of
//                             the output be wholly that small
//   small weights underflow   2^-25 for each key, times V's peak, must be 2^-10 of each row's peak
#pragma once

#include "tile/partition.hpp"
#include "tile/scaling.hpp"

namespace rocm_fa::forward {

// A wave must hold its queries in registers. With narrower K and V, instances with score terms
// are too seldom used to repay the time that a second attempt takes to compile.
template <class Elements, Shape S>
inline constexpr bool kScalesToF16 =
    arch::kHalvesBf16Rate && __is_same(typename Elements::Query, arch::bf16) &&
    (Elements::KeyValue::kBits == 16 || !S.features.scales_scores()) && S.parked == 0;

template <class Elements>
using AsF16 =
    arch::Elements<arch::f16,
                   Either<__is_same(typename Elements::KeyValue, arch::f8), arch::f8, arch::f16>,
                   typename Elements::Output>;

// The second attempt is rare, so it takes the least code: the plain schedule, on parts as short as
// the products allow. Widened elements leave no registers for wide slices.
FA_DEVICE constexpr Shape for_second_attempt(Shape shape) {
  const int least_keys = FA_HAS_MATRIX_UNIT && !shape.lanes ? 32 : 8;
  shape.parts = shape.slices == 1 ? shape.key_tile / least_keys : 1;
  shape.wide = false;
  return shape;
}

template <class Partition>
class ScaledToF16 {
  using Products = typename Partition::Products;
  using Greatest = tile::Greatest<Partition::kShape.threads>;
  static constexpr int kUnitExponent = -18;   // of a score
  static constexpr int kValueExponent = 8;    // of the first tile's peak, for the others to outgrow
  static constexpr int kLeastExponent = -14;  // of fp16's normal numbers
  static constexpr int kErrorExponent = -25;  // of its smaller ones
  static constexpr int kAccuracy = 10;        // in bits; bf16 has eight
  static constexpr int kFailed = 0x7fff;

  int key_lift_, value_lift_, score_lift_;  // exponents of two
  float key_factor_, value_factor_;
  tile::Peak value_peak_;
  bool failed_ = false;

  static FA_DEVICE float factor(int lift) {
    // Compiler: without `uniform`, LLVM clamps on the lanes, and keeps a vector register for this.
    return power_of_two(arch::uniform(clamp(lift, -tile::kMostExponent, tile::kMostExponent)));
  }

 public:
  // Chooses the powers, from Q and from the tile that `values` has loaded, and converts Q.
  FA_DEVICE ScaledToF16(auto& queries, auto& values, float scale) {
    tile::Peak query_peak, first_values;
    queries.for_each_chunk([&](Chunk& chunk) { query_peak.add(chunk); });
    values.for_each_patch([&](auto& rows) {
      for (const Chunk& row : rows) first_values.add(row);
    });
    FA_SHARED Greatest greatest;
    const tile::Halves sizes = greatest.of(query_peak.size(), first_values.size());
    const auto lift = [](int size, int exponent) {
      if (size <= tile::kSizeOfZero) return 0;
      return min(exponent - tile::exponent_of_size(size), tile::kMostExponent);
    };
    const int query_lift = lift(sizes[0], tile::kTopExponent);
    value_lift_ = lift(sizes[1], kValueExponent);
    score_lift_ = (scale == 0 ? 0 : tile::exponent_of(scale)) - kUnitExponent;
    // Beside a Q of zeros, any K will do that fits.
    key_lift_ = sizes[0] <= tile::kSizeOfZero ? 0 : score_lift_ - query_lift;
    value_peak_.set_aside();
    key_factor_ = factor(key_lift_);
    value_factor_ = factor(value_lift_);
    const float query_factor = factor(query_lift);
    queries.for_each_chunk([&](Chunk& chunk) { chunk = tile::scaled_to_f16(chunk, query_factor); });
  }

  // Whether the attempt has failed before its walk.
  static FA_DEVICE bool is_hopeless() { return false; }

  // What the problem's scale must be multiplied by.
  FA_DEVICE float score_unit() const { return factor(-score_lift_); }

  FA_DEVICE auto keys(auto& feed) {
    return tile::ChangingFeed{feed, [this](auto& rows) { convert_key(rows[0]); }};
  }
  FA_DEVICE auto values(auto& feed) {
    return tile::ChangingFeed{feed, [this](auto& rows) { convert_values(rows[0], rows[1]); }};
  }

  // Whether every bound held for the whole workgroup, in a walk of `keys` keys. Each slice of a row
  // is held to them, if it has any of V's columns.
  FA_DEVICE bool held(const auto& softmax, const typename Partition::Sums& output, int keys,
                      int value_dim) const {
    const bool has_columns = Partition::kSlices == 1 ||
                             Partition::slice() * Partition::kSliceRuns * kRunLength < value_dim;
    bool failed = failed_ || !tile::is_factor(key_lift_) || !tile::is_factor(score_lift_);
    int smallness = -kFailed;  // minus the exponent of the least of the rows' peaks, for each key
    FA_UNROLL
    for (int row = 0; row < Products::kRows; ++row) {
      const float peak = output.peak(row), weight = has_columns ? softmax.total(row) : 0;
      failed |= peak < weight * power_of_two(kLeastExponent);
      // A row with no key has nothing to lose, and neither has one of NaN.
      if (weight > 0) smallness = max(smallness, -tile::exponent_of(peak * arch::reciprocal(keys)));
    }
    FA_SHARED Greatest greatest;  // its barrier also frees the tiles for another attempt
    const tile::Halves worst = greatest.of(value_peak_.size(), failed ? kFailed : smallness);
    const int value_exponent = tile::exponent_of_size(worst[0]) + value_lift_;
    return value_exponent <= tile::kTopExponent &&
           value_exponent + 1 + kErrorExponent + kAccuracy <= -worst[1];
  }

  FA_DEVICE void restore(int row, typename Partition::Sums& output) const {
    output.scale(row, factor(-value_lift_));
  }

 private:
  FA_DEVICE void convert_key(Chunk& row) {
    tile::Peak peak;
    peak.add(row);
    failed_ |= peak.reaches(tile::kTopExponent + 1 - key_lift_);
    row = tile::scaled_to_f16(row, key_factor_);
  }

  // One element may be tiny by chance. Two of one column, almost never.
  FA_DEVICE void convert_values(Chunk& even, Chunk& odd) {
    tile::Trough trough;
    FA_UNROLL
    for (int i = 0; i < kChunkWords; ++i) {
      const tile::Halves sizes = tile::greater(tile::sizes_of(even[i]), tile::sizes_of(odd[i]));
      value_peak_.add(sizes);
      trough.add(sizes);
    }
    value_peak_.set_aside();
    failed_ |= trough.is_below(kLeastExponent - value_lift_);
    even = tile::scaled_to_f16(even, value_factor_);
    odd = tile::scaled_to_f16(odd, value_factor_);
  }
};

// The same interface, for a pass on its own type.
struct Unscaled {
  FA_DEVICE Unscaled(auto&, auto&, float) {}
  static FA_DEVICE bool is_hopeless() { return false; }
  FA_DEVICE float score_unit() const { return 1; }
  FA_DEVICE auto& keys(auto& feed) { return feed; }
  FA_DEVICE auto& values(auto& feed) { return feed; }
  FA_DEVICE bool held(const auto&, const auto&, int, int) const { return true; }
  FA_DEVICE void restore(int, auto&) const {}
};

}  // namespace rocm_fa::forward
