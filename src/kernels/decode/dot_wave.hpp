// A decoding wave without a matrix unit. kernel.hpp describes the interface.
//
// K and V go from global memory straight into the registers that multiply them. A team of lanes
// spans a key, with one chunk each, and every team takes keys of its own. A lane holds its chunk of
// all the rows of Q and of O, four rows at a time: as in tile/dot_products.hpp, slot s is the row
// that lane ^ s owns. Every quad of a team ends up with the same scores, so a weight never has to
// leave its quad. The teams add up their outputs only once, at the end.
#pragma once

#include "decode/cache.hpp"
#include "tile/pairs.hpp"

namespace rocm_fa::decode {

// The interface is that of tile/products.hpp, with registers in place of tiles. Those hold K and
// V as `Held`, which can differ from the type of Q only if both are multiplied in fp32.
template <class Element, int Columns, int Rows, int Keys, class Held = Element>
struct LaneProducts {
  using Unit = arch::DotUnit<Element>;
  static constexpr int kWordElements = Unit::kWordElements;
  static constexpr int kWords = Element::kPerChunk / kWordElements;  // operands in a chunk
  static constexpr int kSlots = arch::kQuad;
  static constexpr int kTeam = Columns / Element::kPerChunk;
  static constexpr int kTeams = arch::kWaveSize / kTeam;
  static constexpr int kQuadDistance = arch::kRing * kSlots / kTeam;  // within a team
  static_assert(Element::kPerChunk == kRunLength && (kTeam == 8 || kTeam == 16));

  static constexpr int kRows = Rows / kSlots;
  static constexpr int kScores = Keys / kTeams;
  static constexpr int kAdjacentScores = 2;
  static constexpr bool kPacksWeights = kWordElements == 2;
  using Scores = float[kRows][kScores];
  using Weights = Word[kRows][kScores / 2];
  using Chunks = Chunk[kScores];  // of the lane's keys

  static FA_DEVICE unsigned team() {
    return arch::lane() / arch::kRing * (arch::kRing / kTeam) +
           arch::lane() % kQuadDistance / kSlots;
  }
  static FA_DEVICE unsigned chunk() {
    return arch::lane() % arch::kRing / kQuadDistance * kSlots + arch::lane() % kSlots;
  }
  static FA_DEVICE int row_of(int row, int slot = 0) {
    return row * kSlots + (arch::lane() % kSlots ^ slot);
  }
  static FA_DEVICE int first_column() { return 2 * team(); }
  static FA_DEVICE constexpr int column_step(int score) {
    return score / 2 * 2 * kTeams + score % 2;
  }

  template <class Combine>
  static FA_DEVICE float across_row(float value, Combine combine) {
    FA_UNROLL
    for (int flip = kSlots; flip < arch::kWaveSize; flip *= 2) {
      const bool changes_team = flip < kQuadDistance || flip >= arch::kRing;
      if (changes_team) value = combine(value, arch::from_lane(value, flip));
    }
    return value;
  }

  // One of a chunk's words, in the form that the unit multiplies.
  template <class Type = Held>
  static FA_DEVICE Word operand(Chunk elements, int word) {
    static_assert(kWordElements == 1 || __is_same(Type, Element));
    if constexpr (kWordElements == 2) return elements[word];
    return bits_as<Word>(tile::element_of<Type>(elements, word));
  }

  class Resident {
    Word words_[kRows][kSlots][kWords];

   public:
    FA_DEVICE Resident() {}

    template <class Load>
    explicit FA_DEVICE Resident(Load load) {
      each_slot([&](int row, int slot) { set(row, slot, load(row_of(row, slot), chunk())); });
    }

    FA_DEVICE void set(int row, int slot, Chunk elements) {
      FA_UNROLL
      for (int i = 0; i < kWords; ++i) words_[row][slot][i] = operand<Element>(elements, i);
    }

    FA_DEVICE void score(Scores& scores, const Chunks& keys) const {
      FA_UNROLL
      for (int key = 0; key < kScores; ++key) {
        float partial[kRows][kSlots] = {};
        FA_UNROLL
        for (int i = 0; i < kWords; ++i) {
          const Word word = operand(keys[key], i);
          each_slot([&](int row, int slot) {
            partial[row][slot] = Unit::multiply(word, words_[row][slot][i], partial[row][slot]);
          });
        }
        each_slot([&](int row, int slot) {
          const float part = arch::from_quad(partial[row][slot], slot);
          scores[row][key] = slot == 0 ? part : scores[row][key] + part;
        });
      }
      FA_UNROLL
      for (int distance = arch::kRing / 2; distance >= kQuadDistance; distance /= 2) {
        tile::for_each_score<LaneProducts>(
            [&](int row, int i) { scores[row][i] += arch::from_ring(scores[row][i], distance); });
      }
    }
  };

  class Sums {
    float sums_[kRows][kSlots][kRunLength] = {};

   public:
    // weight_at(row, key) gives the word of weights that starts at that key.
    FA_DEVICE void accumulate(const Chunks& values, auto weight_at) {
      FA_UNROLL
      for (int key = 0; key < kScores; key += kWordElements) {
        Word weights[kRows][kSlots];
        each_slot([&](int row, int slot) {
          weights[row][slot] = arch::from_quad(weight_at(row, key), slot);
        });
        FA_UNROLL
        for (int column = 0; column < kRunLength; ++column) {
          const Word word = kWordElements == 1
                                ? operand(values[key], column)
                                : tile::column_pair(values[key], values[key | 1], column);
          each_slot([&](int row, int slot) {
            float& sum = sums_[row][slot][column];
            sum = Unit::multiply(word, weights[row][slot], sum);
          });
        }
        arch::keep_order();
      }
    }

