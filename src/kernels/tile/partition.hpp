// How a workgroup divides its work. Each wave takes a block of the resident rows. Where a whole
// row would not fit its registers, a team of waves takes the block, and each a slice of the head
// dim. They add up their partial scores through shared memory, and otherwise work alone.
#pragma once

#include "tile/feed.hpp"
#include "tile/products.hpp"
#include "tile/rows.hpp"
#include "tile/shape.hpp"

namespace rocm_fa::tile {

// The first product sums over `ScoreDim` columns, and the second one makes `SumDim`. The defaults
// are those of the forward pass.
template <class Elements, Shape S, int GroupRows, int TileRows, int ScoreDim = S.head_dim,
          int SumDim = S.value_dim>
struct Partition {
  // The same division, with both products as wide as Q and K, or as wide as V and the output. All
  // three have the same `Scores`.
  using KeyWide = Partition<Elements, S, GroupRows, TileRows, S.head_dim, S.head_dim>;
  using ValueWide = Partition<Elements, S, GroupRows, TileRows, S.value_dim, S.value_dim>;

  using Query = typename Elements::Query;
  using KeyValue = typename Elements::KeyValue;
  using Output = typename Elements::Output;
  // What both products multiply. 8-bit keys and values are widened to it as they are staged.
  using Element = Query;
  static constexpr bool kWidens = __is_same(KeyValue, arch::f8);
  static constexpr Shape kShape = S;
  static constexpr Features kFeatures = S.features;
  // With few hooks there are registers to spare, and a shortcut is worth its code.
  static constexpr bool kLean = !kFeatures.has_all(Features::score_terms());
  static constexpr int kGroupRows = GroupRows;
  static constexpr int kTileRows = TileRows;
  static constexpr int kWaves = S.threads / arch::kWaveSize;
  static constexpr int kSlices = S.slices;
  static constexpr int kParts = S.parts;
  static constexpr int kPartRows = TileRows / kParts;
  static constexpr int kWaveRows = GroupRows * kSlices / kWaves;
  template <int Dim>
  static constexpr int kChunksInSlice = Dim / kSlices / Element::kPerChunk;
  static constexpr int kSliceRuns = SumDim / kSlices / kRunLength;
  static_assert(kWaves % kSlices == 0 && kWaveRows * kWaves == GroupRows * kSlices);

  using Products = Either<S.lanes,
                          DotProducts<Element, ScoreDim / kSlices, kWaveRows, kPartRows, S.compact,
                                      S.wide, SumDim / kSlices>,
                          tile::Products<Element, ScoreDim / kSlices, kWaveRows, kPartRows,
                                         S.compact, S.wide, SumDim / kSlices>>;
  using Scores = typename Products::Scores;
  using Sums = typename Products::Sums;

  static FA_DEVICE int slice() { return unsigned(arch::wave()) % kSlices; }
  static FA_DEVICE int first_wave_row() { return unsigned(arch::wave()) / kSlices * kWaveRows; }

  // True in just one of the lanes that own a row: the one that stores its per-row results.
  static FA_DEVICE bool speaks_for_row() { return slice() == 0 && Products::first_column() == 0; }

  // A tile in shared memory, in the form for the first product, for the second, or both.
  template <class Stored, bool ForScores, bool ForSums>
  class Tile {
    static_assert(__is_same(Stored, Partition::Element) || __is_same(Stored, arch::f8),
                  "Nothing converts such a tile as it is staged.");
    using ScoreTile = typename Products::ScoreTile;
    using SumTile = typename Products::SumTile;
    using First = Either<ForSums, SumTile, ScoreTile>;
    static constexpr bool kTwice = ForScores && ForSums && !Products::kOneForm;
    static_assert(!ForScores || !ForSums || ScoreDim == SumDim);
    static constexpr int kSliceChunks = kChunksInSlice < ForSums ? SumDim : ScoreDim > ;
    // A padded tile that threads cross four at a time, since eight would not divide its rows.
    static constexpr bool kInFours = FA_HAS_MATRIX_UNIT && First::kVerbatim && kSliceChunks == 12;
    First first_[kParts][kSlices];
    [[no_unique_address]] OnlyIf<kTwice, ScoreTile[kParts][kSlices]> second_;

