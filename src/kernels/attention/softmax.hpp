// The online softmax, for the rows that one lane owns.
//
// A row's weights are exp(scale * (score - reference)), times a constant. Any reference gives the
// same quotient in the end, so it need not be the running maximum: it moves only when a score has
// outgrown it by kSlack. The usual tile then costs no rescaling and no exchange between lanes.
//
// Weights are rounded for the second product, and summed before that, as the log-sum-exp needs. So
// the output's weights do not quite add up to one, which gradients cannot bear. For their sake the
// softmax can also tally the rounded weights. That changes no bit of the output.
#pragma once

#include "attention/log_sum.hpp"
#include "tile/products.hpp"

namespace rocm_fa::attention {

// The scale of scores that lack none. Any other is a float from kLeastScale to its reciprocal.
struct Scaled {
  FA_DEVICE constexpr operator float() const { return 1; }
};
inline constexpr float kLeastScale = 0x1p-60f;

// With `ByTile`, each tile's weights are summed apart, and `close_tile` adds that to their row's
// sum. Otherwise a lane that owns a whole row would lose every weight below 2^-24 of that sum.
// In fp32, what that addition rounds away is carried to the next tile.
template <class Element, class Products, bool ByTile = false>
class Softmax {
 protected:
  static constexpr int kRows = Products::kRows;
  using Scores = typename Products::Scores;
  using Weights = typename Products::Weights;
  using Sums = typename Products::Sums;

  // All three are exponents of two. Weights are lifted to the top of fp16's range, because small
  // ones would lose bits as subnormals, and some matrix units flush those to zero.
  // fp32 has little slack, as the rounding of a large exponent would show in a row's main weight.
  static constexpr int kSlack = Element::kBits == 32 ? 2 : 8;
  static constexpr int kLift = Element::kNarrowRange ? 15 - kSlack : 0;
  // Past this, rounding the scaled reference would visibly change the weights, or overflow them.
  static constexpr float kHuge = 1024;

  static constexpr bool kCarries = ByTile && Element::kBits == 32;

  struct Row {
    float reference = -__FLT_MAX__;  // finite, so that differences are never inf - inf
    float trigger = -kInfinity;      // a score above this moves the reference
    float offset = 0;                // weight = 2^(score * factor + offset)
    float sum = 0;                   // of this lane's weights
    float tally = 0;                 // of the same, as they were rounded
    float tile_sum = -0.0f;          // the zero that takes no instruction to add
  };

  float unit_;
  float factor_;
  float tile_factor_;  // the same for the scores last admitted
  bool tallies_;
  Row rows_[kRows];

  FA_DEVICE float& running_sum(int row) { return ByTile ? rows_[row].tile_sum : rows_[row].sum; }

 public:
  // Scores will come in this unit, which is positive.
  FA_DEVICE Softmax(float unit, bool tallies)
      : unit_(unit), factor_(unit * kLog2E), tile_factor_(factor_), tallies_(tallies) {}

  // Prepares for a tile's weights, rescaling what has been summed so far if it must. Scores that
  // no term has changed may still lack a `scale`, which then costs no multiplication for each.
  template <class Scale = Scaled>
  FA_DEVICE void admit(Scores& scores, Sums& output, Scale scale = {}) {
    tile_factor_ = factor_ * scale;
    float peaks[kRows];
    bool outgrown = false;
    FA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      peaks[row] = peak_of(scores[row]) * scale;
      outgrown |= peaks[row] > rows_[row].trigger;
    }
    if (arch::any_lane(outgrown)) [[unlikely]] {
      FA_UNROLL
      for (int row = 0; row < kRows; ++row) {
        output.scale(row, move_reference(rows_[row], peaks[row], scores[row], scale));
      }
    }
  }

  // The weight of an admitted score, which is added to its row's sum.
  FA_DEVICE float weigh(int row, float score) {
    const float weight = weight_of(row, score, tile_factor_);
    running_sum(row) += weight;
    return weight;
  }

