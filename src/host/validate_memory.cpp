// Where the tensors and the workspace lie.
#include "host/operands.hpp"
#include "host/validate.hpp"
#include "kernels/arguments/common.hpp"

namespace rocm_fa {
namespace {

int64_t alignment_of(const Call& call, const Operand& operand) {
  const bool has_v_columns = operand.member == &Call::v_descale && is_mx(call.v_descale);
  return operand.has_head_dim() || has_v_columns ? kAlignment : element_size(call.*operand.member);
}

rocm_fa_status check_spacing(const Call& call, Named named, Axis axis, int64_t most,
                             Message& message) {
  const int64_t bytes = byte_stride(named.in(call), axis);
  if (bytes <= most) return ROCM_FA_SUCCESS;
  return message.invalid("The ", kAxisNames[axis], "s of ", named.name(), " are ", bytes,
                         " bytes apart, but the limit is ", most, ". Pass a compact copy.");
}

// Kernels keep these strides in 32 bits.
rocm_fa_status check_spacings(const Call& call, Message& message) {
  ROCM_FA_TRY(check_spacing(call, &Call::k, kRow, kMaxTileRowStride, message));
  ROCM_FA_TRY(check_spacing(call, &Call::v, kRow, kMaxTileRowStride, message));
  if (call.is_backward()) {
    ROCM_FA_TRY(check_spacing(call, &Call::q, kRow, kMaxTileRowStride, message));
    ROCM_FA_TRY(check_spacing(call, &Call::dout, kRow, kMaxTileRowStride, message));
  }
  constexpr Named kPlanes[] = {&Call::bias, &Call::mask, &Call::block_mask, &Call::dbias};
  for (const Named& plane : kPlanes) {
    ROCM_FA_TRY(check_spacing(call, plane, kRow, UINT32_MAX, message));
    ROCM_FA_TRY(check_spacing(call, plane, kColumn, UINT32_MAX, message));
  }
  return ROCM_FA_SUCCESS;
}

// Appending writes only the rows of a cache that indices on the device name. So a cache may be a
// view of one pool with the other cache, or with the rows that the call reads.
bool may_share_memory(const Call& call, const Operand& cache, const Operand& other) {
  return cache.use == Use::cache && other.has_head_dim() &&
         (other.use == Use::cache || !other.is_written(call));
}

rocm_fa_status refuse_overlap(const char* written, const char* other, Message& message) {
  return message.invalid(written, " overlaps ", other, ". Give each output memory of its own.");
}

}  // namespace

rocm_fa_status validate_strides(const Call& call, Message& message) {
  for (const Operand& operand : kOperands) {
    const Tensor& tensor = call.*operand.member;
    if (!is_present(tensor)) continue;
    ROCM_FA_TRY(check_strides(tensor, operand.name, operand.contiguous_axis,
                              alignment_of(call, operand), message));
    if (operand.is_written(call))
      ROCM_FA_TRY(check_distinct_elements(tensor, operand.name, message));
  }
  return check_spacings(call, message);
}

rocm_fa_status validate_addresses(const Call& call, Message& message) {
  const Operand* checked[sizeof kOperands / sizeof *kOperands];  // those that have elements
  int count = 0;
  for (const Operand& operand : kOperands) {
    const Tensor& tensor = call.*operand.member;
    if (is_empty(tensor)) continue;
    ROCM_FA_TRY(check_address(tensor, operand.name, alignment_of(call, operand), message));
    const bool is_written = operand.is_written(call);
    for (int index = 0; index < count; ++index) {
      const Operand* const other = checked[index];
      if (!is_written && !other->is_written(call)) continue;
      if (!surely_overlap(tensor, call.*other->member)) continue;
      if (may_share_memory(call, operand, *other) || may_share_memory(call, *other, operand))
        continue;
      return is_written ? refuse_overlap(operand.name, other->name, message)
                        : refuse_overlap(other->name, operand.name, message);
    }
    checked[count++] = &operand;
  }
  if (!call.execution.workspace && call.execution.workspace_size != 0) {
    return message.invalid("workspace is NULL, but workspace_size is not zero.");
  }
  if (reinterpret_cast<uintptr_t>(call.execution.workspace) % kAlignment != 0) {
    return message.invalid("workspace must be aligned to ", kAlignment, " bytes.");
  }
  return ROCM_FA_SUCCESS;
}

rocm_fa_status validate_workspace(const Call& call, int64_t needed, Message& message) {
  if (needed == 0) return ROCM_FA_SUCCESS;
  if (call.execution.workspace_size < static_cast<uint64_t>(needed)) {
    return message.invalid("workspace_size is ",
                           static_cast<int64_t>(call.execution.workspace_size),
                           ", but this call needs ", needed, " bytes. Ask rocm_fa_",
                           call.is_backward() ? "backward" : "forward", "_workspace_size.");
  }
  const Tensor used{call.execution.workspace, ROCM_FA_TYPE_U8, 0, {1, 1, 1, needed}, {0, 0, 0, 1}};
  ROCM_FA_TRY(check_address(used, "workspace", kAlignment, message));
  for (const Operand& operand : kOperands) {
    if (!surely_overlap(used, call.*operand.member)) continue;
    return message.invalid("workspace overlaps ", operand.name, ". Give it memory of its own.");
  }
  return ROCM_FA_SUCCESS;
}

}  // namespace rocm_fa