    FA_DEVICE void scale(int row, float factor) {
      FA_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) {
        const float slot_factor = arch::from_quad(factor, slot);
        FA_UNROLL
        for (float& sum : sums_[row][slot]) sum *= slot_factor;
      }
    }

    // Has the products so far made by this point of the program.
    FA_DEVICE void settle() {
      each_slot([&](int row, int slot) {
        FA_UNROLL
        for (float& sum : sums_[row][slot]) sum = arch::opaque(sum);
      });
    }

    FA_DEVICE void add_teams() {
      each_slot([&](int row, int slot) {
        FA_UNROLL
        for (float& sum : sums_[row][slot]) sum = across_row(sum, Sum{});
        arch::keep_order();
      });
    }

    // All teams have the same sums by now, so each takes another slot. Two teams in one ring
    // would meet on a bank, so the second names a row past the tile's last.
    template <class Store>
    FA_DEVICE void for_each_run(Store store_for) const {
      constexpr int kApart = arch::kRing / kTeam, kAtOnce = kTeams / kApart;
      const unsigned turn = team() / kApart;
      each_slot([&](int row, int first) {
        if (first % kAtOnce != 0) return;
        const auto of_own_slot = [=](auto value_in) {
          float value = value_in(first);
          FA_UNROLL
          for (unsigned i = 1; i < kAtOnce; ++i) {
            const float other = arch::opaque(value_in(first + i));
            value = turn == i ? other : value;
          }
          return value;
        };
        const auto own = [=](const float* values) {
          return of_own_slot([=](int slot) { return arch::from_quad(values[row], slot); });
        };
        float run[kRunLength];
        FA_UNROLL
        for (int i = 0; i < kRunLength; ++i)
          run[i] = of_own_slot([&](int slot) { return sums_[row][slot][i]; });
        store_for(team() % kApart == 0 ? row_of(row, first + turn) : Rows, own)(
            chunk(), [&](int column) { return run[column]; });
      });
    }
  };

 private:
  static FA_DEVICE void each_slot(auto visit) {
    repeat<Rows>([&](int i) FA_INLINE { visit(i / kSlots, i % kSlots); });
  }
};

// Loads a lane's eight columns of each of its keys in one strip. They are a chunk, or half of one.
template <class Products, int Keys, class Piece>
struct LaneStaging {
  using Destination = Piece;
  static_assert(Keys % 2 == 0);
  Piece* pieces;

  FA_DEVICE void load(const arch::BufferDescriptor& buffer, unsigned stride, int dim, int lead) {
    constexpr unsigned kNowhere = 1u << 31;  // past the end of any buffer
    const bool exists = int(Products::chunk()) * kRunLength < dim;
    const unsigned column = exists ? Products::chunk() * unsigned{sizeof(Piece)} : kNowhere;
    const unsigned own = Products::first_column() * stride + column;
    FA_UNROLL
    for (int i = 0; i < Keys; ++i) {
      const unsigned offset = own + (Products::column_step(i) - lead) * stride;
      if constexpr (sizeof(Piece) == kChunkBytes) {
        pieces[i] = buffer.load(offset);
      } else {
        pieces[i] = buffer.load_half(offset);
      }
    }
  }
};

// Where a `Cache` loads each strip of a tile.
template <class Products, class Cache, class Piece>
FA_DEVICE auto strips_into(Piece* pieces) {
  constexpr int kKeys = Products::kScores / Cache::kStrips;
  return [=](int strip) { return LaneStaging<Products, kKeys, Piece>{pieces + strip * kKeys}; };
}

template <class Element, Shape S, int Rows>
class DotWave {
  using Cache = decode::Cache<Element, S>;

 public:
  using Products = LaneProducts<Element, Cache::kColumns, Rows, S.key_tile>;
  using Weight = Element;
  struct Room {};
  static constexpr bool kLendsRoom = true;

  FA_DEVICE DotWave(auto&, Cache& cache, int first) : cache_(cache) {
    cache.seek(first);
    cache.load_keys(into(keys_));
    if constexpr (!Cache::kLatent) cache.load_values(into(values_));
  }

  FA_DEVICE void score(typename Products::Scores& scores, const auto& queries) {
    queries.score(scores, keys_);
    if constexpr (Cache::kLatent) {
      if (!cache_.values_are_keys()) cache_.load_values(into(keys_));
    }
  }

  FA_DEVICE void advance(int next) {
    if constexpr (Cache::kLatent) __builtin_memcpy(values_, keys_, sizeof keys_);
    cache_.seek(next);
    cache_.load_keys(into(keys_));
  }

  FA_DEVICE void accumulate(typename Products::Sums& output, auto weigh) {
    Either<Products::kPacksWeights, typename Products::Weights, typename Products::Scores> weights;
    weigh(weights);
    output.accumulate(values_, [&](int row, int key) {
      return bits_as<Word>(weights[row][key / Products::kWordElements]);
    });
    if constexpr (!Cache::kLatent) cache_.load_values(into(values_));
  }

  static FA_DEVICE void finish(typename Products::Sums& output) { output.add_teams(); }

 private:
  static FA_DEVICE auto into(Chunk* chunks) { return strips_into<Products, Cache>(chunks); }

  Cache& cache_;
  typename Products::Chunks keys_, values_;
};

}  // namespace rocm_fa::decode
