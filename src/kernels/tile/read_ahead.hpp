// A software pipeline, for operands that come from shared memory.
//
// Left alone, the compiler either puts each read next to its use, or hoists them all and runs out
// of registers.
#pragma once

#include "arch/arch.hpp"

namespace rocm_fa::tile {

// The first `Depth` operands of a product. Reading them before it starts hides their latency.
//
// Reads complete in order. Each batch is read backwards, so that one wait covers all of it.
template <class Operand, int Depth, int Batch>
struct ReadAhead {
  static_assert(Depth % Batch == 0);
  static constexpr int kDepth = Depth;
  Operand first[Depth];

  template <class Read>
  FA_DEVICE void start(Read read) {
    FA_UNROLL
    for (int i = 0; i < Depth; i += Batch) read_batch<Depth>(first, i, read);
  }

  // Runs use(i, read(i)) for each step, with the reads `Depth` steps ahead.
  template <int Steps, class Read, class Use>
  FA_DEVICE void run(Read read, Use use) const {
    static_assert(Depth <= Steps);
    Operand operands[Steps + Depth + Batch];  // nothing uses those past the last step
    FA_UNROLL
    for (int i = 0; i < Depth; ++i) operands[i] = first[i];
    FA_UNROLL
    for (int begin = 0; begin < Steps; begin += Batch) {
      read_batch<Steps>(operands, begin + Depth, read);
      FA_UNROLL
      for (int i = begin; i < min(begin + Batch, Steps); ++i) use(i, operands[i]);
      arch::keep_order();
    }
  }

 private:
  template <int Steps, class Read>
  static FA_DEVICE void read_batch(Operand* operands, int begin, Read read) {
    repeat<Batch>([&](int back) FA_INLINE {
      const int i = begin + Batch - 1 - back;
      operands[i] = read(min(i, Steps - 1));
      arch::keep_order();
    });
  }
};

// The time after one instruction of a product, in which a matrix unit is busy and other work is
// free. A product has `Count` of them, and by gap `Read` it has read all of its tile.
template <int Count, int Read>
struct Gap {
  int index;

  // Spreads job(0), job(1) and so on evenly over the gaps, after the first `Skip`.
  template <int Jobs, int Skip, class Job>
  FA_DEVICE void spread(Job job) const {
    constexpr int kGaps = Count - Skip;
    const int gap = index - Skip;
    if (gap < 0) return;
    FA_UNROLL
    for (int k = 0; k < (Jobs + kGaps - 1) / kGaps; ++k) {
      const int i = (gap * Jobs + kGaps - 1) / kGaps + k;
      if (i * kGaps < (gap + 1) * Jobs) job(i);
    }
  }

  FA_DEVICE bool is_first() const { return index == 0; }
  FA_DEVICE bool is_second() const { return index == 1; }
  FA_DEVICE bool ends_reading() const { return index == Read; }
};

// In place of work for the gaps, this leaves the order of a product's instructions to the compiler.
struct NoWork {};

}  // namespace rocm_fa::tile
