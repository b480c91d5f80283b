// A decoding wave on a matrix unit, for an 8-bit cache. kernel.hpp describes the interface.
//
// As in matrix_wave.hpp, K and V take turns in a room of the wave's own. They wait as bytes, and
// are widened on their way in. So as many bytes in flight are twice the keys, and a tile may pass
// through the room in several `parts`.
#pragma once

#include "arch/float8.hpp"
#include "decode/parts.hpp"
#include "decode/waiting_bytes.hpp"

namespace rocm_fa::decode {

template <class Wide, Shape S, int Rows>
class WideningMatrixWave {
  using Cache = decode::Cache<arch::f8, S>;
  using Part = tile::Products<Wide, Cache::kColumns, Rows, S.key_tile / S.parts, S.compact, S.wide>;
  using ScoreTile = typename Part::ScoreTile;
  using SumTile = typename Part::SumTile;
  static constexpr int kByteChunks = Cache::kColumns / arch::f8::kPerChunk;

  // A chunk of bytes becomes two in the room. Where they lie half a row apart, each store has the
  // pattern of a 16-bit tile, which meets no bank twice. A short row also needs a partner row for
  // that. If the strip has none, the two stay together, and the next row takes the banks between.
  static constexpr bool kHasPartner = ScoreTile::rows_apart() < Cache::kStripRows;
  static constexpr bool kSpreads = kByteChunks > 4 || kHasPartner;
  static FA_DEVICE unsigned place_of(unsigned chunk, int half) {
    return kSpreads ? chunk + half * kByteChunks : 2 * chunk + half;
  }
  static FA_DEVICE unsigned chunk_at(unsigned place) {  // of a 16-bit row
    return kSpreads ? place % kByteChunks * 2 + place / kByteChunks : place;
  }

  // How threads share a strip. A latent instance may use its keys as values, so it loads them
  // alike.
  template <bool AsValues>
  struct Layout {
    using Element = arch::f8;
    static constexpr int kPatchRows = AsValues ? SumTile::kPatchRows : 1;
    static constexpr int kAcross = kPatchRows > 1 ? SumTile::kAcross : kByteChunks;
    static constexpr bool kNeedsPartner = kAcross == 4 && (!AsValues || Cache::kLatent);
    static constexpr int kApart =
        kNeedsPartner && kHasPartner ? ScoreTile::rows_apart() / kPatchRows : 1;
    static constexpr bool kVerbatim = false;
  };
  using Waiting = Either<arch::kCopiesDirectly, BytesInSharedMemory<S>,
                         BytesInRegisters<S, Layout<Cache::kLatent>, Layout<true>>>;

  // Takes patches of bytes, and stores them in `tile`.
  template <class Tile, class Format>
  struct Widener {
    Tile& tile;
    Format format;

    FA_DEVICE void store(unsigned patch, unsigned chunk, auto... rows) {
      FA_UNROLL
      for (int half = 0; half < 2; ++half) {
        const auto wide = [&](Chunk bytes) {
          return format.template widen<Wide>(half == 0 ? bytes.lo : bytes.hi);
        };
        if constexpr (Tile::kPatchRows == sizeof...(rows)) {
          tile.store(patch, place_of(chunk, half), wide(rows)...);
        } else {
          unsigned row = patch * sizeof...(rows);
          (tile.store(row++, place_of(chunk, half), wide(rows)), ...);
        }
      }
    }
  };

 public:
  // Q and the output follow the room's order of columns.
  struct Products : InParts<Part, S.parts> {
    struct Resident : Part::Resident {
      explicit FA_DEVICE Resident(auto load)
          : Part::Resident([&](int row, int place) { return load(row, chunk_at(place)); }) {}
    };

    struct Sums : Part::Sums {
      FA_DEVICE void for_each_run(auto store_for) const {
        Part::Sums::for_each_run([&](int row, auto own) {
          return [store = store_for(row, own)](unsigned place, auto element) {
            store(chunk_at(place), element);
          };
        });
      }
    };
  };

  using Weight = Wide;

  // The tile comes first, since that is the part that is lent.
  struct Room {
    union {
      ScoreTile keys;
      SumTile values;
    };
    [[no_unique_address]] typename Waiting::Room bytes;
  };
  static constexpr bool kLendsRoom = true;
  static_assert(sizeof(typename Products::Scores) * arch::kWaveSize <= sizeof(ScoreTile) ||
                S.slices == 1 || !arch::kCopiesDirectly);

  static FA_DEVICE float shrink(Float8Format) { return 1; }

  FA_DEVICE WideningMatrixWave(Room& room, Cache& cache, int first)
      : room_(room), format_(cache.format()), waiting_(room.bytes, cache, first) {}

  FA_DEVICE void score(typename Products::Scores& scores, const auto& queries) {
    waiting_.template open<false>();
    FA_UNROLL
    for (int part = 0; part < S.parts; ++part) {
      widen<false>(part, room_.keys);
      typename Part::Scores own;
      queries.score(own, room_.keys);
      Products::place(scores, part, own);
    }
  }

  FA_DEVICE void advance(int next) { waiting_.advance(next); }

  FA_DEVICE void accumulate(typename Products::Sums& output, auto weigh) {
    waiting_.template open<true>();
    typename Products::Weights weights;
    weigh(weights);
    FA_UNROLL
    for (int part = 0; part < S.parts; ++part) {
      widen<true>(part, room_.values);
      output.accumulate_packed(room_.values, [&](typename Part::Weights& own) {
        FA_UNROLL
        for (int row = 0; row < Part::kRows; ++row)
          __builtin_memcpy(own[row], &weights[row][part * Part::kScores / 2], sizeof own[row]);
      });
    }
  }

  static FA_DEVICE void finish(typename Products::Sums&) {}

 private:
  template <bool Values, class Tile>
  FA_DEVICE void widen(int part, Tile& tile) {
    arch::wave_barrier_past_copies();  // what the tile held has been read
    arch::with_format(format_, [&]<class Format>(Format format) FA_INLINE {
      Widener<Tile, Format> widener{tile, format};
      waiting_.template store<Values>(part, widener);
    });
    if (part == S.parts - 1) waiting_.template close<Values>();
    arch::wave_barrier_past_copies();  // the tile is complete
  }

  Room& room_;
  Float8Format format_;
  Waiting waiting_;
};

}  // namespace rocm_fa::decode
