// Exchanges between the lanes of a wave. Every lane must take part.
#pragma once

#include "arch/execution.hpp"

namespace rocm_fa::arch {

FA_DEVICE bool any_lane(bool condition) {
#if defined(__GFX9__)
  return __builtin_amdgcn_ballot_w64(condition) != 0;
#else
  return __builtin_amdgcn_ballot_w32(condition) != 0;
#endif
}

// A value that is the same in all lanes, as one that the wave holds only once.
FA_DEVICE int uniform(int value) { return __builtin_amdgcn_readfirstlane(value); }

// The value of the same lane in the other half of the wave.
template <class T>
FA_DEVICE T from_other_half(T value) {
  const int word = bits_as<int>(value);
#if defined(__GFX9__)
  // Compiler: without `opaque`, the address would hold a register for a rare path's sake.
  const unsigned other = opaque(thread()) % kWaveSize ^ 32;
  return bits_as<T>(__builtin_amdgcn_ds_bpermute(other * sizeof(Word), word));
#else
  // With `fi` set, the old value is never read, so the result may take any register.
  return bits_as<T>(__builtin_amdgcn_permlanex16(word, word, 0x76543210, 0xfedcba98, true, false));
#endif
}

// The value of lane `lane() ^ flip`. It passes through LDS's crossbar, so it is slow to arrive.
FA_DEVICE float from_lane(float value, int flip) {
  const int address = (lane() ^ flip) * sizeof(Word);
  return bits_as<float>(__builtin_amdgcn_ds_bpermute(address, bits_as<int>(value)));
}

// Lanes form quads, and four quads form a ring. Within these the exchange is an operand modifier
// (DPP), which the compiler folds into the instruction that uses the value where it can.
inline constexpr int kQuad = 4;
inline constexpr int kRing = 16;

template <int Control, class T>
FA_DEVICE T through_dpp(T value) {
  return bits_as<T>(__builtin_amdgcn_update_dpp(0, bits_as<int>(value), Control, 0xf, 0xf, true));
}

// Compiler: branches would last until the loops around them are unrolled, and slow the build.
template <class T>
FA_DEVICE T one_of(const T (&choices)[4], int index) {
  const auto [a, b, c, d] = choices;
  return index < 2 ? (index == 0 ? +a : +b) : (index == 2 ? +c : +d);
}

// The value of lane `lane() ^ flip`, for a constant `flip` below 4.
template <class T>
FA_DEVICE T from_quad(T value, int flip) {
  const T choices[] = {value, through_dpp<0b10'11'00'01>(value), through_dpp<0b01'00'11'10>(value),
                       through_dpp<0b00'01'10'11>(value)};
  return one_of(choices, flip);
}

// The value of the lane `distance` further round the ring, for a constant multiple of 4.
template <class T>
FA_DEVICE T from_ring(T value, int distance) {
  constexpr int kRotateRight = 0x120;  // plus n: lane i reads lane i - n
  const T choices[] = {value, through_dpp<kRotateRight + 12>(value),
                       through_dpp<kRotateRight + 8>(value), through_dpp<kRotateRight + 4>(value)};
  return one_of(choices, unsigned(distance) % kRing / kQuad);
}

}  // namespace rocm_fa::arch
