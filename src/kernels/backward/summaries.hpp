// The RowSummary of each score's query, in the two forms that `differentiate` takes.
//
//   each(visit)   calls visit(row, i, summary) for each of a lane's scores
//   any(test)     whether test(reference) holds for any summary in the wave
#pragma once

#include "arguments/backward.hpp"
#include "tile/products.hpp"
#include "tile/rows.hpp"

namespace rocm_fa::backward {

// Where the rows are queries, a lane keeps the summaries of its own.
template <class Products>
struct RowSummaries {
  RowSummary rows[Products::kRows];

  template <class Visit>
  FA_DEVICE void each(Visit visit) const {
    tile::for_each_score<Products>([&](int row, int i) { visit(row, i, rows[row]); });
  }

  FA_DEVICE bool any(auto test) const {
    bool found = false;
    FA_UNROLL
    for (const RowSummary& summary : rows) found |= test(summary.reference);
    return arch::any_lane(found);
  }
};

// Where the columns are queries, their summaries are a tile in shared memory. It lies field by
// field, so that a run of columns is one wide read. A summary is a chunk, so `Staging` can move it.
template <class Products, int Queries>
class alignas(kChunkBytes) SummaryTile {
  static constexpr int kAdjacent = Products::kAdjacentScores;
  using Run = Vector<float, min(kAdjacent, kChunkWords)>;
  static constexpr int kWidth = sizeof(Run) / sizeof(float);
  static_assert(sizeof(RowSummary) == kChunkBytes &&
                __builtin_offsetof(RowSummary, reference) == 0);
  float fields_[kChunkWords][Queries];

 public:
  // To `Staging`, a row is one element, which is a whole summary.
  struct Element {
    static constexpr int kPerChunk = 1;
  };
  static constexpr int kPatchRows = 1;
  static constexpr int kAcross = 1;
  static constexpr int kApart = 1;
  static constexpr bool kVerbatim = false;

  FA_DEVICE void store(unsigned query, unsigned, Chunk summary) {
    FA_UNROLL
    for (int i = 0; i < kChunkWords; ++i) fields_[i][query] = bits_as<float>(summary[i]);
  }

  // What stands for `Staging` where copies are direct. A thread moves one field at a time.
  template <int Threads>
  struct Scattering {
    using Destination = SummaryTile;
    static constexpr bool kDirect = true;

    struct Copier {
      SummaryTile& tile;

      FA_DEVICE void load(const tile::Rows& rows, int, int first, int end) const {
        constexpr int kRound = min(Threads / kChunkWords, Queries);
        static_assert(Queries % kRound == 0);
        const unsigned own = arch::thread() / kChunkWords, field = arch::thread() % kChunkWords;
        if (kRound * kChunkWords < Threads && own >= kRound) return;
        FA_UNROLL
        for (int done = 0; done < Queries; done += kRound) {
          const int query = first + done + own;
          const char* const from = rows.data + 1ULL * unsigned(query) * sizeof(RowSummary);
          arch::copy(tile.fields_[field][done + own], from + field * sizeof(float), query < end);
        }
      }
    };
  };

  // The compiler drops the reads of the fields that `visit` does not use.
  template <class Visit>
  FA_DEVICE void each(Visit visit) const {
    FA_UNROLL
    for (int first = 0; first < Products::kScores; first += kAdjacent) {
      Run runs[kChunkWords][kAdjacent / kWidth];
      FA_UNROLL
      for (int field = 0; field < kChunkWords; ++field) {
        const float* const own = fields_[field] + Products::first_column();
        FA_UNROLL
        for (int i = 0; i < kAdjacent / kWidth; ++i) {
          runs[field][i] = reinterpret_cast<const Run*>(own + Products::column_step(first))[i];
        }
      }
      FA_UNROLL
      for (int row = 0; row < Products::kRows; ++row) {
        FA_UNROLL
        for (int i = 0; i < kAdjacent; ++i) {
          const auto at = [&](int field) { return runs[field][i / kWidth][i % kWidth]; };
          visit(row, first + i, RowSummary{at(0), at(1), at(2), at(3)});
        }
      }
    }
  }

  FA_DEVICE bool any(auto test) const {
    bool found = false;
    FA_UNROLL
    for (int first = 0; first < Queries; first += arch::kWaveSize) {
      found |= test(fields_[0][(first + arch::lane()) % Queries]);
    }
    return arch::any_lane(found);
  }
};

}  // namespace rocm_fa::backward
