// The way from global to shared memory.
#pragma once

#include "arch/language.hpp"

namespace rocm_fa::arch {

// Whether a wide load from global memory may start at any byte.
inline constexpr bool kLoadsUnaligned = true;

// A range of global memory, the same for all lanes. A load past its end touches nothing and gives
// zeros, so a ragged edge needs no branch.
class BufferDescriptor {
 public:
  FA_DEVICE BufferDescriptor(char* begin, int bytes)
      : descriptor_(__builtin_amdgcn_make_buffer_rsrc(begin, 0, unsigned(bytes), kRawBytes)) {}

  // The whole offset goes in the lane's operand: the range check ignores the scalar one.
  FA_DEVICE Chunk load(unsigned offset) const {
    return __builtin_amdgcn_raw_buffer_load_b128(descriptor_, offset, 0, 0);
  }
  FA_DEVICE HalfChunk load_half(unsigned offset) const {
    return __builtin_amdgcn_raw_buffer_load_b64(descriptor_, offset, 0, 0);
  }

 private:
  // The descriptor's last word: 32-bit data, and a range check on the byte offset alone.
#if defined(__GFX9__)
  static constexpr int kRawBytes = 0x00020000;
#elif defined(__GFX10__)
  static constexpr int kRawBytes = 0x31014000;
#else
  static constexpr int kRawBytes = 0x31004000;
#endif

  __amdgpu_buffer_rsrc_t descriptor_;
};

// One load for the whole wave, of a value that no workgroup of the launch writes. Waiting for it
// leaves the lanes' own loads in flight. Lanes that name different addresses each load their own.
template <class T>
FA_DEVICE T load_uniform(const T* address) {
  return *(const __attribute__((address_space(4))) T*)address;
}

// CDNA can load straight into shared memory, but only into consecutive addresses, which suits no
// padded or transposed tile. So every chunk comes through a register, and `copy` has no body.
inline constexpr bool kCopiesDirectly = false;
__attribute__((device)) void copy(auto& shared, const void* global, bool wanted);  // never called

}  // namespace rocm_fa::arch