   public:
    using Element = Stored;  // in global memory
    static constexpr bool kWidens = __is_same(Stored, arch::f8);
    static constexpr int kColumns = ForSums ? SumDim : ScoreDim;
    static constexpr int kPatchRows = First::kPatchRows;
    static constexpr int kAcross = First::kAcross;
    static constexpr int kApart = kTwice || kInFours ? ScoreTile::rows_apart() / kPatchRows : 1;
    static constexpr bool kVerbatim = First::kVerbatim;

    FA_DEVICE const SumTile& for_sums(int part = 0) const { return first_[part][slice()]; }
    FA_DEVICE const ScoreTile& for_scores(int part = 0) const {
      if constexpr (kTwice) {
        return second_[part][slice()];
      } else {
        return first_[part][slice()];
      }
    }

    FA_DEVICE Chunk& at(unsigned row, unsigned chunk) {
      return first_[row / kPartRows][chunk / kSliceChunks].at(row % kPartRows,
                                                              chunk % kSliceChunks);
    }

    template <class... Chunks>
    FA_DEVICE void store(unsigned patch, unsigned chunk, Chunks... rows) {
      constexpr int kPartPatches = kPartRows / kPatchRows;
      const unsigned part = kParts == 1 ? 0 : patch / kPartPatches;
      const unsigned slice = kSlices == 1 ? 0 : chunk / kSliceChunks;
      patch -= part * kPartPatches;
      chunk -= slice * kSliceChunks;
      first_[part][slice].store(patch, chunk, rows...);
      if constexpr (kTwice) {
        unsigned row = patch * kPatchRows;
        (second_[part][slice].store(row++, chunk, rows), ...);
      }
    }
  };

  template <class AnyTile, int Columns = AnyTile::kColumns>
  using Staging = tile::Staging<AnyTile, TileRows, Columns, S.threads>;

  // A feed, which has started to load the walk's first tile.
  template <class AnyTile, class AnyStaging = Staging<AnyTile>, class Source>
  static FA_DEVICE auto feed(Source source, const auto& walk) {
    return Feed<AnyStaging, Source>(source, walk[walk.begin()].first);
  }

  // Where teams add up their scores. It lives in shared memory, and can be used once between two
  // barriers.
  class Exchange {
    static constexpr int kWidth = min(Products::kScores, arch::kAdjacentResults);
    static constexpr int kRuns = Products::kScores / kWidth;
    using Run = Vector<float, kWidth>;
    using Part = Run[Products::kRows][kRuns][arch::kWaveSize];
    [[no_unique_address]] OnlyIf<(kSlices > 1), Part[kWaves]> parts_;

    // Sets each score to combine(score, the same score of `part`).
    static FA_DEVICE void take(Scores& scores, const Part& part, auto combine) {
      Run run;
      for_each_score<Products>([&](int row, int i) {
        if (i % kWidth == 0) run = part[row][i / kWidth][arch::lane()];
        scores[row][i] = arch::opaque(combine(scores[row][i], run[i % kWidth]));
      });
      arch::keep_order();
    }

   public:
    FA_DEVICE void offer(const Scores& scores) {
      if constexpr (kSlices > 1) {
        Run run;
        for_each_score<Products>([&](int row, int i) {
          run[i % kWidth] = scores[row][i];
          if (i % kWidth == kWidth - 1) parts_[arch::wave()][row][i / kWidth][arch::lane()] = run;
        });
      }
    }

    // Every wave of the workgroup must come here, between its offers and its totals.
    static FA_DEVICE void meet() {
      if constexpr (kSlices > 1) arch::barrier();
    }

    // All of a team add in the same order, so they agree on every bit. Two do in either order.
    FA_DEVICE void total(Scores& scores) const {
      if constexpr (kSlices == 2) {
        take(scores, parts_[arch::wave() ^ 1], Sum{});
      } else if constexpr (kSlices > 2) {
        const Part* const team = &parts_[arch::wave() - slice()];
        take(scores, team[0], [](float, float first) { return first; });
        FA_UNROLL
        for (int member = 1; member < kSlices; ++member) take(scores, team[member], Sum{});
      }
    }
  };

