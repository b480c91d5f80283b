// The step between the products of the backward pass. From S = Q K^T and dP = dO V^T:
//
//   P = exp(scale * S - lse)        dS = P * (dP - delta)
#pragma once

#include "arguments/backward.hpp"
#include "attention/hooks.hpp"
#include "backward/lift.hpp"
#include "backward/summaries.hpp"
#include "backward/terms.hpp"

namespace rocm_fa::backward {

// What the caller needs. A bias is added after the softcap, so its gradient does not pass through.
struct Wanted {
  bool weights = false;
  bool score_gradients = false;
  bool bias_gradients = false;
};

// Turns `scores` from S into P, or into the weights for dV, and `gradients` from dP into dS.
// `scale` is the problem's, which the caller keeps at hand, and mask(scores) hides what is not
// seen.
//
// A row whose log-sum-exp is NaN gets weights of zero, and a dS of NaN through its delta. A caller
// that wants the weights is told of one by a call of lost(). With `skips_cap`, the scores'
// gradients are a bias's.
template <class Partition, bool KeyRows, Wanted Want, class Name, class Summaries, class Mask,
          class Lost = tile::NoWork>
FA_DEVICE void differentiate(typename Partition::Scores& scores,
                             typename Partition::Scores& gradients,
                             const AttentionArguments& problem, const attention::Sequence& sequence,
                             float scale, Name name, int first_column, const Summaries& summaries,
                             const Dropout<Partition::kFeatures>& dropout, const auto& planes,
                             Mask mask, Lost lost = {}, bool skips_cap = false) {
  using Products = typename Partition::Products;
  constexpr bool kDrops = Partition::kFeatures.has(Feature::dropout);
  // Loading ahead takes the registers of the hooks' own loads, as does a lean kernel's tile.
  constexpr bool kIsTight = !__is_same(decltype(planes.apply), NeverLoaded) || !kDrops;
  constexpr int kBatch = kIsTight ? 4 : 8;
  using Hooks = attention::Hooks<Products, Partition::kFeatures, KeyRows, kBatch>;
  constexpr bool kScalesScores = Partition::kFeatures.scales_scores();
  constexpr bool kGradients = Want.score_gradients || Want.bias_gradients;
  const bool huge = summaries.any([](float reference) { return reference != 0; });

  // `restore` undoes the lift of dO, and applies dropout's factor. A wide type has only the latter.
  constexpr bool kLifted = Partition::Element::kNarrowRange;
  const auto restored = [](bool matters, const RowSummary& summary, float value) {
    return matters ? value * summary.restore : value;
  };
  const auto subtract_delta = [&] {
    if constexpr (kGradients) {
      summaries.each([&](int row, int i, const RowSummary& summary) {
        gradients[row][i] =
            arch::opaque(restored(kLifted, summary, gradients[row][i]) - summary.delta);
      });
    }
  };

  [[maybe_unused]] Word kept[Products::kRows] = {};  // a bit for each score
  if constexpr (Hooks::kAny) {
    // Compiler: without this, LLVM moves both products below the features' branches. Their operands
    // then stay in registers meanwhile, and the tile spills.
    tile::for_each_score<Products>([&](int row, int i) {
      scores[row][i] = arch::opaque(scores[row][i]);
      if constexpr (kGradients) gradients[row][i] = arch::opaque(gradients[row][i]);
    });
    if (kDrops && dropout.is_on) {
      const int column = arch::opaque(first_column + Products::first_column());
      const int skipped = sequence.skipped_keys;
      summaries.each([&](int row, int i, const RowSummary& summary) {
        const int own = name(Products::row_of(row)).position,
                  other = column + Products::column_step(i);
        const bool is_kept =
            dropout.threshold > (KeyRows ? dropout.random.at(other, skipped + own)
                                         : dropout.random.at(own, skipped + other));
        if constexpr (Want.weights) kept[row] |= Word{is_kept} << i;
        if constexpr (kGradients) {
          gradients[row][i] =
              arch::opaque(is_kept ? restored(!kLifted, summary, gradients[row][i]) : 0);
        }
      });
    }
    subtract_delta();
    if (planes.is_loaded) {
      planes.apply(scores, scale);
    } else {
      const Hooks hooks(problem, sequence, name, first_column);
      const auto pass_through = [&](int row, int i, float slope) {
        if constexpr (Want.score_gradients) gradients[row][i] *= skips_cap ? 1 : slope;
      };
      hooks.scale_and_cap(scores, pass_through, scale);
      hooks.add_terms(scores, planes.is_needed);
    }
  } else {
    subtract_delta();
  }

  if (huge) [[unlikely]] {
    summaries.each([&](int row, int i, const RowSummary& summary) {
      scores[row][i] = arch::opaque(scores[row][i] - summary.reference);
    });
    if constexpr (Want.weights) {
      if (summaries.any([](float reference) { return reference != reference; })) lost();
    }
  }
  const float factor = (kScalesScores ? 1 : scale) * kLog2E;
  summaries.each([&](int row, int i, const RowSummary& summary) {
    scores[row][i] = fma(scores[row][i], factor, summary.offset);
  });
  mask(scores);

  typename Partition::Scores weights;
  summaries.each([&](int row, int i, const RowSummary& summary) {
    // Rounding can put a huge score above its own log-sum-exp, but no weight exceeds one.
    const float weight = weights[row][i] = arch::saturate(arch::exp2(scores[row][i]));
    if constexpr (kGradients && !FA_MULTIPLIES_PAIRS) gradients[row][i] *= weight;
    scores[row][i] = restored(Want.weights && kLifted, summary, weight);
  });
  if constexpr (kGradients && FA_MULTIPLIES_PAIRS) {
    tile::for_each_score<Products>([&](int row, int i) {
      if (i % 2 == 1) return;
      const auto pair = pair_around(gradients[row], i) * pair_around(weights[row], i);
      gradients[row][i] = pair[0];
      gradients[row][i + 1] = pair[1];
    });
  }
  if (kDrops && Want.weights && dropout.is_on) {
    summaries.each([&](int row, int i, const RowSummary& summary) {
      scores[row][i] = arch::by_bit(kept[row], i, restored(!kLifted, summary, scores[row][i]), 0);
    });
  }
}

}  // namespace rocm_fa::backward
