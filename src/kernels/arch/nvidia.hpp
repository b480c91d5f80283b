// The whole of this layer for NVIDIA's sm_90. It is never shipped: it lets the tests run the same
// kernels on a real GPU. It keeps to what AMD's GPUs have too, so its products are `mma.sync`.
// The AMD files beside this one say what each function is for.
#pragma once

#include "arch/packing.hpp"

// An SM has four SIMDs, and is asked for whole workgroups. Zero of them leaves the assembler free.
#define FA_KERNEL(threads, waves) \
  extern "C" __attribute__((      \
      global, launch_bounds(threads, waves > 1 ? waves * 4 * 32 / threads : 0))) void
#define FA_ARGUMENT __attribute__((grid_constant))

namespace rocm_fa::arch {

// Execution.

inline constexpr int kWaveSize = 32;
inline constexpr unsigned kAllLanes = ~0u;

template <class Arguments>
FA_DEVICE const Arguments& arguments(const Arguments& parameter) {
  return parameter;
}
template <class Part>
FA_DEVICE const Part& reread(const Part& part) {
  return part;
}

FA_DEVICE unsigned thread() { return __nvvm_read_ptx_sreg_tid_x(); }
FA_DEVICE unsigned lane() { return thread() % kWaveSize; }
FA_DEVICE int wave() { return thread() / kWaveSize; }
FA_DEVICE int workgroup_x() { return __nvvm_read_ptx_sreg_ctaid_x(); }
FA_DEVICE int workgroup_y() { return __nvvm_read_ptx_sreg_ctaid_y(); }
FA_DEVICE int workgroup_z() { return __nvvm_read_ptx_sreg_ctaid_z(); }

inline constexpr bool kBarrierWaitsForLoads = true;
FA_DEVICE void finish_shared_accesses() { asm volatile("cp.async.wait_all;" ::: "memory"); }
FA_DEVICE void barrier() {
  finish_shared_accesses();
  __syncthreads();
}
FA_DEVICE void wave_barrier_past_copies() { __nvvm_bar_warp_sync(kAllLanes); }
FA_DEVICE void wave_barrier() {
  finish_shared_accesses();
  wave_barrier_past_copies();
}

inline constexpr bool kResultsLieApart = false;
inline constexpr int kAdjacentResults = 2;

// These two constrain LLVM alone: NVIDIA's assembler schedules the PTX afresh.
#define FA_RESCHEDULES 1
FA_DEVICE void keep_order() { asm volatile("" ::: "memory"); }
template <class T>
FA_DEVICE T opaque(T value) {
  Word word = bits_as<Word>(value);
  asm volatile("" : "+r"(word));
  return bits_as<T>(word);
}

// The assembler moves no read of shared memory across this, and makes a NOP of it.
FA_DEVICE void hold_back_reads() { __nvvm_bar_warp_sync(kAllLanes); }

FA_DEVICE int opaque_uniform(int value) { return opaque(value); }
FA_DEVICE auto set_aside(auto value) { return value; }

FA_DEVICE float exp2(float x) { return __nvvm_ex2_approx_ftz_f(x); }
FA_DEVICE float log2(float x) { return __nvvm_lg2_approx_ftz_f(x); }
FA_DEVICE float saturate(float x) { return __nvvm_saturate_f(x); }
FA_DEVICE float reciprocal(float x) { return __nvvm_rcp_approx_ftz_f(x); }

// Lanes.

inline constexpr int kQuad = 4;
inline constexpr int kRing = 16;

FA_DEVICE int uniform(int value) { return value; }
FA_DEVICE bool any_lane(bool condition) { return __nvvm_vote_any_sync(kAllLanes, condition); }
template <class T>
FA_DEVICE T from_quad(T value, int flip) {
  if (flip == 0) return value;
  return bits_as<T>(__nvvm_shfl_sync_bfly_i32(kAllLanes, bits_as<int>(value), flip, kWaveSize - 1));
}
template <class T>
FA_DEVICE T from_ring(T value, int distance) {
  if (distance % kRing == 0) return value;
  constexpr int kWithinRing = (kWaveSize - kRing) << 8 | (kWaveSize - 1);
  const int source = (lane() + distance) % kRing;
  return bits_as<T>(__nvvm_shfl_sync_idx_i32(kAllLanes, bits_as<int>(value), source, kWithinRing));
}

// Elements.

FA_DEVICE Word low_halves(Word first, Word second) { return __nvvm_prmt(first, second, 0x5410); }
FA_DEVICE Word high_halves(Word first, Word second) { return __nvvm_prmt(first, second, 0x7632); }
FA_DEVICE float by_bit(Word word, int bit, float set, float clear) {
  return word >> bit & 1 ? set : clear;
}

inline constexpr bool kFlushesF16 = false;

struct f16 : Packing<16> {
  static constexpr bool kNarrowRange = true;

