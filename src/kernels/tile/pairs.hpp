// Regrouping two rows of a tile by column, which the second product needs of V.
#pragma once

#include "arch/arch.hpp"

namespace rocm_fa::tile {

// The two elements in one column of two chunks, as a pair.
FA_DEVICE Word column_pair(Chunk first, Chunk second, int column) {
  const int word = column / 2;
  const Word low = arch::low_halves(first[word], second[word]);
  const Word high = arch::high_halves(first[word], second[word]);
  return column % 2 == 0 ? low : high;
}

}  // namespace rocm_fa::tile
