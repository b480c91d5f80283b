"""A call of the C interface, in which the caller owns the outputs and may name the kernel."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from rocm_fa import _abi, _native, _placement
from rocm_fa._tensors import BATCH, COLUMN, HEAD, ROW, describe

Tensors = Mapping[str, Tensor]  # by the names in _abi, with axes (batch, head, row, column)

_AXES = (COLUMN, ROW, HEAD, BATCH)


class Problem:
    """It is for the backward pass if the inputs have a dout."""

    def __init__(
        self,
        inputs: Tensors,
        outputs: Tensors,
        *,
        flags: int = 0,
        window: tuple[int, int] = (0, 0),
        softcap: float = 0.0,
        dropout_p: float = 0.0,
        splits: int = 0,
    ) -> None:
        self._inputs, self._outputs = dict(inputs), dict(outputs)
        self.struct, gradients = bytearray(_abi.BLANK_ATTENTION), bytearray(_abi.BLANK_GRADIENTS)
        offsets = _abi.ATTENTION_OFFSETS
        _abi.GEOMETRY.pack_into(self.struct, offsets[_abi.GEOMETRY], flags, 0.0, *window)
        _abi.TUNING.pack_into(self.struct, offsets[_abi.TUNING], softcap, 0.0, dropout_p, splits)
        for name, tensor in {**inputs, **outputs}.items():
            struct = self.struct if name in offsets else gradients
            offset = (offsets | _abi.GRADIENT_OFFSETS)[name]
            _abi.TENSOR.pack_into(struct, offset, *describe(tensor, _AXES))
        self._gradients = bytes(gradients) if "dout" in inputs else None

    def candidates(self) -> list[str]:
        return _native.candidates(bytes(self.struct), self._execution())

    def launcher(self, kernel: str = "") -> Callable[[], None]:
        """Return a function that queues the call."""
        named = bytearray(self.struct)
        _abi.KERNEL.pack_into(named, _abi.ATTENTION_OFFSETS[_abi.KERNEL], kernel.encode())
        problem = bytes(named)
        size = _native.workspace_size(problem, self._gradients, self._execution())
        workspace = self._inputs["q"].new_empty(size, dtype=torch.uint8) if size else None
        return lambda: _native.launch(problem, self._gradients, self._execution(workspace))

    def _execution(self, workspace: Tensor | None = None) -> bytes:
        outputs, memory = self._outputs, (0, 0)
        if workspace is not None:
            outputs = outputs | {"workspace": workspace}
            memory = workspace.data_ptr(), len(workspace)
        place = _placement.of_tensors(self._inputs, outputs)
        return _abi.EXECUTION.pack(_abi.EXECUTION.size, *place, *memory)