  static FA_DEVICE Word pack(float first, float second) {
    return bits_as<Word>(__nvvm_ff2f16x2_rn(second, first));
  }
  static FA_DEVICE Word pack_finite(float first, float second) { return pack(first, second); }
  static FA_DEVICE float for_packing(float value) { return value; }
  static FA_DEVICE float widen(Word pair, int index) {
    return bits_as<Vector<_Float16, 2>>(pair)[index];
  }
};

inline constexpr bool kHalvesBf16Rate = false;

struct bf16 : Packing<16> {
  static constexpr bool kNarrowRange = false;

  static FA_DEVICE Word pack(float first, float second) {
    return bits_as<Word>(__nvvm_ff2bf16x2_rn(second, first));
  }
  static FA_DEVICE Word pack_finite(float first, float second) { return pack(first, second); }
  static FA_DEVICE float for_packing(float value) { return value; }
  static FA_DEVICE float widen(Word pair, int index) {
    return bits_as<float>(index == 0 ? pair << 16 : pair & 0xffff0000);
  }
};

// Memory. There are no range-checked loads, so the check is a predicate.

inline constexpr bool kLoadsUnaligned = false;

class BufferDescriptor {
 public:
  FA_DEVICE BufferDescriptor(char* begin, int bytes) : begin_(begin), bytes_(bytes) {}

  FA_DEVICE Chunk load(unsigned offset) const {
    Word x = 0, y = 0, z = 0, w = 0;
    asm volatile(
        "{ .reg .pred inside; setp.lt.u32 inside, %5, %6;"
        "  @inside ld.global.v4.b32 {%0, %1, %2, %3}, [%4]; }"
        : "+r"(x), "+r"(y), "+r"(z), "+r"(w)
        : "l"(begin_ + offset), "r"(offset), "r"(bytes_));
    return {x, y, z, w};
  }
  FA_DEVICE HalfChunk load_half(unsigned offset) const {
    Word x = 0, y = 0;
    asm volatile(
        "{ .reg .pred inside; setp.lt.u32 inside, %3, %4;"
        "  @inside ld.global.v2.b32 {%0, %1}, [%2]; }"
        : "+r"(x), "+r"(y)
        : "l"(begin_ + offset), "r"(offset), "r"(bytes_));
    return {x, y};
  }

 private:
  char* begin_;
  int bytes_;
};

template <class T>
FA_DEVICE T load_uniform(const T* address) {
  return *address;
}
FA_DEVICE int load_uniform(const int* address) { return __nvvm_ldg_i(address); }

inline constexpr bool kCopiesDirectly = true;

FA_DEVICE unsigned address_of(const auto& shared) {
  return (unsigned long long)(const __attribute__((address_space(3))) void*)&shared;
}

// Starts a copy, which is complete after the next barrier. An unwanted one gives zeros.
FA_DEVICE void copy(Chunk& shared, const void* global, bool wanted) {
  asm volatile(
      "{ .reg .pred ignored; setp.eq.u32 ignored, %2, 0;"
      "  cp.async.cg.shared.global.L2::128B [%0], [%1], 16, ignored; }" ::"r"(address_of(shared)),
      "l"(global), "r"(Word{wanted})
      : "memory");
}
FA_DEVICE void copy(float& shared, const void* global, bool wanted) {
  asm volatile(
      "{ .reg .pred ignored; setp.eq.u32 ignored, %2, 0;"
      "  cp.async.ca.shared.global [%0], [%1], 4, ignored; }" ::"r"(address_of(shared)),
      "l"(global), "r"(Word{wanted})
      : "memory");
}

// Products on ordinary lanes.

inline constexpr int kWideReadAhead = 4;

template <class Element>
struct DotUnit {
  static constexpr int kWordElements = 1;

