// Applies a bias or a mask, of any type and layout, to one of a lane's rows of scores.
//
// Unrolled for each type and layout, this would be a quarter of a kernel's code. So a loop takes a
// batch of scores at a time. Registers have no addresses: it works on the row's first scores, and
// then turns the row. lookahead.hpp is the quick way, for the usual planes.
#pragma once

#include "attention/plane.hpp"

namespace rocm_fa::attention {

// The row is a query's, or a key's if `KeyRows`. Positions count as the plane's do.
template <class Products, bool KeyRows, int Batch>
class PlaneRow {
  static constexpr int kScores = Products::kScores;
  static constexpr int kBatch = min(min(kScores, Batch), max(Products::kAdjacentScores, 4));
  static constexpr bool kMayHaveRuns = !KeyRows && Products::kAdjacentScores >= kBatch;
  using Words = Word[kBatch];

  Plane plane_;
  const char* line_;
  bool has_runs_;  // whether one load takes a batch

 public:
  FA_DEVICE PlaneRow(const Plane& plane, int position, int tile_first)
      : plane_(plane),
        line_(plane.data + (KeyRows ? plane.key_offset(position) : plane.query_offset(position))),
        has_runs_(kMayHaveRuns && plane.all.type != PlaneType::int64 &&
                  has_runs(plane.all, tile_first, bytes_of(plane.all.type), kBatch) &&
                  tile_first + Products::column_step(kScores) <= plane.all.keys) {}

  // `first_column` is the lane's. A mask adds `fill` to the scores that it hides.
  FA_DEVICE void apply(float (&scores)[kScores], int first_column, float fill) const {
    FA_ROLLED
    for (unsigned first = 0; first < kScores; first += kBatch) {
      Words words;
      load(words, first_column + Products::column_step(first));
      float batch[kBatch];
      change(batch, scores, words, fill);
      FA_UNROLL
      for (int i = 0; i < kScores; ++i)
        scores[i] = i + kBatch < kScores ? scores[i + kBatch] : batch[i + kBatch - kScores];
    }
  }

 private:
  // Of a mask of 64 bits, a word says only whether the element is zero.
  FA_DEVICE void load(Words& words, int column) const {
    if (kMayHaveRuns && has_runs_) {
      with_unsigned(plane_.all.type, [&]<class T>(T) FA_INLINE {
        if constexpr (sizeof(T) <= sizeof(Word)) {
          Run<T, kBatch> run;
          run.load(line_ + unsigned(column * sizeof(T)));
          each([&](int i) { words[i] = run[i]; });
        } else {
          __builtin_unreachable();
        }
      });
      return;
    }
    const char* addresses[kBatch];
    each([&](int i) {
      const int at = column + Products::column_step(i);
      addresses[i] = line_ + (KeyRows ? plane_.query_offset(at) : plane_.key_offset(at));
    });
    with_unsigned(plane_.all.type, [&]<class T>(T) FA_INLINE {
      each([&](int i) {
        const unsigned long long element = *reinterpret_cast<const T*>(addresses[i]);
        words[i] = element | element >> 32;
      });
    });
  }

  FA_DEVICE void change(float (&batch)[kBatch], const float (&scores)[kScores], const Words& words,
                        float fill) const {
    const PlaneType type = plane_.all.type;
    if (type == PlaneType::f16) {
      each([&](int i) { batch[i] = arch::opaque(scores[i] + arch::f16::widen(words[i], 0)); });
    } else if (type <= PlaneType::f32) {
      const int shift = type == PlaneType::bf16 ? 16 : 0;
      each([&](int i) { batch[i] = arch::opaque(scores[i] + bits_as<float>(words[i] << shift)); });
    } else {
      each([&](int i) {
        const float hidden = fill == -kInfinity ? fill : scores[i] + fill;
        batch[i] = arch::opaque(words[i] ? scores[i] : hidden);
      });
    }
  }

  static FA_DEVICE void each(auto visit) {
    FA_UNROLL
    for (int i = 0; i < kBatch; ++i) visit(i);
  }
};

}  // namespace rocm_fa::attention
