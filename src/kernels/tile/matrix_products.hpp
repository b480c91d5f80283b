// Attention's two products on a matrix unit. products.hpp describes the interface.
//
// Both are computed transposed: in the forward pass, S^T = K Q^T and then O^T += V^T P^T. The left
// operand then always comes from shared memory and the right one from registers, a lane's results
// belong to the rows that it holds, and the first result is laid out as the second one's operand.
#pragma once

#include "arch/arch.hpp"
#include "tile/matrix_rows.hpp"
#include "tile/matrix_tiles.hpp"
#include "tile/read_ahead.hpp"

namespace rocm_fa::tile::matrix {

// `Compact` trades instructions for registers. Fewer operands are in flight, and where lanes repeat
// each other's operands, a lane keeps only its own part of the resident rows. `Wide` does the
// opposite: twice as many operands share a wait.
template <class Element, int Dim, int WaveRows, int TileRows, bool Compact, bool Wide, int SumDim>
class Products {
  using Result = Unit::Result;
  static constexpr int kResultSize = kLines / kGroups;  // a lane's results for each row
  static constexpr int kSteps = Dim / kDepth;           // of the first product
  static_assert(Element::kBits == Unit::kOperandBits);
  static_assert(Element::kPerChunk == kRunLength, "A run of weights is packed into one operand.");
  static_assert(WaveRows % (kLines * kTogether) == 0);

 public:
  static constexpr int kRows = WaveRows / kLines;
  static constexpr int kScores = TileRows / kGroups;
  static constexpr int kAdjacentScores = kRunLength;
  static constexpr bool kPacksWeights = true;
  static constexpr bool kOneForm = FA_READS_TRANSPOSED;
  using Scores = float[kRows][kScores];
  using Weights = Word[kRows][kScores / 2];
  using ScoreTile = matrix::ScoreTile<TileRows, Dim>;
  using SumTile = matrix::SumTile<TileRows, SumDim>;
  using Opening = Either<Wide, ReadAhead<Operand, 4, 4>,
                         ReadAhead<Operand, Compact ? 2 : Unit::kReadAhead, Compact ? 1 : 2>>;

  static FA_DEVICE int row_of(int row) { return matrix::row_of(row); }
  static FA_DEVICE int first_column() { return Unit::group() * kRunLength; }
  static FA_DEVICE constexpr int column_step(int score) {
    return score / kRunLength * kDepth + score % kRunLength;
  }

  template <class Combine>
  static FA_DEVICE float across_row(float value, Combine combine) {
    return Unit::across_groups(value, combine);
  }

 private:
  // The results of all of a lane's rows, for `Length` rows of the left operand, each `Depth` long.
  template <int Length, int Depth>
  struct Results {
    static constexpr int kBlocks = Length / kLines;
    Result blocks[kRows / kTogether][kBlocks];

    FA_DEVICE Results() {
      FA_UNROLL
      for (auto& set : blocks) {
        FA_UNROLL
        for (Result& block : set) block = Unit::zero();
      }
    }

    FA_DEVICE float at(int row, int index) const {
      const Result& block = blocks[row / kTogether][index / kResultSize];
      return block[row % kTogether * kResultSize + index % kResultSize];
    }

    // Blocks alternate, so that no product waits for the one before it.
    template <class Tile>
    static FA_DEVICE auto reader(const Tile& tile) {
      return [&](int i) { return tile.operand(i % kBlocks, i / kBlocks); };
    }

    // Adds the product of `tile` with the operands that right(row, step) gives.
    template <class Tile, class Right, class Beside>
    FA_DEVICE void add(const Tile& tile, const Opening& opening, Right right, Beside beside) {
      constexpr int kReads = Length * Depth / (kLines * kDepth);
      constexpr int kInstructions = Unit::instructions(Element{});
      constexpr int kSets = kRows / kTogether;
      constexpr int kPerRead = kSets * kInstructions;
      using Gap = tile::Gap<kReads * kPerRead, (kReads - Opening::kDepth) * kPerRead>;
      Operand operands[kRows];
      opening.template run<kReads>(reader(tile), [&](int i, const Operand& left) {
        FA_UNROLL
        for (int set = 0; set < kSets; ++set) {
          FA_UNROLL
          for (int row = set * kTogether; row < (set + 1) * kTogether; ++row) {
            if (i % kBlocks == 0) operands[row] = right(row, i / kBlocks);
          }
          Result& sum = blocks[set][i % kBlocks];
          FA_UNROLL
          for (int part = 0; part < kInstructions; ++part) {
            sum = Unit::multiply(Element{}, part, left, &operands[set * kTogether], sum);
            if constexpr (!__is_same(Beside, NoWork)) {
              arch::keep_order();
              beside(Gap{i * kPerRead + set * kInstructions + part});
              arch::keep_order();
            }
          }
        }
        // Compiler: an assembler that reschedules would start every read first, and spill.
        constexpr int kAhead = Opening::kDepth;
        if (FA_RESCHEDULES && (i + 1) % kAhead == 0 && i + 1 + kAhead < kReads) {
          arch::hold_back_reads();
        }
      });
    }
  };

