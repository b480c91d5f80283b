// Reading a bias, a mask or a block mask.
#pragma once

#include "arch/arch.hpp"
#include "arguments/common.hpp"

namespace rocm_fa::attention {

FA_DEVICE unsigned bytes_of(PlaneType type) { return 0x8421422 >> 4 * int(type) & 15; }

// Gives use(T{}), for the unsigned type that is as wide as the elements.
FA_DEVICE auto with_unsigned(PlaneType type, auto use) {
  if (bytes_of(type) == 1) return use(static_cast<unsigned char>(0));
  if (bytes_of(type) == 2) return use(static_cast<unsigned short>(0));
  if (bytes_of(type) == 4) return use(0u);
  return use(0ull);
}

// The alignment that a load of so many adjacent bytes needs.
FA_DEVICE constexpr int alignment_for(int bytes) {
  return arch::kLoadsUnaligned ? 1 : min(bytes, kChunkBytes);
}

// Whether runs of `count` elements of `size` bytes can be loaded, from `first_key` on.
FA_DEVICE bool has_runs(const PlaneArgument& plane, int first_key, unsigned size, int count) {
  const Word offsets = Word(reinterpret_cast<unsigned long long>(plane.data)) | plane.batch_stride |
                       plane.head_stride | plane.query_stride | first_key * size;
  return plane.key_stride == size && (offsets & (alignment_for(size * count) - 1)) == 0;
}

// One head of a plane. Coordinates past its end are clamped.
struct Plane {
  const PlaneArgument& all;
  char* data;

  FA_DEVICE Plane(const PlaneArgument& plane, int batch, int head)
      : all(plane),
        data(plane.data + unsigned(batch) * plane.batch_stride +
             unsigned(head) * plane.head_stride) {}

  FA_DEVICE unsigned long long query_offset(int query) const {
    return 1ULL * unsigned(min(query, all.queries - 1)) * all.query_stride;
  }
  FA_DEVICE unsigned long long key_offset(int key) const {
    return 1ULL * unsigned(min(key, all.keys - 1)) * all.key_stride;
  }

  template <class T>
  FA_DEVICE T& at(int query, int key) const {
    return *reinterpret_cast<T*>(data + query_offset(query) + key_offset(key));
  }

  // An element of a mask, of any integer type.
  FA_DEVICE bool is_set(int query, int key) const {
    return with_unsigned(all.type, [&]<class T>(T) { return at<T>(query, key) != 0; });
  }

  // An element of a bias, of any floating type.
  FA_DEVICE float term(int query, int key) const {
    if (all.type == PlaneType::f32) return at<float>(query, key);
    const Word bits = at<unsigned short>(query, key);
    return all.type == PlaneType::f16 ? arch::f16::widen(bits, 0) : arch::bf16::widen(bits, 0);
  }
};

// `Count` adjacent elements, which one instruction loads, or one for each chunk.
template <class T, int Count>
struct Run {
  static constexpr int kBytes = Count * sizeof(T);
  static constexpr int kAlignment = alignment_for(kBytes);
  Word words[(kBytes + 3) / 4];

  static FA_DEVICE bool suits(const PlaneArgument& plane, int first_key) {
    return has_runs(plane, first_key, sizeof(T), Count);
  }

  FA_DEVICE void load(const char* address) {
    constexpr int kWords = min(kBytes / 4, kChunkWords);
    using Piece = Either<(kWords > 1), Vector<Word, max(kWords, 1)>,
                         Either<kWords == 1, Word, unsigned short>>;
    typedef Piece __attribute__((aligned(kAlignment))) Loaded;
    FA_UNROLL
    for (unsigned i = 0; i < kBytes / sizeof(Piece); ++i) {
      const Piece piece = reinterpret_cast<const Loaded*>(address)[i];
      if constexpr (kWords > 1) {
        FA_UNROLL
        for (int word = 0; word < kWords; ++word) words[i * kWords + word] = piece[word];
      } else {
        words[0] = piece;
      }
    }
  }

  FA_DEVICE T operator[](int i) const {
    constexpr int kPerWord = 4 / sizeof(T);
    if constexpr (kPerWord == 1) {
      return bits_as<T>(words[i]);
    } else {
      return T(words[i / kPerWord] >> i % kPerWord * 8 * sizeof(T));
    }
  }
};

}  // namespace rocm_fa::attention
