// All the launches of one call, and the workspace between them. Making a plan is pure, so the
// workspace query makes the very plan that the call will run.
#pragma once

#include "host/call.hpp"
#include "host/select.hpp"
#include "kernels/arguments/backward.hpp"
#include "kernels/arguments/forward.hpp"

namespace rocm_fa {

// In workgroups. A side may be past the limit of one launch.
struct Grid {
  int64_t x, y, z;
};

// The grid of a kernel whose workgroups each take a tile of one sequence's rows.
Grid tiled_grid(const Call& call, bool is_packed, int64_t rows, int tile, int64_t heads);

// Where it pays, moves the head's low bits from y to x. Gives their number: see kMostHeadBits.
int interleave_heads(const Call& call, const Gpu& gpu, Grid& grid);

// The grid of a kernel whose workgroups each take `rows` rows of one head of q, in any sequences.
Grid query_row_grid(const Call& call, int rows);

struct Launch {
  const Kernel* kernel;
  Grid grid;
  alignas(8) char arguments[sizeof(ForwardArguments)];  // they start with a GridOrigin
};

class Plan {
 public:
  // `workspace` may be null if the plan will not run. If memory runs out, `begin()` is null.
  explicit Plan(void* workspace) : workspace_(reinterpret_cast<uintptr_t>(workspace)) {}
  Plan(const Plan&) = delete;
  ~Plan() { __builtin_free(launches_); }

  // Leaves an empty grid out, since HIP would refuse it.
  template <class Arguments>
  void add(const Kernel& kernel, Grid grid, const Arguments& arguments) {
    static_assert(offsetof(Arguments, origin) == 0 &&
                  sizeof arguments <= sizeof(Launch::arguments));
    if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
    Launch& launch = launches_[count_++];
    launch.kernel = &kernel;
    launch.grid = grid;
    __builtin_memcpy(launch.arguments, &arguments, sizeof arguments);
  }

  // Takes bytes from the workspace.
  char* reserve_bytes(int64_t bytes);

  // Takes a compact tensor from the workspace, with `copies` rows for each row of q.
  TensorArgument reserve(const Call& call, int64_t row_bytes, int64_t copies = 1);

  // Refuses a plan whose grids or workspace cannot be counted.
  rocm_fa_status check_limits(Message& message) const;

  int64_t workspace_size() const { return workspace_size_; }
  Launch* begin() { return launches_; }
  Launch* end() { return launches_ + count_; }

 private:
  static constexpr int kMaxLaunches = 16;  // a backward pass with every gradient has the most

  uintptr_t workspace_;
  int64_t workspace_size_ = 0;
  int count_ = 0;
  // Not on the stack: with no stack probes on Windows, a frame has one page at most.
  Launch* const launches_ = static_cast<Launch*>(__builtin_malloc(kMaxLaunches * sizeof(Launch)));
};

rocm_fa_status plan_forward(const Call& call, const Gpu& gpu, Plan& plan, Message& message);
rocm_fa_status plan_backward(const Call& call, const Gpu& gpu, Plan& plan, Message& message);

}  // namespace rocm_fa
