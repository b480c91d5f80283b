// Attention's two products on ordinary lanes. products.hpp describes the interface. The names
// here are those of the forward pass.
//
// A team of lanes shares four queries, and splits the head dim: each lane keeps its slice of all
// four rows of Q and of O in registers. A word from shared memory thus feeds four products, and no
// other operand leaves the registers.
//
// The team is one to four quads. For the softmax, a lane owns one query (its place in the quad)
// and every kQuads-th pair of keys (its quad's place in the team). Partial scores are summed on
// their way to the owner, and weights are handed back. Each lane numbers queries and keys starting
// from its own, so that every such exchange is one instruction, the same for all lanes:
//
//   query slot s  is the query owned by lane ^ s
//   key turn t    is the key owned by the quad t places further round the team
//
// `Wide` trades registers for exchanges. In the first product only every other quad then works on
// a key, with slices twice as wide. `Compact` reads less far ahead, in narrower stripes.
#pragma once

#include "arch/arch.hpp"
#include "tile/pairs.hpp"
#include "tile/read_ahead.hpp"

namespace rocm_fa::tile {

template <class Element, int Dim, int WaveRows, int TileRows, bool Compact, bool Wide, int SumDim>
class DotProducts {
  using Unit = arch::DotUnit<Element>;
  // Below, a chunk is the elements of one run of sums. In fp32 that is two chunks of memory, which
  // are its two planes as they stand.
  static constexpr int kPieces = kRunLength / Element::kPerChunk;

  static constexpr int kSlots = arch::kQuad;
  static constexpr int kQuads = arch::kWaveSize / WaveRows;  // in a team
  static constexpr int kQuadDistance = arch::kRing / kQuads;
  static constexpr int kTeam = kSlots * kQuads;
  static constexpr int kChunks = Dim / kRunLength;        // in a row of K
  static constexpr int kSumChunks = SumDim / kRunLength;  // in a row of V
  static constexpr int kLaneChunks = kSumChunks / kTeam;  // in a lane's slice of that
  static constexpr int kWordElements = Unit::kWordElements;
  static constexpr int kPlanes = 2 / kWordElements;  // chunks that hold eight elements as operands
  static constexpr int kHop = Wide ? 2 : 1;          // between the quads that score one key
  static constexpr int kTurns = kQuads / kHop;       // such quads
  static constexpr int kScoreReads = kChunks / kTeam * kHop * kPlanes;  // of a lane, for one key
  static_assert((kQuads == 1 && !Wide) || kQuads == 2 || kQuads == 4);
  static_assert(kChunks % kTeam == 0 && kSumChunks % kTeam == 0 && TileRows % (2 * kQuads) == 0);

  static FA_DEVICE unsigned quad() { return arch::lane() % arch::kRing / kQuadDistance; }
  static FA_DEVICE unsigned query_in(int slot) {
    const unsigned lane = arch::opaque(arch::thread()) % arch::kWaveSize;
    return lane / arch::kRing * kQuadDistance + (lane % kQuadDistance ^ slot);
  }
  static FA_DEVICE unsigned first_key_in(int turn) { return 2 * ((quad() + turn) % kQuads); }
  // Slices interleave, so that the lanes of a team read neighbouring chunks.
  static FA_DEVICE unsigned chunk_in(int index) {
    return index * kTeam + quad() * kSlots + arch::lane() % kSlots;
  }

  // Quads that score different keys side by side start on different banks.
  static FA_DEVICE unsigned score_chunk_in(int index) {
    const unsigned member = (quad() / kHop + quad() % kHop) % kTurns;
    return (index * kTurns + member) * kSlots + arch::lane() % kSlots;
  }

  // One plane of eight consecutive elements, in the form that the unit multiplies.
  static FA_DEVICE Chunk as_operands(Chunk elements, int plane) {
    Chunk operands = elements;
    if constexpr (kPlanes > kPieces) {
      FA_UNROLL
      for (int i = 0; i < kChunkWords; ++i) {
        operands[i] = bits_as<Word>(Element::widen(elements[2 * plane + i / 2], i % 2));
      }
    }
    return operands;
  }

  // Puts a chunk of memory into the planes of its row.
  template <int Planes, int Chunks>
  static FA_DEVICE void store_planes(Chunk (&row)[Planes][Chunks], unsigned piece, Chunk data) {
    FA_UNROLL
    for (int plane = 0; plane < Planes / kPieces; ++plane) {
      row[plane + piece % kPieces][piece / kPieces] = as_operands(data, plane);
    }
  }

  template <int Steps, class Read, class Use>
  static FA_DEVICE void read_ahead(Read read, Use use) {
    constexpr int kBatch = Compact ? 1 : Wide ? arch::kWideReadAhead : 2;
    ReadAhead<Chunk, kBatch, kBatch> pipeline;
    pipeline.start(read);
    pipeline.template run<Steps>(read, use);
  }