  // Shared memory for the resident rows of all waves, if they are to be parked there.
  template <bool Wanted>
  struct Parking {};
  template <bool Wanted>
    requires Wanted
  struct Parking<Wanted> {
    typename Products::Parking waves[kWaves];
  };

  // Keeps this wave's slice of the rows whose chunks are chunk_at(row, chunk).
  template <bool Parked>
  static FA_DEVICE auto keep(Parking<Parked>& parking, auto chunk_at) {
    const auto own = [&](int row, unsigned chunk) FA_INLINE {
      return chunk_at(row, slice() * kChunksInSlice<ScoreDim> + chunk);
    };
    if constexpr (Parked) {
      return typename Products::Parked(own, parking.waves[arch::wave()]);
    } else if constexpr (S.compact && S.whole > 0) {
      return typename Products::template PartlyCompact<S.whole>(own);
    } else {
      return typename Products::Resident(own);
    }
  }

  // Loads this wave's slice of the rows at address(row), times `sign`.
  template <class Stored, bool Parked, class Address>
  static FA_DEVICE auto load(Parking<Parked>& parking, Address address, int dim, Sign sign = {}) {
    static_assert(__is_same(Stored, Element), "Nothing converts rows as they are loaded.");
    const auto read = [&](auto chunk_at) FA_INLINE {
      return keep(parking, [&](int row, unsigned chunk) { return chunk_at(address(row), chunk); });
    };
    // Compiler: past this branch, an assembler that reschedules loads one tensor at a time.
    if (kLean && !FA_RESCHEDULES && dim == ScoreDim && sign.is_positive()) [[likely]] {
      return read([](const char* row, unsigned chunk) {
        return reinterpret_cast<const Chunk*>(row)[chunk];
      });
    }
    return read([&](const char* row, int chunk) {
      return sign.times<Stored>(load_chunk<Stored>(row, chunk, dim));
    });
  }

  // Stores this wave's slice of its first `count` rows at address(row), as `Stored` or as fp32.
  template <class Stored, bool AsFloats = Stored::kBits == 32, class Address>
  static FA_DEVICE void store(const Sums& sums, Address address, int count, int dim) {
    for_each_stored(sums, count, dim, [&](int row, auto) {
      return [chunks = reinterpret_cast<Chunk*>(address(row))](int run, auto element) {
        store_run<Stored, AsFloats>(chunks, run, element);
      };
    });
  }

  // Stores them as `Stored`. If `has_remainder`, it also stores at remainder_address(row) what that
  // lacks of the sums times their row's factor. In fp32 that is nothing.
  template <class Stored, class Address, class RemainderAddress>
  static FA_DEVICE void store_with_remainder(const Sums& sums,
                                             const float (&factors)[Products::kRows],
                                             Address address, bool has_remainder,
                                             RemainderAddress remainder_address, int count,
                                             int dim) {
    for_each_stored(sums, count, dim, [&](int row, auto own) {
      const float factor = own(factors);
      Chunk* const chunks = reinterpret_cast<Chunk*>(address(row));
      Chunk* const remainders = reinterpret_cast<Chunk*>(remainder_address(row));
      return [=](int run, auto element) {
        const Chunk rounded = store_run<Stored>(chunks, run, element);
        if (!has_remainder) [[likely]]
          return;
        remainders[run] = remainder_of<Stored>(rounded, factor, element);
      };
    });
  }

 private:
  // As `Sums::for_each_run`, but only for runs that exist, which it numbers along the whole row.
  static FA_DEVICE void for_each_stored(const Sums& sums, int count, int dim, auto store_for) {
    dim = arch::opaque(dim);
    sums.for_each_run([&](int row, auto own) {
      const int wanted = row < count ? unsigned(dim) / kRunLength : 0;
      return [wanted, store = store_for(row, own)](int run, auto element) {
        run += slice() * kSliceRuns;
        if (run < wanted) store(run, element);
      };
    });
  }
};

}  // namespace rocm_fa::tile
