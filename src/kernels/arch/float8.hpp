// 8-bit floats. They travel four to a word, the first in the low byte.
//
// Every value of every format is an fp16 and a bf16, so widening is exact. NaN stays NaN. The
// usual formats have their own instructions, so `with_format` branches once, around a run of words.
#pragma once

#include "arch/float8_instructions.hpp"

namespace rocm_fa::arch {

namespace bytewise {

inline constexpr Word kOnes = 0x01010101;
inline constexpr Word kSigns = 0x80 * kOnes;

// Two bytes of `high` and the same two of `low`, as the halves of a pair.
FA_DEVICE Word spread(Word high, Word low, int index) {
#if defined(__NVPTX__)
  return __nvvm_prmt(low, high, index == 0 ? 0x5140 : 0x7362);
#else
  return __builtin_amdgcn_perm(high, low, index == 0 ? 0x05010400 : 0x07030602);
#endif
}

// All the bits of each byte that equals `byte`.
FA_DEVICE Word equal(Word bytes, Word byte) {
#if defined(__NVPTX__)
  const Word differences = bytes ^ byte * kOnes;
  const Word flags = ~(differences | ((differences & ~kSigns) + ~kSigns));
  Word result;
  asm("prmt.b32 %0, %1, 0, 0xba98;" : "=r"(result) : "r"(flags));  // repeats each byte's top bit
  return result;
#else
  // Of a permutation's selectors, 12 gives zeros. With these sources, every other gives ones.
  return ~__builtin_amdgcn_perm(~0u, ~0u, bytes ^ (byte ^ 12) * kOnes);
#endif
}

}  // namespace bytewise

// An e4m3 whose fields are just moved into an fp16 is too small by this factor.
FA_DEVICE constexpr float shrink_of(Float8Format format) {
  return is_e5m2(format) ? 1 : is_fnuz(format) ? 128 : 256;
}

// For floats that are already values of bf16.
FA_DEVICE WidePairs cut_to_bf16(Vector<float, 4> values) {
  const auto bits = bits_as<Vector<Word, 4>>(values);
  return {high_halves(bits[0], bits[1]), high_halves(bits[2], bits[3])};
}

// Four fp16 times a power of two, as floats or as `Element`.
FA_DEVICE Vector<float, 4> grown_floats(WidePairs pairs, float factor) {
  // Compiler: the zero makes LLVM choose the one instruction that widens and multiplies.
  const auto one = [&](int i) {
    const float value = f16::widen(pairs[i / 2], i % 2);
    return __builtin_constant_p(factor) && factor == 1 ? value : fma(value, factor, 0);
  };
  return {one(0), one(1), one(2), one(3)};
}
template <class Element>
FA_DEVICE WidePairs grown(WidePairs pairs, float factor) {
  if constexpr (__is_same(Element, f16)) {
    return bits_as<WidePairs>(bits_as<Vector<_Float16, 4>>(pairs) * _Float16(factor));
  } else {
    static_assert(__is_same(Element, bf16));
    return cut_to_bf16(grown_floats(pairs, factor));
  }
}

FA_DEVICE Chunk joined(WidePairs low, WidePairs high) { return {low[0], low[1], high[0], high[1]}; }

// Widens any format with no branch, in about twice the instructions. It suits code that seldom
// runs.
struct AnyFloat8 {
  Float8Format format;

  // The values over shrink_of(format), as fp16.
  FA_DEVICE WidePairs shrunk(Word bytes) const {
    using namespace bytewise;
    using Shorts = Vector<short, 2>;
    const bool is_like_f16 = format == Float8Format::e5m2;
    const Word sizes = bytes & ~kSigns;
    const Word nans =
        equal(is_fnuz(format) ? bytes : sizes, is_fnuz(format) || is_like_f16 ? 0x80 : 0x7f);
    const auto pair = [&](int index) {
      // A shift moves an e4m3's fields. It also halves the smallest e5m2fnuz, as their bias asks.
      // The others of those have one taken from their exponent.
      const Word size = spread(sizes, 0, index);
      const Shorts lowered = bits_as<Shorts>(size) - short(is_e5m2(format) ? 1 << 10 : 0x7fff);
      const Shorts moved =
          __builtin_elementwise_max(lowered, bits_as<Shorts>(size >> !is_like_f16));
      return bits_as<Word>(moved) | spread((bytes & kSigns) | nans, 0, index);
    };
    return {pair(0), pair(1)};
  }

  template <class Element>
  FA_DEVICE Chunk widen(HalfChunk bytes) const {
    return joined(grown<Element>(shrunk(bytes[0]), shrink_of(format)),
                  grown<Element>(shrunk(bytes[1]), shrink_of(format)));
  }
};

// Widens one format.
template <Float8Format Format>
class Float8 {
  using Instructions = Float8Instructions<Format>;
  template <class To>
  static constexpr bool kHas = requires { Instructions::to(To{}, Word{}); };