  // Weighs all of a tile's admitted scores, and packs them.
  FA_DEVICE void weigh(const Scores& scores, Weights& weights) {
    FA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      FA_UNROLL
      for (int i = 0; i < Products::kScores / 2; ++i) {
        const float first = Element::for_packing(weigh(row, scores[row][2 * i]));
        weights[row][i] =
            Element::pack_finite(first, Element::for_packing(weigh(row, scores[row][2 * i + 1])));
      }
      // Compiler: without this, LLVM adds below the branch, and keeps the weights unpacked for
      // that.
      running_sum(row) = arch::opaque(running_sum(row));
    }
  }

  FA_DEVICE void close_tile() {
    if constexpr (ByTile) {
      FA_UNROLL
      for (Row& row : rows_) {
        const float sum = row.sum + row.tile_sum;
        row.tile_sum = kCarries ? row.tile_sum - (sum - row.sum) : -0.0f;
        row.sum = sum;
      }
    }
  }

  // Takes a tile's weights as they were packed, if there is a tally to keep.
  FA_DEVICE void tally(const Weights& weights) {
    if (!tallies_) [[likely]]
      return;
    float tallies[kRows];
    FA_UNROLL
    for (int row = 0; row < kRows; ++row) tallies[row] = rows_[row].tally;
    arch::add_totals<Element>(tallies, weights);
    // Compiler: without `opaque`, LLVM tallies in every call, and selects the result.
    FA_UNROLL
    for (int row = 0; row < kRows; ++row) rows_[row].tally = arch::opaque(tallies[row]);
  }

  // After tallying, the factor that makes a row's rounded weights add up as the true ones do.
  FA_DEVICE float correction(int row) const {
    if constexpr (!Products::kPacksWeights) return 1;
    const float tally = Products::across_row(rows_[row].tally, Sum{});
    const float lack = Products::across_row(rows_[row].sum - rows_[row].tally, Sum{});
    return tally == 0 ? 1 : fma(lack, arch::reciprocal(tally), 1);
  }

  // The sum of a row's weights so far, as the second product takes them.
  FA_DEVICE float total(int row) const { return Products::across_row(rows_[row].sum, Sum{}); }

  // Divides a row of the output by its sum, multiplies it by `gain`, and returns its log-sum-exp.
  // `sink` is a logit that joins the sum, or minus infinity. A row that saw no key gives zeros.
  FA_DEVICE LogSum finish(int row, Sums& output, float sink, float gain) const {
    const float lifted = Products::across_row(rows_[row].sum, Sum{});
    const float sum = lifted * (1.0f / (1 << kLift));
    const float reference = rows_[row].reference;

    // Whichever is larger, the sink or the reference, is the base of the total.
    const float lead = sink == -kInfinity ? sink
                       : sum == 0         ? kInfinity
                                          : fma(-reference, unit_, sink);
    const float lesser = arch::exp2(-abs(lead) * kLog2E);
    const bool sink_leads = lead > 0;
    const float total = sink_leads ? fma(sum, lesser, 1) : sum + lesser;
    const float share = (sink_leads ? lesser : 1) * arch::reciprocal(total * (1 << kLift));
    output.scale(row, sum == 0 ? 0 : share * gain);
    return sink_leads ? LogSum::of(sink, 1, total) : LogSum::of(reference, unit_, total);
  }

 protected:
  static FA_DEVICE float peak_of(const float (&scores)[Products::kScores]) {
    float peak = scores[0];
    FA_UNROLL
    for (int i = 1; i < Products::kScores; ++i) peak = max(peak, scores[i]);
    return peak;
  }

  FA_DEVICE float weight_of(int row, float score, float factor) const {
    return arch::exp2(fma(score, factor, rows_[row].offset));
  }

  // Returns the factor by which the row's earlier weights shrink.
  template <class Scale>
  FA_DEVICE float move_reference(Row& row, float peak, float (&scores)[Products::kScores],
                                 Scale scale) const {
    peak = Products::across_row(peak, Maximum{});
    const float reference = max(row.reference, peak);
    const float shrink = arch::exp2((row.reference - reference) * factor_);
    row.reference = reference;
    row.sum *= shrink;
    row.tally *= shrink;
    if constexpr (kCarries) row.tile_sum *= shrink;

    // A huge reference is subtracted before scaling, which is exact near the peak. Only this path
    // does so, and the trigger sends the row's later tiles here too.
    const float scaled = reference * factor_;
    const bool huge = abs(scaled) > kHuge;
    row.offset = huge ? kLift : kLift - scaled;
    // Compiler: without `opaque`, LLVM holds the reciprocal in a register throughout the walk.
    const float slack = kSlack * arch::reciprocal(arch::opaque(factor_));
    row.trigger = huge ? -kInfinity : reference + slack;
    if constexpr (__is_same(Scale, Scaled)) {
      FA_UNROLL
      for (float& score : scores) score -= huge ? reference : 0;
    } else if (arch::any_lane(huge)) {
      // The product is rounded first, as the peak's was. As an FMA, it joins no subtraction.
      const float times = huge ? scale : 1, less = huge ? reference : 0;
      const float back = arch::reciprocal(times);
      FA_UNROLL
      for (float& score : scores) score = (fma(score, times, 0) - less) * back;
    }
    return shrink;
  }
};

}  // namespace rocm_fa::attention
