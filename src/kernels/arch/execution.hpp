// Where a thread is, how threads wait for each other, and the hardware's transcendentals.
#pragma once

#include "arch/language.hpp"

// The compiler leaves registers for at least `waves` waves on a SIMD.
#define FA_KERNEL(threads, waves)                                                  \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads), \
                            amdgpu_waves_per_eu(waves))) void
#define FA_ARGUMENT

namespace rocm_fa::arch {

#if defined(__GFX9__)
inline constexpr int kWaveSize = 64;
#else
inline constexpr int kWaveSize = 32;
#endif

// A kernel's one argument, where the dispatch left it. Fields are then read where they are used,
// whereas those of the parameter itself are all read on entry, and held.
template <class Arguments>
FA_DEVICE const Arguments& arguments(const Arguments&) {
  return *(const Arguments*)__builtin_amdgcn_kernarg_segment_ptr();
}

// A part of those arguments, to be read afresh from here on. Inside a loop this keeps rarely used
// fields from holding registers throughout it.
template <class Part>
FA_DEVICE const Part& reread(const Part& part) {
  using Constant = const __attribute__((address_space(4))) Part;
  Constant* address = (Constant*)&part;
  asm volatile("" : "+s"(address));
  return *(const Part*)address;
}

// Workgroups are one-dimensional. Sizes are never read back: that would add hidden arguments.
FA_DEVICE unsigned thread() { return __builtin_amdgcn_workitem_id_x(); }
FA_DEVICE unsigned lane() { return thread() % kWaveSize; }
FA_DEVICE int wave() { return __builtin_amdgcn_readfirstlane(thread() / kWaveSize); }
FA_DEVICE int workgroup_x() { return __builtin_amdgcn_workgroup_id_x(); }
FA_DEVICE int workgroup_y() { return __builtin_amdgcn_workgroup_id_y(); }
FA_DEVICE int workgroup_z() { return __builtin_amdgcn_workgroup_id_z(); }

// Waits for this wave's reads and writes of shared memory. At the head of a loop the compiler may
// drop the wait, which the build's gate detects.
FA_DEVICE void finish_shared_accesses() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
}

// Orders shared memory across the workgroup. The bare instruction waits for no memory access, and
// a full fence would also wait for the global loads that are meant to stay in flight.
FA_DEVICE void barrier() {
  finish_shared_accesses();
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}

// Orders shared memory among the lanes of one wave. They run in step, so it binds only the
// compiler.
FA_DEVICE void wave_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront", "local");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront", "local");
}

// The same, but direct copies stay in flight.
FA_DEVICE void wave_barrier_past_copies() { wave_barrier(); }

// Compiler: before gfx90a, LLVM makes every barrier wait for the global loads in flight too.
#if defined(__gfx900__) || defined(__gfx90c__) || defined(__gfx906__) || defined(__gfx908__)
inline constexpr bool kBarrierWaitsForLoads = true;
#else
inline constexpr bool kBarrierWaitsForLoads = false;
#endif

// Whether a matrix unit's results lie in registers that ordinary instructions cannot read.
#if defined(__gfx908__)
inline constexpr bool kResultsLieApart = true;
#else
inline constexpr bool kResultsLieApart = false;
#endif

// The compiler moves no instruction across this point. It costs nothing at run time.
FA_DEVICE void keep_order() { __builtin_amdgcn_sched_barrier(0); }

// Where FA_RESCHEDULES, later reads of shared memory stay below this. Every lane must come here.
FA_DEVICE void hold_back_reads() {}

// The most scores of one row that are sure to lie in adjacent registers, up to a chunk of them.
inline constexpr int kAdjacentResults = 4;

// Fixes a value at this point of the program. It is computed no later, and what derives from it no
// earlier, either of which could hold registers for long. It costs nothing at run time.
template <class T>
FA_DEVICE T opaque(T value) {
  asm volatile("" : "+v"(value));
  return value;
}

// The same, for a value that the wave holds only once.
FA_DEVICE int opaque_uniform(int value) {
  value = __builtin_amdgcn_readfirstlane(value);
  asm volatile("" : "+s"(value));
  return value;
}

// The same, for a value that a loop seldom touches. Where there are two register files, it moves to
// the less crowded one.
template <class T>
FA_DEVICE T set_aside(T value) {
#if defined(__gfx908__)
  asm volatile("" : "+a"(value));
#endif
  return value;
}

// Good to one unit in the last place. Subnormal inputs and results count as zero.
FA_DEVICE float exp2(float x) { return __builtin_amdgcn_exp2f(x); }
FA_DEVICE float log2(float x) { return __builtin_amdgcn_logf(x); }
FA_DEVICE float saturate(float x) { return __builtin_amdgcn_fmed3f(x, 0, 1); }  // to [0, 1]
FA_DEVICE float reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }

}  // namespace rocm_fa::arch
