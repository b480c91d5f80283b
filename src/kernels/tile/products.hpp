// Attention's two products, between the rows that a wave keeps in registers and a tile of rows
// that passes through shared memory. In the forward pass those are queries and keys.
//
// `Products` hides how lanes share the work. Scores have a row for each resident row and a column
// for each row of the tile. A lane owns kRows of those rows, and kScores scores in each.
//
//   row_of(row)                       one of the lane's rows, within the wave
//   first_column() + column_step(i)   the column of score i; runs of kAdjacentScores are adjacent
//   across_row(x, combine)            combines x over the lanes that own the same row
//   kPacksWeights                     whether weights are rounded to the element type
//
//   ScoreTile, SumTile          a tile as each product wants it; `Staging` fills them
//   kOneForm                    whether a SumTile also serves as a ScoreTile
//
//   Resident(load)              lives in registers; load(row, chunk) supplies it
//     score(scores, tile)         S = Q K^T
//     for_each_chunk(visit)       lets visit(chunk) change the operands, in no order
//
//   Sums                        lives in registers, and starts at zero
//     accumulate(tile, weight)    O += P V; asks once for each weight(row, i)
//     accumulate_packed(tile, fill)   the same, if kPacksWeights; fill(weights) packs all `Weights`
//     scale(row, factor)
//     peak(row)                   the largest magnitude in a row; NaN only if all of it is
//     for_each_run(store_for)     calls store_for(row, own)(run, sum); sum(i) is a float for i <
//                                 kRunLength, and own(x) is the row's element of its owner's
//                                 x[kRows]
//
// A matrix unit also offers:
//
//   Parked(load, parking)       like Resident, but it lives in shared memory
//   PartlyCompact<n>(load)      like a compact Resident, but n of its operands stay whole
//   open_scores, open_sums      start to read a tile, ahead of its product
//
// Given such an opening, `score` and `accumulate` call beside(gap) after each instruction, and
// `accumulate` takes its Weights ready packed.
#pragma once

#include "arch/arch.hpp"
#include "tile/dot_products.hpp"

#if FA_HAS_MATRIX_UNIT
#include "tile/matrix_products.hpp"
#endif

namespace rocm_fa::tile {

// The first product sums over `Dim` columns, and the second one makes `SumDim`.
template <class Element, int Dim, int WaveRows, int TileRows, bool Compact, bool Wide,
          int SumDim = Dim>
#if FA_HAS_MATRIX_UNIT
using Products = matrix::Products<Element, Dim, WaveRows, TileRows, Compact, Wide, SumDim>;
#else
using Products = DotProducts<Element, Dim, WaveRows, TileRows, Compact, Wide, SumDim>;
#endif

// Calls visit(row, i) for each of a lane's scores.
template <class Products, class Visit>
FA_DEVICE void for_each_score(Visit visit) {
  repeat<Products::kRows>([&](int row) FA_INLINE {
    FA_UNROLL
    for (int i = 0; i < Products::kScores; ++i) visit(row, i);
  });
}

}  // namespace rocm_fa::tile
