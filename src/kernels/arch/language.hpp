// The few language extensions that the kernels use, in place of HIP's headers.
#pragma once

#define FA_DEVICE __attribute__((device, always_inline)) inline
#define FA_INLINE __attribute__((always_inline))  // for a large lambda
#define FA_SHARED __attribute__((shared))
#define FA_UNROLL _Pragma("unroll")
#define FA_UNROLL_BY_4 _Pragma("unroll 4")
#define FA_ROLLED _Pragma("nounroll")

namespace rocm_fa {

template <class T, int N>
using Vector = T __attribute__((ext_vector_type(N)));

// One register, and the 16 bytes that the widest load moves.
using Word = unsigned;
using Chunk = Vector<Word, 4>;
using HalfChunk = Vector<Word, 2>;  // the 8-bit elements that widen to a chunk
inline constexpr int kChunkWords = 4;
inline constexpr int kChunkBytes = 16;

// A lane's results come in runs of this many adjacent ones, whatever the element type.
inline constexpr int kRunLength = 8;

inline constexpr float kInfinity = __builtin_inff();
inline constexpr float kLog2E = 1.44269504088896341f;

template <class To, class From>
FA_DEVICE To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}

FA_DEVICE constexpr int min(int a, int b) { return a < b ? a : b; }
FA_DEVICE constexpr int max(int a, int b) { return a > b ? a : b; }
FA_DEVICE constexpr int clamp(int value, int low, int high) { return min(max(value, low), high); }
FA_DEVICE float abs(float value) { return __builtin_fabsf(value); }
FA_DEVICE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
FA_DEVICE float max(float a, float b) { return __builtin_fmaxf(a, b); }

FA_DEVICE float power_of_two(int exponent) { return bits_as<float>((exponent + 127) << 23); }

// Calls visit(0) to visit(Count - 1). Where a short loop's body branches on its index, this
// compiles sooner than FA_UNROLL, which leaves the dead arms to be copied by every loop around it.
template <int Count>
FA_DEVICE void repeat(auto visit) {
  if constexpr (Count > 1) repeat<Count - 1>(visit);
  if constexpr (Count > 0) visit(Count - 1);
}

struct Sum {
  FA_DEVICE float operator()(float a, float b) const { return a + b; }
};
struct Maximum {
  FA_DEVICE float operator()(float a, float b) const { return max(a, b); }
};

template <bool First, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool First, class A, class B>
using Either = typename Choice<First, A, B>::Type;

// A member that only some instances have: `[[no_unique_address]] OnlyIf<kWanted, T> member`.
template <class T>
struct Absent {};
template <bool Wanted, class T>
using OnlyIf = Either<Wanted, T, Absent<T>>;

}  // namespace rocm_fa
