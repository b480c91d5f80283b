// The matrix unit of RDNA3, as 16 x 16 x 16 products. arch.hpp describes the interface.
#pragma once

#include "arch/two_halves.hpp"

namespace rocm_fa::arch {

// Both halves of the wave hold the whole of a line.
struct MatrixUnit : TwoHalves<2> {
  static constexpr int kReadAhead = 2;

  // The lower half of the wave gets the even result rows, and the upper half the odd ones.
  static FA_DEVICE constexpr unsigned line_for(unsigned row) { return row % 8 * 2 + row / 8; }

  static FA_DEVICE Operand as_operand(Chunk rows) {
    const bool upper = group() == 1;
    Operand whole;
    FA_UNROLL
    for (int i = 0; i < kChunkWords; ++i) {
      const Word own = rows[i];
      const Word other = from_other_half(own);
      whole.chunks[0][i] = upper ? other : own;
      whole.chunks[1][i] = upper ? own : other;
    }
    return whole;
  }

  static FA_DEVICE constexpr int instructions(auto) { return 1; }

  static FA_DEVICE Result multiply(f16, int, const Operand& a, const Operand* b, Result sum) {
    using Line = Vector<_Float16, 16>;
    return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(bits_as<Line>(a), bits_as<Line>(*b), sum);
  }

  static FA_DEVICE Result multiply(bf16, int, const Operand& a, const Operand* b, Result sum) {
    using Line = Vector<short, 16>;
    return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(bits_as<Line>(a), bits_as<Line>(*b), sum);
  }
};

}  // namespace rocm_fa::arch
