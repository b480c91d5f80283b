"""One call into the library: its tensors, its workspace, and the copies that stand in for views."""

import functools
import sys

import torch
from torch import Tensor

from rocm_fa import _abi, _native, _placement, _tuning
from rocm_fa._options import Options
from rocm_fa._tensors import Axes, Fields, describe, describe_rows, has_nested_axes, usable_copy

# Both structs are built in one buffer, with the gradients second.
SPLIT = len(_abi.BLANK_ATTENTION)
_BLANK = _abi.BLANK_ATTENTION + _abi.BLANK_GRADIENTS
OFFSETS = _abi.ATTENTION_OFFSETS | {
    name: SPLIT + offset for name, offset in _abi.GRADIENT_OFFSETS.items()
}
_GEOMETRY_OFFSET, _TUNING_OFFSET = OFFSETS[_abi.GEOMETRY], OFFSETS[_abi.TUNING]
_pack_tensor = _abi.TENSOR.pack_into

# Takes the device, the stream, and the workspace's address and size.
pack_execution = functools.partial(_abi.EXECUTION.pack, _abi.EXECUTION.size)


class Call:
    """Its copies may be freed once the launch is queued: PyTorch reuses memory in stream order."""

    __slots__ = (
        "_stand_ins",
        "cleared",
        "device",
        "inputs",
        "outputs",
        "structs",
        "workspace_size",
    )

    def __init__(self, options: Options, masks: bool) -> None:
        flags, scale, left, right, softcap, mask_fill, dropout_p, splits = options
        mask_fill = mask_fill if masks else 0.0
        self.structs = structs = bytearray(_BLANK)
        _abi.GEOMETRY.pack_into(structs, _GEOMETRY_OFFSET, flags, scale, left, right)
        _abi.TUNING.pack_into(structs, _TUNING_OFFSET, softcap, mask_fill, dropout_p, splits)
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Tensor] = {}
        self.cleared: list[Tensor] = []
        self._stand_ins: list[tuple[Tensor, Tensor]] = []

    def read(self, name: str, tensor: Tensor, axes: Axes) -> None:
        self.inputs[name] = tensor = tensor.resolve_neg()
        _pack_tensor(self.structs, OFFSETS[name], *describe(tensor, axes))

    def write(self, name: str, tensor: Tensor, axes: Axes) -> None:
        self.outputs[name] = tensor
        _pack_tensor(self.structs, OFFSETS[name], *describe(tensor, axes))

    def write_compact(self, name: str, tensor: Tensor, dtype: torch.dtype, axes: Axes) -> None:
        """Fill all of a tensor, which the library wants contiguous and of this dtype."""
        if tensor.dtype != dtype or not tensor.is_contiguous() or tensor.is_neg():
            stand_in = tensor.new_empty(tensor.shape, dtype=dtype)
            self._stand_ins.append((tensor, stand_in))
            tensor = stand_in
        self.write(name, tensor, axes)

    def read_rows(self, name: str, tensor: Tensor, max_row_bytes: int = sys.maxsize) -> None:
        fields = describe_rows(tensor, max_row_bytes)
        if fields is None:
            tensor, fields = _copy_of(tensor)
        self.inputs[name] = tensor
        _pack_tensor(self.structs, OFFSETS[name], *fields)

    def write_rows(self, name: str, tensor: Tensor, max_row_bytes: int = sys.maxsize) -> None:
        """The rows that the kernels do not write keep their values."""
        fields = describe_rows(tensor, max_row_bytes)
        if fields is None or not has_nested_axes(tensor):
            copy, fields = _copy_of(tensor)
            self._stand_ins.append((tensor, copy[..., : tensor.shape[-1]]))
            tensor = copy
        self.outputs[name] = tensor
        _pack_tensor(self.structs, OFFSETS[name], *fields)

    def clear(self, tensor: Tensor) -> None:
        """Zero an output that may have rows which no kernel writes."""
        self.cleared.append(tensor.zero_())

    def launch(self) -> None:
        """Queue the backward pass if there is a dout, and otherwise the forward pass."""
        self.device, stream = _placement.of_tensors(self.inputs, self.outputs)
        is_backward = "dout" in self.inputs
        if not is_backward:
            _tuning.apply(self.structs, self.device)
        problem = bytes(self.structs)  # its struct_size tells where it ends
        gradients = problem[SPLIT:] if is_backward else None
        self.workspace_size = size = _native.workspace_size(
            problem, gradients, pack_execution(self.device, stream, 0, 0)
        )
        address = 0
        if size:
            workspace = self.inputs["q"].new_empty(size, dtype=torch.uint8)
            address = workspace.data_ptr()
            # A stand-in runtime must hear of it.
            _placement.of_tensors(self.inputs, self.outputs | {"workspace": workspace})
        _native.launch(problem, gradients, pack_execution(self.device, stream, address, size))
        for tensor, stand_in in self._stand_ins:
            tensor.copy_(stand_in)


def _copy_of(rows: Tensor) -> tuple[Tensor, Fields]:
    copy = usable_copy(rows)
    fields = describe_rows(copy, sys.maxsize)
    assert fields is not None
    return copy, fields
