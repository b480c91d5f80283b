"""Gives a forward problem the kernel that `python -m rocm_fa tune` saved for it."""

import functools
import warnings
from typing import NamedTuple

from rocm_fa import _abi, _native, _tuning_file
from rocm_fa._tuning_file import Key

_DTYPES = {_abi.TYPE_F16: "f16", _abi.TYPE_BF16: "bf16"}
_OFFSETS = _abi.ATTENTION_OFFSETS
# With these, the shapes no longer tell how much work a call is, so no timing speaks for it.
_LENGTHS_ON_DEVICE = ("cu_seqlens_q", "cu_seqlens_k", "seqused_k", "block_table")
_WINDOWS = _abi.WINDOW_LEFT | _abi.WINDOW_RIGHT


class _Tensor(NamedTuple):
    type: int
    batch: int
    heads: int
    rows: int
    columns: int


def apply(structs: bytearray, device: int) -> None:
    """Name the saved kernel in a problem, if there is one and it can serve."""
    if not (choices := _choices(device)):
        return
    kernel = choices.get(key_of(structs))
    if kernel:
        execution = _abi.EXECUTION.pack(_abi.EXECUTION.size, device, 0, 0, 0)
        if kernel not in _native.candidates(bytes(structs), execution):
            kernel = None  # a mask, say, needs another kind of kernel
    _abi.KERNEL.pack_into(structs, _OFFSETS[_abi.KERNEL], (kernel or "").encode())


def key_of(structs: bytearray) -> Key | None:
    """The class of problems that this one is in, or None if it is never tuned."""

    def tensor(name: str) -> _Tensor:
        return _Tensor(*_abi.TENSOR.unpack_from(structs, _OFFSETS[name])[1:6])

    q, k, v = map(tensor, "qkv")
    flags = _abi.GEOMETRY.unpack_from(structs, _OFFSETS[_abi.GEOMETRY])[0]
    if flags & _WINDOWS or any(tensor(name).type for name in _LENGTHS_ON_DEVICE):
        return None
    causal, head_dim = bool(flags & _abi.CAUSAL), max(q.columns, v.columns)
    return Key(
        _DTYPES.get(q.type, ""), head_dim, causal, q.batch * q.heads, q.rows, k.rows
    ).rounded()


@functools.cache
def _choices(device: int) -> dict[Key | None, str]:
    try:
        saved = _tuning_file.TuningFile.of_device(device).read()
    except _tuning_file.UnusableFileError as error:
        warnings.warn(error.advice(), RuntimeWarning, stacklevel=2)
        return {}
    return {key: choice.kernel for key, choice in saved.items()}
