// A decoding wave without a matrix unit, for an 8-bit cache. kernel.hpp describes the interface.
//
// It multiplies as dot_wave.hpp does, where a lane has eight columns of each of its keys. Those
// wait as bytes, and become fp16 just before their product, in several `parts` to save registers.
// They stay too small by `shrink`, which the caller puts into the descales.
#pragma once

#include "arch/float8.hpp"
#include "decode/dot_wave.hpp"
#include "decode/parts.hpp"
#include "decode/scaled_queries.hpp"

namespace rocm_fa::decode {

template <class Element, Shape S, int Rows>
class WideningDotWave {
  using Cache = decode::Cache<arch::f8, S>;
  // Where lanes multiply pairs of fp16, bf16 queries become those too.
  static constexpr bool kScales =
      arch::DotUnit<Element>::kWordElements < arch::DotUnit<arch::f16>::kWordElements;
  using Part = LaneProducts<Either<kScales, arch::f16, Element>, Cache::kColumns, Rows,
                            S.key_tile / S.parts, arch::f16>;
  static_assert(arch::Float8<Float8Format::e4m3>::kShrink == arch::shrink_of(Float8Format::e4m3));
  static_assert(!arch::kFlushesF16, "The smallest shrunk elements are subnormal.");
  static_assert(!Cache::kLatent || S.parts == 1, "Its widened keys stay, to serve as values.");

 public:
  struct Products : InParts<Part, S.parts> {
    using Resident = Either<kScales, ScaledQueries<Part>, typename Part::Resident>;
  };
  using Weight = Either<kScales, arch::f16, Element>;
  struct Room {};
  static constexpr bool kLendsRoom = true;

  static FA_DEVICE float shrink(Float8Format format) { return arch::shrink_of(format); }

  FA_DEVICE WideningDotWave(auto&, Cache& cache, int first) : cache_(cache) {
    advance(first);
    if constexpr (!Cache::kLatent) cache.load_values(into(values_));
  }

  FA_DEVICE void score(typename Products::Scores& scores, const auto& queries) {
    FA_UNROLL
    for (int part = 0; part < S.parts; ++part) {
      widen(keys_, part);
      typename Part::Scores own;
      queries.score(own, widened_);
      Products::place(scores, part, own);
    }
    if (Cache::kLatent && !cache_.values_are_keys()) {
      cache_.load_values(into(values_));
      widen(values_, 0);
    }
  }

  FA_DEVICE void advance(int next) {
    cache_.seek(next);
    cache_.load_keys(into(keys_));
  }

  FA_DEVICE void accumulate(typename Products::Sums& output, auto weigh) {
    Either<Products::kPacksWeights, typename Products::Weights, typename Products::Scores> weights;
    weigh(weights);
    FA_UNROLL
    for (int part = 0; part < S.parts; ++part) {
      if constexpr (!Cache::kLatent) {
        widen(values_, part);
        if (part == S.parts - 1) cache_.load_values(into(values_));
      }
      output.accumulate(widened_, [&](int row, int key) {
        return bits_as<Word>(weights[row][(part * Part::kScores + key) / Part::kWordElements]);
      });
      // Compiler: without this, LLVM widens every part before it multiplies the first.
      output.settle();
    }
  }

  static FA_DEVICE void finish(typename Products::Sums& output) { output.add_teams(); }

 private:
  using Bytes = HalfChunk[Products::kScores];

  static FA_DEVICE auto into(HalfChunk* bytes) { return strips_into<Products, Cache>(bytes); }

  FA_DEVICE void widen(const Bytes& whole, int part) {
    arch::with_format(cache_.format(), [&](auto format) FA_INLINE {
      FA_UNROLL
      for (int key = 0; key < Part::kScores; ++key) {
        const HalfChunk bytes = whole[part * Part::kScores + key];
        widened_[key] = arch::joined(format.shrunk(bytes[0]), format.shrunk(bytes[1]));
      }
    });
  }

  Cache& cache_;
  Bytes keys_, values_;
  typename Part::Chunks widened_;  // keys, and then values
};

}  // namespace rocm_fa::decode
