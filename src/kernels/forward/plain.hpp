// The plain schedule of the forward pass: score a tile, update the softmax, accumulate. It takes
// every feature and every head dim. A tile in parts takes a loop, which is slower but less code.
#pragma once

#include "attention/softmax.hpp"
#include "attention/walk.hpp"
#include "tile/partition.hpp"

namespace rocm_fa::forward {

template <class Partition>
struct Plain {
  using Keys = typename Partition::template Tile<typename Partition::KeyValue, true, false>;
  using Values = typename Partition::template Tile<typename Partition::KeyValue, false, true>;
  static constexpr bool kSumsByTile =
      Partition::Products::kScores == Partition::kPartRows || Partition::Element::kBits == 32;
  using Softmax =
      attention::Softmax<typename Partition::Element, typename Partition::Products, kSumsByTile>;

  // Shared memory holds a tile of K and one of V. If they do not both fit, they take turns.
  static constexpr bool kTakeTurns =
      Partition::kShape.turns ||
      sizeof(Keys) + sizeof(Values) + sizeof(typename Partition::Exchange) >
          Partition::kShape.shared_bytes;
  static_assert(!kTakeTurns || Partition::kSlices > 1, "Taking turns needs the barrier of a team.");
  static_assert(Partition::kParts == 1 || Partition::kSlices == 1, "A team meets once a tile.");

  struct Tiles {
    union {
      Keys keys;
      [[no_unique_address]] OnlyIf<kTakeTurns, Values> values_in_turn;
    };
    [[no_unique_address]] OnlyIf<!kTakeTurns, Values> values_apart;

    FA_DEVICE Values& values() {
      if constexpr (kTakeTurns) {
        return values_in_turn;
      } else {
        return values_apart;
      }
    }
  };

  struct Shared {
    Tiles tiles[tile::kBuffers];
    [[no_unique_address]] typename Partition::Exchange exchange;
  };

  static constexpr bool kDrops = Partition::kFeatures.has(Feature::dropout);

  // A lean instance on a matrix unit has the registers to start reading its keys early.
  static constexpr bool kOpensEarly = FA_HAS_MATRIX_UNIT && !Partition::kShape.lanes &&
                                      tile::kBuffers == 1 && Partition::kLean &&
                                      Partition::kParts == 1;

  static FA_DEVICE void run(Shared& shared, const attention::Walk auto& walk, auto& keys,
                            auto& values, const auto& queries, Softmax& softmax,
                            typename Partition::Sums& output, const auto& terms) {
    const auto pairs = [&](Tiles& tiles, auto visit) {
      visit(keys, tiles.keys);
      if constexpr (!kTakeTurns) visit(values, tiles.values());
    };
    const auto use_part = [&](Tiles& tiles, const auto tile, int part,
                              const auto&... opening) FA_INLINE {
      const int skip = part * Partition::kPartRows;

      // Score, while a bias or a mask is on its way.
      auto loaded = terms.load(tile, skip);
      typename Partition::Scores scores;
      queries.score(scores, tiles.keys.for_scores(part), opening...);
      shared.exchange.offer(scores);
      shared.exchange.meet();  // every wave has also finished reading the keys
      shared.exchange.total(scores);
      if constexpr (kTakeTurns) {
        values.deliver(tiles.values(), tile.first, tile.next().first);
        arch::barrier();  // the values are complete
      }

      // Apply the terms, update the softmax, and accumulate.
      softmax.admit(scores, output, terms.apply(scores, loaded, tile, skip));
      if constexpr (Partition::Products::kPacksWeights) {
        // Tallying first saves registers. But an assembler that would weigh beside the product
        // cannot do so across the tally's branch.
        constexpr bool kTalliesLast = FA_RESCHEDULES && !kDrops;
        typename Partition::Products::Weights packed;
        output.accumulate_packed(tiles.values().for_sums(part), [&](auto& weights) {
          softmax.weigh(scores, packed);
          if constexpr (!kTalliesLast) softmax.tally(packed);
          terms.for_dropout(tile.first + skip, [&](int row, int i, bool is_kept) {
            Word& pair = packed[row][i / 2];
            // Compiler: without `opaque`, LLVM selects a mask, and holds both in registers.
            const Word without = arch::opaque(pair & (i % 2 == 0 ? 0xffff0000 : 0x0000ffff));
            pair = is_kept ? pair : without;
          });
          __builtin_memcpy(weights, packed, sizeof packed);
        });
        if constexpr (kTalliesLast) softmax.tally(packed);
      } else if constexpr (kDrops) {
        tile::for_each_score<typename Partition::Products>(
            [&](int row, int i) { scores[row][i] = softmax.weigh(row, scores[row][i]); });
        terms.for_dropout(tile.first + skip, [&](int row, int i, bool is_kept) {
          if (!is_kept) scores[row][i] = 0;
        });
        output.accumulate(tiles.values().for_sums(part),
                          [&](int row, int i) { return scores[row][i]; });
      } else {
        output.accumulate(tiles.values().for_sums(part),
                          [&](int row, int i) { return softmax.weigh(row, scores[row][i]); });
      }
      softmax.close_tile();
    };
    const auto use = [&](Tiles& tiles, const auto tile, const auto&... opening) FA_INLINE {
      if (tile.is_hidden()) return;
      if constexpr (Partition::kParts == 1) {
        use_part(tiles, tile, 0, opening...);
      } else {
        // Compiler: unless it is opaque, LLVM steps each address that depends on it, and spills.
        FA_ROLLED
        for (int part = 0; part < Partition::kParts; ++part)
          use_part(tiles, tile, unsigned(arch::opaque_uniform(part)) % Partition::kParts);
      }
    };
    if constexpr (kOpensEarly) {
      const auto open = [](Tiles& tiles) {
        return Partition::Products::open_scores(tiles.keys.for_scores());
      };
      tile::stream(shared.tiles, walk, pairs, use, open);
    } else {
      tile::stream(shared.tiles, walk, pairs, use);
    }
  }
};

}  // namespace rocm_fa::forward