 public:
  static constexpr int kRows = 1;
  static constexpr int kScores = TileRows / kQuads;
  static constexpr int kAdjacentScores = 2;
  static constexpr bool kPacksWeights = kWordElements == 2;
  static constexpr bool kOneForm = false;
  using Scores = float[kRows][kScores];
  using Weights = Word[kRows][kScores / 2];

  static FA_DEVICE int row_of(int) { return query_in(0); }
  static FA_DEVICE int first_column() { return first_key_in(0); }
  static FA_DEVICE constexpr int column_step(int score) {
    return score / 2 * 2 * kQuads + score % 2;
  }

  template <class Combine>
  static FA_DEVICE float across_row(float value, Combine combine) {
    FA_UNROLL
    for (int distance = arch::kRing / 2; distance >= kQuadDistance; distance /= 2) {
      value = combine(value, arch::from_ring(value, distance));
    }
    return value;
  }

  struct ScoreTile {
    static constexpr int kPatchRows = 1;
    static constexpr int kAcross = kChunks * kPieces;
    static constexpr bool kVerbatim = false;
    Chunk rows[TileRows][kPlanes][kChunks];

    static FA_DEVICE constexpr int rows_apart() { return kWordElements; }

    FA_DEVICE void store(unsigned key, unsigned chunk, Chunk data) {
      store_planes(rows[key], chunk, data);
    }
  };

  // A word holds one column of as many keys as the unit multiplies at once.
  struct SumTile {
    static constexpr int kPatchRows = kWordElements;
    static constexpr int kAcross = kSumChunks * kPieces;
    static constexpr bool kVerbatim = false;
    Chunk rows[TileRows / kWordElements][2][kSumChunks];

    FA_DEVICE void store(unsigned key, unsigned chunk, Chunk data) {
      store_planes(rows[key], chunk, data);
    }

    FA_DEVICE void store(unsigned pair, unsigned chunk, Chunk even, Chunk odd) {
      FA_UNROLL
      for (int plane = 0; plane < 2; ++plane) {
        Chunk pairs;
        FA_UNROLL
        for (int i = 0; i < kChunkWords; ++i) {
          pairs[i] = column_pair(even, odd, plane * kChunkWords + i);
        }
        rows[pair][plane][chunk] = pairs;
      }
    }
  };

  struct Resident {
    Chunk slices[kSlots][kScoreReads];

    template <class Load>
    explicit FA_DEVICE Resident(Load load) {
      FA_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) {
        const unsigned query = query_in(slot);
        FA_UNROLL
        for (int i = 0; i < kScoreReads; ++i) {
          const unsigned piece = score_chunk_in(i / kPlanes) * kPieces + i % kPieces;
          slices[slot][i] = as_operands(load(query, piece), i % kPlanes);
        }
      }
    }

    FA_DEVICE void for_each_chunk(auto visit) {
      FA_UNROLL
      for (int i = 0; i < kSlots * kScoreReads; ++i) visit(slices[i % kSlots][i / kSlots]);
    }

    FA_DEVICE void score(Scores& scores, const ScoreTile& keys) const {
      constexpr int kKeys = kScores * kTurns;  // numbered by score, then turn
      float partial[kKeys][kSlots] = {};
      read_ahead<kKeys * kScoreReads>(
          [&](int i) {
            const int key = i / kScoreReads, read = i % kScoreReads;
            const Chunk* const first =
                &keys.rows[first_key_in(key % kTurns * kHop)][0][score_chunk_in(0)];
            const int plane = column_step(key / kTurns) * kPlanes + read % kPlanes;
            return first[plane * kChunks + read / kPlanes * kTurns * kSlots];
          },
          [&](int i, Chunk operands) {
            const int key = i / kScoreReads, read = i % kScoreReads;
            FA_UNROLL
            for (int word = 0; word < kChunkWords; ++word) {
              FA_UNROLL
              for (int slot = 0; slot < kSlots; ++slot) {
                float& sum = partial[key][slot];
                sum = Unit::multiply(operands[word], slices[slot][read][word], sum);
              }
            }
            // A result must be a few instructions old before another lane may read it.
            if (read == 0 && key > 0) deliver(scores, key - 1, partial[key - 1]);
          });
      deliver(scores, kKeys - 1, partial[kKeys - 1]);
    }
  };

  class Sums {
    float sums_[kSlots][kLaneChunks][kRunLength] = {};