  static FA_DEVICE float multiply(Word a, Word b, float sum) {
    return fma(bits_as<float>(a), bits_as<float>(b), sum);
  }
};

// The matrix unit, as 8 x 16 x 32 products. Our left operand is the instruction's B, and our two
// right operands are the upper and lower halves of its A.
struct MatrixUnit {
  static constexpr int kLines = 8;
  static constexpr int kOperandBits = 16;
  static constexpr int kOperandChunks = 1;
  static constexpr int kRightOperands = 2;
  static constexpr int kReadAhead = 4;
  using Result = Vector<float, 4>;
  struct Operand {
    Chunk chunks[kOperandChunks];
  };

  static FA_DEVICE unsigned line() { return lane() / kQuad; }
  static FA_DEVICE unsigned group() { return lane() % kQuad; }

  // One product gives a group two rows, so a run of eight takes four products.
  static FA_DEVICE constexpr unsigned line_for(unsigned row) {
    return row % 8 / 2 * kLines + row / 8 * 2 + row % 2;
  }

  static FA_DEVICE Operand as_operand(Chunk rows) { return {{rows}}; }

  template <class Combine>
  static FA_DEVICE float across_groups(float value, Combine combine) {
    value = combine(value, from_quad(value, 1));
    return combine(value, from_quad(value, 2));
  }

  static FA_DEVICE Result zero() { return 0; }
  static FA_DEVICE void keep_in_place(Result&) {}

  // Lane n names a chunk of the row that `line_for` put at n. Those columns become the lines.
  static FA_DEVICE Operand read_transposed(const Chunk& shared) {
    Word x, y, z, w;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                 : "r"(address_of(shared))
                 : "memory");
    return {{{x, y, z, w}}};
  }

  // Without `line_for`, a group has two rows of each of four results. This gives it all of one.
  static FA_DEVICE void gather_block(float (&rows)[kRunLength]) {
    FA_UNROLL
    for (int flip = 1; flip < kQuad; flip *= 2) {
      const bool upper = group() & flip;
      FA_UNROLL
      for (int i = 0; i < kRunLength; ++i) {
        if (i & 2 * flip) continue;
        const float low = rows[i], high = rows[i + 2 * flip];
        const float other = from_quad(upper ? low : high, flip);
        rows[i] = upper ? other : low;
        rows[i + 2 * flip] = upper ? high : other;
      }
    }
  }

  static FA_DEVICE constexpr int instructions(auto) { return 2; }

  template <class Element>
  static FA_DEVICE Result multiply(Element, int part, const Operand& a, const Operand* b,
                                   Result sum) {
    const Chunk left = a.chunks[0], upper = b[0].chunks[0], lower = b[1].chunks[0];
    const int i = 2 * part;
    float x = sum[0], y = sum[1], z = sum[2], w = sum[3];
#define FA_MMA(types)                                                                              \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." types                                      \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"              \
               : "+f"(x), "+f"(y), "+f"(z), "+f"(w)                                                \
               : "r"(upper[i]), "r"(lower[i]), "r"(upper[i + 1]), "r"(lower[i + 1]), "r"(left[i]), \
                 "r"(left[i + 1]))
    if constexpr (__is_same(Element, f16)) {
      FA_MMA("f16.f16");
    } else {
      static_assert(__is_same(Element, bf16), "This type has no product instruction here.");
      FA_MMA("bf16.bf16");
    }
#undef FA_MMA
    return {x, y, z, w};
  }
};

// A product with a constant, in the operands that the weights already form for the second product.
// It also adds across the lanes of a line, so each of them gets an equal share of their total.
template <class Element, int Rows, int Count>
FA_DEVICE void add_totals(float (&sums)[Rows], const Word (&rows)[Rows][Count]) {
  static_assert(Rows % 2 == 0 && Count % kChunkWords == 0);
  const Word share = Element::pack(1.0f / kQuad, 1.0f / kQuad);
  const MatrixUnit::Operand shares{{{share, share, share, share}}};
  FA_UNROLL
  for (int row = 0; row < Rows; row += 2) {
    MatrixUnit::Result totals = MatrixUnit::zero();
    FA_UNROLL
    for (int i = 0; i < Count; i += kChunkWords) {
      const Word *const upper = &rows[row][i], *const lower = &rows[row + 1][i];
      const MatrixUnit::Operand both[2] = {{{{upper[0], upper[1], upper[2], upper[3]}}},
                                           {{{lower[0], lower[1], lower[2], lower[3]}}}};
      totals = MatrixUnit::multiply(Element{}, 0, shares, both, totals);
      totals = MatrixUnit::multiply(Element{}, 1, shares, both, totals);
    }
    sums[row] += totals[0];
    sums[row + 1] += totals[2];
  }
}

}  // namespace rocm_fa::arch
