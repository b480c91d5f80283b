// What features do to a tile of scores: softcap, ALiBi, bias, the masks and dropout. Each is
// compiled only into the instances that have it, as a branch that the whole workgroup takes or
// skips.
#pragma once

#include "arguments/features.hpp"
#include "attention/dropout.hpp"
#include "attention/plane_row.hpp"
#include "attention/sequence.hpp"

namespace rocm_fa::attention {

// The head and the position in the sequence behind one resident row.
struct RowName {
  int head;
  int position;
};

// The hooks on one tile, in the forward and the backward pass. Rows are queries, or keys if
// `KeyRows`. `Batch` elements of a plane are loaded at once.
template <class Products, Features Has, bool KeyRows, int Batch = 8>
class Hooks {
  using Scores = typename Products::Scores;
  static constexpr int kRows = Products::kRows;
  static constexpr int kScores = Products::kScores;
  static constexpr int kRun = Products::kAdjacentScores;
  using Pair = Vector<float, 2>;

  const AttentionArguments& problem_;
  const Sequence& sequence_;
  RowName rows_[kRows];
  int tile_first_;
  int first_column_;  // the lane's

 public:
  // Whether there is any hook to call.
  static constexpr bool kAny = Has.scales_scores() || Has.has(Feature::dropout);

  // Bit i of a row is set if dropout keeps score i.
  struct Kept {
    static_assert(kScores <= 32);
    Word rows[kRows];
    FA_DEVICE bool operator()(int row, int i) const {
      if constexpr (!Has.has(Feature::dropout)) return true;
      return rows[row] & Word{1} << i;
    }

    // Zeroes the weights that are not kept.
    FA_DEVICE void drop_from(typename Products::Weights& weights) const {
      if constexpr (!Has.has(Feature::dropout)) return;
      FA_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const auto spread = [&](int bit) { return Word(int(rows[row] << (31 - bit)) >> 31); };
        FA_UNROLL
        for (int i = 0; i < kScores / 2; ++i)
          weights[row][i] &= arch::low_halves(spread(2 * i), spread(2 * i + 1));
      }
    }
  };

  // name(row) names a row of the wave, and gives a head that exists even if the row does not.
  template <class Name>
  FA_DEVICE Hooks(const AttentionArguments& problem, const Sequence& sequence, Name name,
                  int first_column)
      : problem_(arch::reread(problem)),
        sequence_(sequence),
        tile_first_(first_column),
        first_column_(arch::opaque(first_column + Products::first_column())) {
    FA_UNROLL
    for (int row = 0; row < kRows; ++row) rows_[row] = name(arch::opaque(Products::row_of(row)));
  }

  // Scales and caps raw scores. Calls slope(row, i, x) with the cap's derivative, if there is one.
  template <class Slope>
  FA_DEVICE void scale_and_cap(Scores& scores, Slope slope) const {
    scale_and_cap(scores, slope, problem_.scale);
  }

  // The same for scores that lack only `scale`.
  template <class Slope>
  FA_DEVICE void scale_and_cap(Scores& scores, Slope slope, float scale) const {
    if constexpr (!Has.scales_scores()) return;
    each_pair(scores, [&](int, int, Pair pair) { return pair * scale; });
    if constexpr (Has.has(Feature::softcap)) {
      if (problem_.scores.softcap != 0) apply_cap(scores, slope, problem_.scores.softcap);
    }
  }

  // Without `with_planes`, it leaves out the bias and both masks.
  FA_DEVICE void add_terms(Scores& scores, bool with_planes = true) const {
    const ScoreArguments& terms = problem_.scores;
    if constexpr (Has.has(Feature::alibi)) {
      if (terms.slopes) add_alibi(scores, terms);
    }
    if (!with_planes) return;
    constexpr bool kBias = Has.has(Feature::bias), kMask = Has.has(Feature::mask);
    if constexpr (kBias || kMask) {
      FA_ROLLED
      for (int turn = kBias && terms.bias.data ? 0 : 1; turn < (kMask && terms.mask.data ? 2 : 1);
           ++turn)
        apply_plane(scores, turn == 0 ? terms.bias : terms.mask, terms.mask_fill);
    }
    if constexpr (Has.has(Feature::blocks)) {
      if (terms.blocks.data) hide_blocks(scores, terms);
    }
  }

