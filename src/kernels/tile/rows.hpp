// Rows in global memory, as kernels see them.
#pragma once

#include "arch/arch.hpp"
#include "arguments/common.hpp"

namespace rocm_fa::tile {

// The rows of one head of one sequence.
struct Rows {
  char* data;
  long long stride;  // in bytes

  FA_DEVICE Rows(const TensorArgument& tensor, int batch, int head, int first_row = 0)
      : data(tensor.data + unsigned(batch) * tensor.batch_stride +
             unsigned(head) * tensor.head_stride + unsigned(first_row) * tensor.row_stride),
        stride(tensor.row_stride) {}

  FA_DEVICE char* operator[](int row) const { return data + row * stride; }

  template <class T>
  FA_DEVICE T& at(int row, int column = 0) const {
    return reinterpret_cast<T*>((*this)[row])[column];
  }
};

// The bytes from the start of one row to the end of the `count`th.
template <class Element>
FA_DEVICE int span_of(int count, unsigned stride, int dim) {
  return (count - 1) * stride + unsigned(dim) / Element::kPerChunk * kChunkBytes;
}

// A chunk of a row that is `dim` elements long. Chunks past its end read as zeros.
template <class Element>
FA_DEVICE Chunk load_chunk(const char* row, int chunk, int dim) {
  const int last = unsigned(dim) / Element::kPerChunk - 1;
  const Chunk data = reinterpret_cast<const Chunk*>(row)[min(chunk, last)];
  return chunk <= last ? data : Chunk{};
}

// The sign of a factor, which multiplies elements exactly.
struct Sign {
  float factor = 1;

  FA_DEVICE bool is_positive() const { return factor > 0; }
  template <class Element>
  FA_DEVICE Chunk times(Chunk elements) const {
    return (elements & (factor == 0 ? 0 : ~Word{0})) ^ (factor < 0 ? Element::kSignMask : 0);
  }
};

// Rounds element(0), element(1) and so on to a chunk.
template <class Element, class Source>
FA_DEVICE Chunk pack_chunk(Source element) {
  static_assert(Element::kPerWord == 2);
  Chunk packed;
  FA_UNROLL
  for (int i = 0; i < kChunkWords; ++i)
    packed[i] = Element::pack(element(2 * i), element(2 * i + 1));
  return packed;
}

// What rounding lost is kept as bf16, which has the range for it beside any type. Cutting its own
// last bits off is cheap, and leaves an error below 2^-7 of an error.
using Remainder = arch::bf16;

template <class Element>
FA_DEVICE float element_of(Chunk chunk, int index) {
  return Element::widen(chunk[index / Element::kPerWord], index % Element::kPerWord);
}

// Stores a run of sums in a row of `Element`, or of fp32. Gives it as rounded, if it was.
template <class Element, bool AsFloats = Element::kBits == 32, class Source>
FA_DEVICE Chunk store_run(Chunk* row, int run, Source element) {
  if constexpr (AsFloats) {
    auto* const floats = reinterpret_cast<Vector<float, 4>*>(row) + 2 * run;
    floats[0] = {element(0), element(1), element(2), element(3)};
    floats[1] = {element(4), element(5), element(6), element(7)};
    return {};
  } else {
    static_assert(Element::kPerChunk == kRunLength);
    return row[run] = pack_chunk<Element>(element);
  }
}

// What `rounded` lacks of a run of sums times `factor`.
template <class Element, class Source>
FA_DEVICE Chunk remainder_of(Chunk rounded, float factor, Source element) {
  if constexpr (Element::kBits == 32) {
    return {};
  } else {
    const auto lack = [&](int i) {
      return bits_as<Word>(fma(element(i), factor, -element_of<Element>(rounded, i)));
    };
    return {arch::high_halves(lack(0), lack(1)), arch::high_halves(lack(2), lack(3)),
            arch::high_halves(lack(4), lack(5)), arch::high_halves(lack(6), lack(7))};
  }
}

}  // namespace rocm_fa::tile
