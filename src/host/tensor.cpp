#include "host/tensor.hpp"

namespace rocm_fa {
namespace {

uintptr_t first_byte(const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data); }

// The tensor has elements.
uintptr_t last_byte(const Tensor& tensor) {
  int64_t elements = 1;
  for (int axis = 0; axis < kRank; ++axis) {
    elements += (tensor.shape[axis] - 1) * tensor.stride[axis];
  }
  return first_byte(tensor) + static_cast<uintptr_t>(elements * element_size(tensor) - 1);
}

struct AxisOrder {
  int axes[kRank];
};

AxisOrder by_rising_stride(const Tensor& tensor) {
  AxisOrder order{};
  for (int axis = 0; axis < kRank; ++axis) {
    int place = axis;
    while (place > 0 && byte_stride(tensor, order.axes[place - 1]) > byte_stride(tensor, axis)) {
      order.axes[place] = order.axes[place - 1];
      --place;
    }
    order.axes[place] = axis;
  }
  return order;
}

// Looks for the index of the element at `address`, going from the largest stride down.
bool surely_holds(const Tensor& tensor, uintptr_t address) {
  if (address < first_byte(tensor) || address > last_byte(tensor)) return false;
  int64_t rest = static_cast<int64_t>(address - first_byte(tensor));
  const AxisOrder order = by_rising_stride(tensor);
  for (int place = kRank - 1; place >= 0; --place) {
    const int axis = order.axes[place];
    const int64_t stride = byte_stride(tensor, axis);
    if (stride == 0) break;
    const int64_t index = rest / stride;
    rest -= (index < tensor.shape[axis] ? index : tensor.shape[axis] - 1) * stride;
  }
  return rest < element_size(tensor);
}

}  // namespace

rocm_fa_status check_strides(const Tensor& tensor, const char* name, Axis contiguous_axis,
                             int64_t alignment, Message& message) {
  if (is_empty(tensor)) return ROCM_FA_SUCCESS;
  int64_t extent = element_size(tensor);
  for (int axis = kRank - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] == 1) continue;
    const int64_t stride = tensor.stride[axis];
    const auto refuse = [&](auto... rule) {
      return message.invalid(name, " has a ", kAxisNames[axis], " stride of ", stride, rule...);
    };
    if (stride < 0) return refuse(", but strides must not be negative.");
    if (axis == contiguous_axis && stride != 1) {
      return refuse(", but it must be 1. Pass a compact copy.");
    }
    int64_t bytes, reach;
    if (__builtin_mul_overflow(stride, element_size(tensor), &bytes) ||
        __builtin_mul_overflow(bytes, tensor.shape[axis] - 1, &reach) ||
        __builtin_add_overflow(extent, reach, &extent)) {
      return refuse(", so its size overflows 63 bits. Check its shape and strides.");
    }
    if (axis != contiguous_axis && bytes % alignment != 0) {
      return refuse(" elements, but rows must start at multiples of ", alignment,
                    " bytes. Pass a compact copy.");
    }
  }
  return ROCM_FA_SUCCESS;
}

rocm_fa_status check_distinct_elements(const Tensor& tensor, const char* name, Message& message) {
  if (is_empty(tensor)) return ROCM_FA_SUCCESS;
  int64_t extent = element_size(tensor);
  for (int axis : by_rising_stride(tensor).axes) {
    if (tensor.shape[axis] == 1) continue;
    if (byte_stride(tensor, axis) < extent) {
      return message.invalid(name, " overlaps itself: its ", kAxisNames[axis], " stride is ",
                             tensor.stride[axis], ", but must be at least ",
                             extent / element_size(tensor), " to step over the inner axes.");
    }
    extent += (tensor.shape[axis] - 1) * byte_stride(tensor, axis);
  }
  return ROCM_FA_SUCCESS;
}

rocm_fa_status check_address(const Tensor& tensor, const char* name, int64_t alignment,
                             Message& message) {
  if (is_empty(tensor)) return ROCM_FA_SUCCESS;
  if (!tensor.data) return message.invalid(name, " has elements, but its data is NULL.");
  const auto excess = static_cast<int64_t>(first_byte(tensor) % static_cast<uintptr_t>(alignment));
  if (excess != 0) {
    return message.invalid(name, " starts ", excess, " bytes past a multiple of ", alignment,
                           ", but must be aligned to that. Pass an aligned copy.");
  }
  if (last_byte(tensor) < first_byte(tensor)) {
    return message.invalid(name, " runs past the end of the address space. Check its strides.");
  }
  return ROCM_FA_SUCCESS;
}

bool surely_overlap(const Tensor& a, const Tensor& b) {
  if (is_empty(a) || is_empty(b)) return false;
  const uintptr_t last_of_a = last_byte(a), last_of_b = last_byte(b);
  if (last_of_a < first_byte(b) || last_of_b < first_byte(a)) return false;
  return surely_holds(a, first_byte(b)) || surely_holds(a, last_of_b) ||
         surely_holds(b, first_byte(a)) || surely_holds(b, last_of_a);
}

}  // namespace rocm_fa
