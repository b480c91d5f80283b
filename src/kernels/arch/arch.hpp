// Everything that depends on the GPU. No file outside this directory names hardware.
//
// A target has a `DotUnit` (dot.hpp) and, when FA_HAS_MATRIX_UNIT is 1, a `MatrixUnit`. The latter
// computes Result += A B^T, for one left operand A and kRightOperands right ones. An operand has
// kLines lines. A lane belongs to one `line()` and one `group()`, and a line has a chunk for each
// group.
//
//   Operand        A lane holds its group's chunk of its line, or all kOperandChunks of them.
//                  Its elements have kOperandBits bits.
//   Result         For each B, a lane holds part of the column for its line. Its rows come in runs
//                  of kRunLength, and the groups take turns, if `line_for` placed A's rows.
//   line_for       Where to put a row of A, for the results to come in that order.
//   as_operand     Turns one such run, packed, into a B operand, with no trip through memory.
//   across_groups  Combines a value over the lanes of one line.
//   keep_in_place  Brackets ordinary arithmetic on a Result that lives across a loop.
//   kReadAhead     How many A operands must be on their way to hide shared memory's latency.
//   multiply       Issues one of the product's `instructions`, so that other work can go between.
//
// Where FA_READS_TRANSPOSED is 1, the unit can also read an A operand from its transpose.
#pragma once

#if defined(__NVPTX__)
#define FA_HAS_MATRIX_UNIT 1
#define FA_READS_TRANSPOSED 1
#include "arch/nvidia.hpp"
#else
#define FA_RESCHEDULES 0  // the order that `keep_order` fixes is final
#define FA_READS_TRANSPOSED 0
#include "arch/dot.hpp"
#include "arch/elements.hpp"
#include "arch/execution.hpp"
#include "arch/lanes.hpp"
#include "arch/memory.hpp"

#if __has_builtin(__builtin_amdgcn_mfma_f32_32x32x8f16)
#define FA_HAS_MATRIX_UNIT 1
#include "arch/mfma.hpp"
#elif defined(__GFX11__)
#define FA_HAS_MATRIX_UNIT 1
#include "arch/wmma_gfx11.hpp"
#elif defined(__GFX12__)
#define FA_HAS_MATRIX_UNIT 1
#include "arch/wmma_gfx12.hpp"
#elif defined(__GFX9__) || defined(__GFX10__)
#define FA_HAS_MATRIX_UNIT 0
#else
#error "This GPU family has no back end in src/kernels/arch."
#endif

#endif

// Whether one instruction multiplies two pairs of floats. The compiler does not look for them.
#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
#define FA_MULTIPLIES_PAIRS 1
#else
#define FA_MULTIPLIES_PAIRS 0
#endif
