// Keeps gradients inside fp16's range while they are operands, by powers of two, which are exact.
//
// A score's gradient can be of any size. Unscaled, a small one would be subnormal, where fp16 has
// few bits and some matrix units flush it to zero, and a large one would overflow.
#pragma once

#include "tile/products.hpp"

namespace rocm_fa::backward {

inline constexpr int kExponentShift = 23;
inline constexpr int kExponentBias = 127;
inline constexpr int kMostLift = 64;  // an exponent of two

// The power of two that takes `peak`, which is not negative, to between 2^top and twice that.
FA_DEVICE float lift_for(float peak, int top) {
  const int exponent = (bits_as<int>(peak) >> kExponentShift) - kExponentBias;
  return bits_as<float>((min(top - exponent, kMostLift) + kExponentBias) << kExponentShift);
}

FA_DEVICE float inverse_of(float lift) {
  return bits_as<float>((2 * kExponentBias << kExponentShift) - bits_as<int>(lift));
}

// Score `i` of a row and its neighbour, the even one first.
FA_DEVICE Vector<float, 2> pair_around(const float* row, int i) {
  return {row[i & ~1], row[i | 1]};
}

// Sums with a lift for each row. Like the softmax's reference, it moves only when it must.
template <class Partition>
class LiftedSums {
  using Products = typename Partition::Products;
  static constexpr int kRows = Products::kRows;
  static constexpr bool kLifts = Partition::Element::kNarrowRange && Products::kPacksWeights;
  static constexpr int kTop = 9;  // leaves room to grow 32-fold
  static constexpr float kLimit = 1 << 15;

  typename Partition::Sums sums_;
  float lifts_[kRows];

 public:
  FA_DEVICE LiftedSums() {
    FA_UNROLL
    for (float& lift : lifts_) lift = kLifts ? lift_for(0, kTop) : 1;
  }

  // Prepares for a tile's weights. Call it on all sums before any of them accumulates: LLVM moves a
  // product that comes before this branch below it, and keeps its operands in registers meanwhile.
  FA_DEVICE void admit(const typename Partition::Scores& weights) {
    if constexpr (kLifts) make_room(weights);
  }

  FA_DEVICE void accumulate(const typename Products::SumTile& tile,
                            const typename Partition::Scores& weights) {
    sums_.accumulate(tile, [&](int row, int i) {
      if constexpr (kLifts && FA_MULTIPLIES_PAIRS)
        return (pair_around(weights[row], i) * lifts_[row])[i % 2];
      return weights[row][i] * lifts_[row];
    });
  }

  // Returns the true sums, times `factor`.
  FA_DEVICE const typename Partition::Sums& finish(float factor) {
    FA_UNROLL
    for (int row = 0; row < kRows; ++row) sums_.scale(row, factor * inverse_of(lifts_[row]));
    return sums_;
  }

 private:
  FA_DEVICE void make_room(const typename Partition::Scores& weights) {
    float peaks[kRows] = {};
    tile::for_each_score<Products>(
        [&](int row, int i) { peaks[row] = max(peaks[row], abs(weights[row][i])); });
    bool outgrown = false;
    FA_UNROLL
    for (int row = 0; row < kRows; ++row) outgrown |= peaks[row] * lifts_[row] > kLimit;
    if (arch::any_lane(outgrown)) [[unlikely]] {
      FA_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const float fitting = lift_for(Products::across_row(peaks[row], Maximum{}), kTop);
        const float lift = fitting < lifts_[row] ? fitting : lifts_[row];
        sums_.scale(row, lift * inverse_of(lifts_[row]));
        lifts_[row] = lift;
      }
    }
  }
};

}  // namespace rocm_fa::backward
