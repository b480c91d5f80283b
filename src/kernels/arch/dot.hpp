// The product instruction of GPUs with no matrix unit: sum + a . b, on one word of each.
#pragma once

#include "arch/elements.hpp"
#include "arch/execution.hpp"

namespace rocm_fa::arch {

// How many reads from shared memory wide slices keep in flight. GCN has half the registers.
inline constexpr int kWideReadAhead = kWaveSize == 32 ? 4 : 2;

// In general a word holds one element, widened to fp32. That is exact for both types.
template <class Element>
struct DotUnit {
  static constexpr int kWordElements = 1;

  static FA_DEVICE float multiply(Word a, Word b, float sum) {
    return __builtin_fmaf(bits_as<float>(a), bits_as<float>(b), sum);
  }
};

#if __has_builtin(__builtin_amdgcn_fdot2)
// Most of these GPUs multiply a pair of fp16 at the same rate.
template <>
struct DotUnit<f16> {
  static constexpr int kWordElements = 2;

  static FA_DEVICE float multiply(Word a, Word b, float sum) {
    using Pair = Vector<_Float16, 2>;
    return __builtin_amdgcn_fdot2(bits_as<Pair>(a), bits_as<Pair>(b), sum, false);
  }
};
#endif

}  // namespace rocm_fa::arch