 public:
  static FA_DEVICE Opening open_scores(const ScoreTile& tile) {
    Opening opening;
    opening.start(Results<TileRows, Dim>::reader(tile));
    return opening;
  }

  static FA_DEVICE Opening open_sums(const SumTile& tile) {
    Opening opening;
    opening.start(Results<SumDim, TileRows>::reader(tile));
    return opening;
  }

  template <class Rows>
  struct Scorer : Rows {
    using Rows::Rows;

    template <class Beside = NoWork>
    FA_DEVICE void score(Scores& scores, const ScoreTile& tile, const Opening& opening,
                         Beside beside = {}) const {
      Results<TileRows, Dim> results;
      results.add(
          tile, opening, [&](int row, int step) { return this->operand(row, step); }, beside);
      FA_UNROLL
      for (int row = 0; row < kRows; ++row) {
        FA_UNROLL
        for (int i = 0; i < kScores; ++i) scores[row][i] = results.at(row, i);
      }
    }

    FA_DEVICE void score(Scores& scores, const ScoreTile& tile) const {
      score(scores, tile, open_scores(tile));
    }
  };

  using Resident = Scorer<RowsInRegisters<kRows, kSteps, Compact>>;
  template <int Whole>
  using PartlyCompact = Scorer<PartlyCompactRows<kRows, kSteps, Whole>>;
  using Parked = Scorer<RowsInSharedMemory<kRows, kSteps>>;
  using Parking = typename Parked::Room;

  class Sums {
    Results<SumDim, TileRows> results_;

    FA_DEVICE void keep_in_place() {
      FA_UNROLL
      for (auto& blocks : results_.blocks) {
        FA_UNROLL
        for (Result& block : blocks) Unit::keep_in_place(block);
      }
    }

    // pair(row, i) gives the weights of scores 2i and 2i + 1, packed.
    template <class Pair, class Beside>
    FA_DEVICE void add(const SumTile& tile, const Opening& opening, Pair pair, Beside beside) {
      const auto right = [&](int row, int step) {
        Chunk run;
        FA_UNROLL
        for (int word = 0; word < kChunkWords; ++word) {
          run[word] = pair(row, step * kChunkWords + word);
        }
        return Unit::as_operand(run);
      };
      results_.add(tile, opening, right, beside);
      keep_in_place();
    }

   public:
    FA_DEVICE Sums() { keep_in_place(); }

    template <class Weight>
    FA_DEVICE void accumulate(const SumTile& tile, Weight weight) {
      const auto pair = [&](int row, int i) {
        const float first = weight(row, 2 * i);
        return Element::pack_finite(first, weight(row, 2 * i + 1));
      };
      add(tile, open_sums(tile), pair, NoWork{});
    }

    template <class Fill>
    FA_DEVICE void accumulate_packed(const SumTile& tile, Fill fill) {
      const Opening opening = open_sums(tile);
      Weights weights;
      fill(weights);
      accumulate(tile, opening, weights, NoWork{});
    }

    template <class Beside>
    FA_DEVICE void accumulate(const SumTile& tile, const Opening& opening, const Weights& weights,
                              Beside beside) {
      add(tile, opening, [&](int row, int i) { return weights[row][i]; }, beside);
    }

    FA_DEVICE void scale(int row, float factor) {
      FA_UNROLL
      for (Result& block : results_.blocks[row / kTogether]) {
        Unit::keep_in_place(block);
        if constexpr (FA_MULTIPLIES_PAIRS && kTogether == 1) {
          block *= factor;
        } else {
          FA_UNROLL
          for (int i = 0; i < kResultSize; ++i) block[row % kTogether * kResultSize + i] *= factor;
        }
        Unit::keep_in_place(block);
      }
    }

    FA_DEVICE float peak(int row) const {
      float found = __builtin_nanf("");
      FA_UNROLL
      for (int i = 0; i < SumDim / kGroups; ++i) found = max(found, abs(results_.at(row, i)));
      return across_row(found, Maximum{});
    }

    template <class Store>
    FA_DEVICE void for_each_run(Store store_for) const {
      FA_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const auto store = store_for(row_of(row), [=](const float* values) { return values[row]; });
        FA_UNROLL
        for (int run = 0; run < SumDim / kDepth; ++run) {
          float elements[kRunLength];
          FA_UNROLL
          for (int i = 0; i < kRunLength; ++i) {
            elements[i] = results_.at(row, run * kRunLength + i);
          }
          const unsigned chunk = SumTile::as_chunk(run, elements);
          store(chunk, [&](int column) { return elements[column]; });
        }
      }
    }
  };
};

}  // namespace rocm_fa::tile::matrix
