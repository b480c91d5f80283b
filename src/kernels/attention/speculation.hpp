// A softmax that weighs scores before it has looked at them.
//
// It guesses that the reference still serves, so the weights need not wait for a maximum, and can
// be made beside a product. Their sum shows whether the guess was good, since no weight exceeds it.
// If not, they are made again with care.
#pragma once

#include "attention/softmax.hpp"

namespace rocm_fa::attention {

template <class Element, class Products>
class SpeculativeSoftmax : public Softmax<Element, Products> {
  using Base = Softmax<Element, Products>;
  static constexpr int kRows = Products::kRows;
  static constexpr int kScores = Products::kScores;
  static constexpr float kLimit = 1 << (Base::kLift + Base::kSlack);

  static constexpr int kShortWalk = 8192;  // in keys
  static constexpr float kSharp = 12;      // the spread of a lane's exponents, in one guess

  // A sum above this takes the rare path. Every sum does if there is a tally to keep, so that other
  // calls spend no instruction on asking.
  float alarm_;
  float headroom_ = 0;  // an exponent of two: how far above a sharp row's peak its reference goes

 public:
  template <class Scale>
  struct Guess {
    typename Products::Scores scores;
    Scale scale;  // that they still lack
    typename Products::Weights weights;
    float unpacked[kRows][kScores];
    float sums[kRows];
  };

  // A row has no reference yet. An infinite offset makes its first guess fail, and `redo` sets one.
  FA_DEVICE SpeculativeSoftmax(float unit, bool tallies)
      : Base(unit, tallies), alarm_(tallies ? -1 : kLimit) {
    FA_UNROLL
    for (auto& row : this->rows_) row.offset = kInfinity;
    set_references_aside();
  }

  // A wrong guess stalls the whole workgroup, and sharp scores would make many, most of them early
  // in a walk. A higher reference leaves them room to grow. bf16 has the range for that. In fp16 it
  // makes more weights subnormal, each off by up to 2^-25, which only a short walk can bear.
  FA_DEVICE void make_room(int keys) {
    if constexpr (!Element::kNarrowRange) {
      headroom_ = 12;
    } else if (!arch::kFlushesF16 && keys <= kShortWalk) {
      headroom_ = Base::kLift;
    }
  }

  // Does the share of the weighing that falls in this gap. None falls in the first `Skip`.
  template <int Skip, class Gap>
  FA_DEVICE void guess(auto& guess, Gap gap) const {
    gap.template spread<kRows * kScores, Skip>([&](int step) { take_step(guess, step); });
  }

  // Makes sure of the weights, and adds them to the sums of their rows.
  FA_DEVICE void settle(auto& guess, typename Products::Sums& output) {
    FA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      collect(guess, row, kScores - 1);
      // Compiler: without this, LLVM finishes the sum in an `else` of the branch below.
      guess.sums[row] = arch::opaque(guess.sums[row]);
    }
    // Compiler: without this, LLVM packs the weights after the branch, where no product runs beside
    // it.
    FA_UNROLL
    for (auto& row : guess.weights) {
      FA_UNROLL
      for (Word& pair : row) pair = arch::opaque(pair);
    }
    if (any_above(guess, alarm_)) [[unlikely]] {
      if (any_above(guess, kLimit)) [[unlikely]] {
        FA_UNROLL
        for (int row = 0; row < kRows; ++row) redo(guess, row, output);
        set_references_aside();
      }
      this->tally(guess.weights);
    }
    FA_UNROLL
    for (int row = 0; row < kRows; ++row) this->rows_[row].sum += guess.sums[row];
  }

 private:
  // Only `redo` reads them.
  FA_DEVICE void set_references_aside() {
    FA_UNROLL
    for (auto& row : this->rows_) row.reference = arch::set_aside(row.reference);
  }

  static FA_DEVICE bool any_above(const auto& guess, float limit) {
    bool above = false;
    FA_UNROLL
    for (const float sum : guess.sums) above |= !(sum <= limit);  // so that a NaN counts too
    return arch::any_lane(above);
  }

  // A weight is collected one step after it is made, by when it is ready.
  FA_DEVICE void take_step(auto& guess, int step) const {
    const int row = step / kScores, i = step % kScores;
    guess.unpacked[row][i] =
        this->weight_of(row, guess.scores[row][i], this->factor_ * guess.scale);
    if (i > 0) collect(guess, row, i - 1);
  }

  static FA_DEVICE void collect(auto& guess, int row, int i) {
    const float* const weights = guess.unpacked[row];
    guess.sums[row] = i == 0 ? weights[0] : guess.sums[row] + weights[i];
    if (i % 2 == 0) return;
    guess.weights[row][i / 2] = Element::pack_finite(Element::for_packing(weights[i - 1]),
                                                     Element::for_packing(weights[i]));
  }

  // A hidden score, or a huge one, makes no row sharp.
  FA_DEVICE float with_headroom(float peak, const auto& guess, int row) const {
    if (headroom_ == 0) return peak;
    float depth = -guess.scores[row][0];
    FA_UNROLL
    for (int i = 1; i < kScores; ++i) depth = max(depth, -guess.scores[row][i]);
    const float factor = arch::opaque(this->factor_);
    const float spread = fma(depth, guess.scale, peak) * factor;
    const float raised = fma(headroom_, arch::reciprocal(factor), peak);
    return spread > kSharp && max(spread, abs(raised * factor)) < Base::kHuge ? raised : peak;
  }

  FA_DEVICE void redo(auto& guess, int row, typename Products::Sums& output) {
    auto& state = this->rows_[row];
    // A row that guessed well keeps its reference, so that no other row can change its bits.
    const float discount = guess.sums[row] <= kLimit ? kInfinity : 0;
    // Compiler: selecting between the peak and minus infinity, in place of subtracting, spills.
    const float peak = fma(Base::peak_of(guess.scores[row]), guess.scale, -discount);
    const float reference = with_headroom(peak, guess, row);
    output.scale(row, this->move_reference(state, reference, guess.scores[row], guess.scale));
    FA_UNROLL
    for (int i = 0; i < kScores; ++i) take_step(guess, row * kScores + i);
    collect(guess, row, kScores - 1);
    // Compiler: without this, LLVM weighs two rows side by side, and spills.
    guess.sums[row] = arch::opaque(guess.sums[row]);
    if (state.trigger == -kInfinity) state.offset = kInfinity;  // the reference is huge
  }
};

}  // namespace rocm_fa::attention