    // word_at(score) gives the word of weights that starts at that score.
    //
    // In fp32 a tile is summed apart and then added, or a long row would lose its small weights.
    // Those sums take registers, so the tile is crossed once for each stripe of the lane's columns.
    template <class WordAt>
    FA_DEVICE void add(const SumTile& values, WordAt word_at) {
      constexpr bool kApart = Element::kBits == 32;
      constexpr int kStripe = !kApart ? 2 * kLaneChunks : Compact ? 1 : 2;  // in reads
      constexpr int kSteps = TileRows / kWordElements;
      Word own[kSteps / kQuads], weights[kSlots];
      float apart[kSlots][kStripe][kChunkWords];
      const auto step_of = [](int i) { return i / kStripe % kSteps; };
      const auto read_of = [](int i) { return i / (kStripe * kSteps) * kStripe + i % kStripe; };
      read_ahead<kSteps * 2 * kLaneChunks>(
          [&](int i) {
            const int step = step_of(i), read = read_of(i);
            const Chunk* const first =
                &values.rows[first_key_in(step % kQuads) / kWordElements][0][chunk_in(0)];
            const int plane =
                column_step(step / kQuads * kWordElements) / kWordElements * 2 + read % 2;
            return first[plane * kSumChunks + read / 2 * kTeam];
          },
          [&](int i, Chunk operands) {
            const int step = step_of(i), read = read_of(i);
            if (read % kStripe == 0) {
              Word& word = own[step / kQuads];
              if (read == 0 && step % kQuads == 0) word = word_at(step / kQuads * kWordElements);
              // Compiler: without `opaque`, LLVM keeps every exchanged weight for the next stripe.
              if (kApart && read > 0 && step % kQuads == 0) word = arch::opaque(word);
              const Word turn = arch::from_ring(word, step % kQuads * kQuadDistance);
              repeat<kSlots>([&](int slot)
                                 FA_INLINE { weights[slot] = arch::from_quad(turn, slot); });
            }
            FA_UNROLL
            for (int slot = 0; slot < kSlots; ++slot) {
              FA_UNROLL
              for (int word = 0; word < kChunkWords; ++word) {
                float& sum = sums_[slot][read / 2][read % 2 * kChunkWords + word];
                if constexpr (kApart) {
                  float& part = apart[slot][read % kStripe][word];
                  part = Unit::multiply(operands[word], weights[slot], step == 0 ? -0.0f : part);
                  sum = step == kSteps - 1 ? sum + part : sum;
                } else {
                  sum = Unit::multiply(operands[word], weights[slot], sum);
                }
              }
            }
          });
    }

   public:
    template <class Weight>
    FA_DEVICE void accumulate(const SumTile& values, Weight weight) {
      add(values, [&](int score) {
        const float first = weight(0, score);
        if constexpr (kWordElements == 1) {
          return bits_as<Word>(first);
        } else {
          return Element::pack_finite(first, weight(0, score + 1));
        }
      });
    }

    template <class Fill>
    FA_DEVICE void accumulate_packed(const SumTile& values, Fill fill) {
      Weights weights;
      fill(weights);
      add(values, [&](int score) { return weights[0][score / 2]; });
    }

    FA_DEVICE void scale(int, float factor) {
      FA_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) {
        const float slot_factor = arch::from_quad(factor, slot);
        FA_UNROLL
        for (auto& chunk : sums_[slot]) {
          FA_UNROLL
          for (float& sum : chunk) sum *= slot_factor;
        }
      }
    }

    FA_DEVICE float peak(int) const {
      float found = __builtin_nanf("");
      FA_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) {
        float own = __builtin_nanf("");
        FA_UNROLL
        for (int i = 0; i < kLaneChunks * kRunLength; ++i) {
          own = max(own, abs(sums_[slot][i / kRunLength][i % kRunLength]));
        }
        found = max(found, arch::from_quad(own, slot));
      }
      return across_row(found, Maximum{});
    }

    template <class Store>
    FA_DEVICE void for_each_run(Store store_for) const {
      FA_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) {
        const auto store = store_for(
            query_in(slot), [=](const float* values) { return arch::from_quad(values[0], slot); });
        FA_UNROLL
        for (int i = 0; i < kLaneChunks; ++i) {
          store(chunk_in(i), [&](int column) { return sums_[slot][i][column]; });
        }
      }
    }
  };

 private:
  // Adds one key's partial scores to their owners' totals.
  static FA_DEVICE void deliver(Scores& scores, int key, const float (&partial)[kSlots]) {
    float sum = partial[0];
    repeat<kSlots - 1>([&](int i) FA_INLINE { sum += arch::from_quad(partial[i + 1], i + 1); });
    const int turn = key % kTurns;
    float& total = scores[0][key / kTurns];
    total = turn == 0 ? sum : total + arch::from_ring(sum, -turn * kHop * kQuadDistance);
    if (turn == kTurns - 1) total = arch::opaque(total);
  }
};

}  // namespace rocm_fa::tile