 public:
  static constexpr float kShrink = kHas<f16> ? 1 : shrink_of(Format);

  // The values over kShrink, as fp16. That is the cheapest form, and still exact, but it makes
  // subnormals of the smallest e4m3, which a product loses where kFlushesF16.
  static FA_DEVICE WidePairs shrunk(Word bytes) {
    using namespace bytewise;
    if constexpr (Format == Float8Format::e5m2) {
      return {spread(bytes, 0, 0), spread(bytes, 0, 1)};
    } else if constexpr (kHas<f16>) {
      return Instructions::to(f16{}, bytes);
    } else if constexpr (Format == Float8Format::e5m2fnuz) {
      return AnyFloat8{Format}.shrunk(bytes);
    } else {
      // The sign's place becomes the fifth bit of the exponent, which only a NaN sets.
      const Word sizes = bytes & ~kSigns;
      const Word fields = sizes | (is_fnuz(Format) ? equal(bytes, 0x80) : (sizes + kOnes) & kSigns);
      const auto pair = [&](int index) {
        const auto both = bits_as<Vector<unsigned short, 2>>(spread(bytes >> 7, fields, index));
        return bits_as<Word>(both << 7);
      };
      return {pair(0), pair(1)};
    }
  }

  static FA_DEVICE Vector<float, 4> floats(Word bytes) {
    if constexpr (kHas<f32>) {
      return Instructions::to(f32{}, bytes);
    } else {
      return grown_floats(shrunk(bytes), kShrink);
    }
  }

  template <class Element>
  static FA_DEVICE WidePairs widen(Word bytes) {
    if constexpr (__is_same(Element, f16) && kShrink == 1) {
      return shrunk(bytes);
    } else if constexpr (kHas<Element>) {
      return Instructions::to(Element{}, bytes);
    } else {
      return grown<Element>(shrunk(bytes), kShrink);
    }
  }

  template <class Element>
  static FA_DEVICE Chunk widen(HalfChunk bytes) {
    return joined(widen<Element>(bytes[0]), widen<Element>(bytes[1]));
  }
};

inline constexpr Float8Format kUsualFormat =
    kReadsFnuz ? Float8Format::e4m3fnuz : Float8Format::e4m3;

// Gives use(Float8<format>{}) for this GPU's usual format, and use(AnyFloat8) for the others. The
// format is the same in all lanes.
FA_DEVICE auto with_usual_format(Float8Format format, auto use) {
  if (format == kUsualFormat) [[likely]]
    return use(Float8<kUsualFormat>{});
  return use(AnyFloat8{format});
}

// The same with more code, for where widening is much of the work. Only the rarest formats take
// AnyFloat8.
FA_DEVICE auto with_format(Float8Format format, auto use) {
  using enum Float8Format;
  if (format == kUsualFormat) [[likely]]
    return use(Float8<kUsualFormat>{});
  // Compiler: without this, LLVM makes one switch, and the usual format takes three branches.
  format = Float8Format(opaque_uniform(int(format)));
  if (format == e5m2) return use(Float8<e5m2>{});
  if constexpr (kReadsFnuz) {
    return format == e4m3 ? use(Float8<e4m3>{}) : use(Float8<e5m2fnuz>{});
  } else {
    return use(AnyFloat8{format});
  }
}

// Rounds floats to a format, to nearest even. What is too large, infinity included, becomes the
// largest finite value of its sign. All formats take the same instructions.
class Narrowing {
  int fraction_bits_;
  int least_exponent_;  // of a normal number, with fp32's bias
  float largest_;
  bool is_fnuz_;

 public:
  explicit FA_DEVICE Narrowing(Float8Format format)
      : fraction_bits_(is_e5m2(format) ? 2 : 3),
        least_exponent_(127 - (is_e5m2(format) ? 14 : 6) - is_fnuz(format)),
        largest_(is_e5m2(format)   ? 57344
                 : is_fnuz(format) ? 240
                                   : 448),
        is_fnuz_(is_fnuz(format)) {}

  FA_DEVICE Word byte(float value) const {
    const float size = __builtin_fminf(abs(value), largest_);
    const int exponent = max(bits_as<int>(size) >> 23, least_exponent_);
    // This number's last place is the result's, so adding it rounds, and leaves a count of those.
    const Word anchor = (exponent + 23 - fraction_bits_) << 23;
    const Word steps = bits_as<Word>(size + bits_as<float>(anchor)) - anchor;
    const Word code = steps + ((exponent - least_exponent_) << fraction_bits_);
    const Word sign = is_fnuz_ && code == 0 ? 0 : bits_as<Word>(value) >> 24 & 0x80;
    return value == value ? code | sign : is_fnuz_ ? 0x80 : 0x7f;
  }
};

}  // namespace rocm_fa::arch
