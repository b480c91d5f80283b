// The matrix unit of RDNA4, as 16 x 16 x 16 products. arch.hpp describes the interface.
#pragma once

#include "arch/two_halves.hpp"

namespace rocm_fa::arch {

struct MatrixUnit : TwoHalves<1> {
  static constexpr int kReadAhead = 4;

  static FA_DEVICE constexpr unsigned line_for(unsigned row) { return row; }

  static FA_DEVICE Operand as_operand(Chunk rows) { return {{rows}}; }

  static FA_DEVICE constexpr int instructions(auto) { return 1; }

  static FA_DEVICE Result multiply(f16, int, const Operand& a, const Operand* b, Result sum) {
    using Half = Vector<_Float16, 8>;
    return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(bits_as<Half>(a), bits_as<Half>(*b),
                                                            sum);
  }

  static FA_DEVICE Result multiply(bf16, int, const Operand& a, const Operand* b, Result sum) {
    using Half = Vector<short, 8>;
    return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(bits_as<Half>(a), bits_as<Half>(*b),
                                                             sum);
  }
};

}  // namespace rocm_fa::arch