  FA_DEVICE Kept kept() const {
    Kept kept;
    FA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      kept.rows[row] = ~Word{0};
      if constexpr (!Has.has(Feature::dropout)) continue;
      if (!problem_.dropout.rng_state) continue;
      const RandomBits random(problem_.dropout, sequence_.batch, rows_[row].head);
      // Only a run is unrolled, since the copies of the hash would be most of the kernel's code.
      FA_ROLLED
      for (int run = kScores - kRun; run >= 0; run -= kRun) {
        const int first_query = query(row, run), first_key = sequence_.skipped_keys + key(row, run);
        FA_UNROLL
        for (int i = kRun - 1; i >= 0; --i) {
          const Word bits = KeyRows ? random.at(first_query + i, first_key)
                                    : random.at(first_query, first_key + i);
          kept.rows[row] = kept.rows[row] << 1 | (bits < problem_.dropout.threshold);
        }
      }
    }
    return kept;
  }

 private:
  template <class Visit>
  static FA_DEVICE void each(Visit visit) {
    tile::for_each_score<Products>(visit);
  }

  FA_DEVICE int column(int i) const { return first_column_ + Products::column_step(i); }
  FA_DEVICE int query(int row, int i) const { return KeyRows ? column(i) : rows_[row].position; }
  FA_DEVICE int key(int row, int i) const { return KeyRows ? rows_[row].position : column(i); }

  // Replaces scores i and i + 1 with change(row, i, pair). Some GPUs take a pair in one
  // instruction.
  template <class Change>
  static FA_DEVICE void each_pair(Scores& scores, Change change) {
    each([&](int row, int i) {
      if (i % 2 == 1) return;
      const Pair pair = change(row, i, Pair{scores[row][i], scores[row][i + 1]});
      scores[row][i] = arch::opaque(pair[0]);
      scores[row][i + 1] = arch::opaque(pair[1]);
    });
  }

  // cap * tanh(s / cap), in terms of the exponent x for which e^(2 s / cap) = 2^x. Near zero that
  // form cancels, and a large cap would magnify its error, so a series takes over.
  template <class Slope>
  static FA_DEVICE void apply_cap(Scores& scores, Slope slope, float cap) {
    constexpr float kUnit = 2 * kLog2E, kSquare = kUnit * kUnit;
    constexpr auto fused = [](Pair a, Pair b, Pair c) {
      return __builtin_elementwise_fma(a, b, c);
    };
    const float inverse = arch::reciprocal(cap);
    const float third = arch::opaque(-1 / (3 * kSquare));  // an instruction takes only one constant
    each_pair(scores, [&](int row, int i, Pair pair) {
      const Pair x = pair * (kUnit * inverse), square = x * x;
      const Pair series =
          pair * fused(square, fused(square, 2 / (15 * kSquare * kSquare), third), 1);
      const Pair grown = Pair{arch::exp2(x[0]), arch::exp2(x[1])} + 1;
      Pair capped =
          fused(Pair{arch::reciprocal(grown[0]), arch::reciprocal(grown[1])}, -2 * cap, cap);
      FA_UNROLL
      for (int half = 0; half < 2; ++half) {
        if (square[half] < 0.01f * kSquare) capped[half] = series[half];
        const float squeezed = capped[half] * inverse;
        slope(row, i + half, fma(-squeezed, squeezed, 1));
      }
      return capped;
    });
  }

  FA_DEVICE void add_alibi(Scores& scores, const ScoreArguments& terms) const {
    const float* const slopes = terms.slopes + sequence_.batch * terms.slopes_stride;
    const int diagonal = sequence_.diagonal(problem_.window);
    FA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const float slope = arch::load_uniform(&slopes[rows_[row].head]);
      const float first = query(row, 0) + diagonal - key(row, 0);
      FA_UNROLL
      for (int i = 0; i < kScores; ++i) {
        const float distance = first + (KeyRows ? 1 : -1) * Products::column_step(i);
        scores[row][i] = fma(-slope, abs(distance), scores[row][i]);
      }
    }
  }

  FA_DEVICE void apply_plane(Scores& scores, const PlaneArgument& all, float fill) const {
    const int row_start = KeyRows ? sequence_.skipped_keys : 0;
    const int column_start = KeyRows ? 0 : sequence_.skipped_keys;
    FA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const PlaneRow<Products, KeyRows, Batch> elements(
          Plane(all, sequence_.batch, rows_[row].head), row_start + rows_[row].position,
          column_start + tile_first_);
      elements.apply(scores[row], column_start + first_column_, fill);
    }
  }

  // Gathers, for 32 columns at a time, the bits of those in blocks that show.
  FA_DEVICE void hide_blocks(Scores& scores, const ScoreArguments& terms) const {
    constexpr int kBits = 32;
    const unsigned height = KeyRows ? terms.block_keys : terms.block_queries;
    const unsigned width = KeyRows ? terms.block_queries : terms.block_keys;
    FA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Plane plane(terms.blocks, sequence_.batch, rows_[row].head);
      const int own = (rows_[row].position + (KeyRows ? sequence_.skipped_keys : 0)) / height;
      Word bits = 0;
      FA_UNROLL
      for (int i = 0; i < kScores; ++i) {
        const int step = Products::column_step(i);
        if (step % kBits == 0) {
          const int first = first_column_ + step + (KeyRows ? 0 : sequence_.skipped_keys);
          bits = 0;
          FA_ROLLED
          for (int block = first / width; int(block * width) < first + kBits; ++block) {
            const bool shows = KeyRows ? plane.is_set(block, own) : plane.is_set(own, block);
            const Range columns{int(block * width), int(block * width + width)};
            bits |= shows ? columns.as_bits(first) : 0;
          }
        }
        scores[row][i] = arch::by_bit(bits, step % kBits, scores[row][i], -kInfinity);
      }
    }
  }
};

}  // namespace rocm_fa::attention
