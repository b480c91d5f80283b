"""Calls into the native library, with its statuses turned into exceptions."""

import contextlib
import ctypes
import functools
import importlib
import sys
from collections import Counter
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int32, c_size_t, c_uint64
from pathlib import Path

from rocm_fa._native import abi

_MessageBuffer = ctypes.c_char * abi.MESSAGE_SIZE
_OneSize = c_uint64 * 1
_MESSAGE_SIZE = c_size_t(abi.MESSAGE_SIZE)

_EXCEPTIONS: dict[int, type[Exception]] = {
    abi.INVALID_ARGUMENT: ValueError,
    abi.UNSUPPORTED: NotImplementedError,
    abi.OUT_OF_MEMORY: MemoryError,
}

# Each function also takes a message buffer and its size.
_PARAMETERS: dict[str, tuple[type, ...]] = {
    "rocm_fa_forward_candidates": (
        c_char_p,
        c_char_p,
        POINTER(c_char_p),
        c_int32,
        POINTER(c_int32),
    ),
    "rocm_fa_write_kv_cache": (c_char_p, c_char_p),
    "rocm_fa_rotate": (c_char_p, c_char_p),
    "rocm_fa_copy_rows": (c_char_p, c_char_p),
    "rocm_fa_describe_kernel": (c_int32, POINTER(abi.KernelInfo)),
    "rocm_fa_get_kernel": (c_int32, POINTER(abi.KernelInfo)),
    "rocm_fa_get_runtime": (POINTER(abi.RuntimeInfo),),
    "rocm_fa_get_device": (c_int32, POINTER(abi.DeviceInfo)),
    "rocm_fa_check_device": (c_int32,),
}


@functools.cache
def _library() -> ctypes.CDLL:
    name = "rocm_fa.dll" if sys.platform == "win32" else "librocm_fa.so"
    path = Path(__file__).resolve().parents[1] / "lib" / name
    try:
        library = ctypes.CDLL(str(path))
        library.rocm_fa_version.restype = c_char_p
        for function, parameters in _PARAMETERS.items():
            getattr(library, function).argtypes = (*parameters, c_char_p, c_size_t)
    except (OSError, AttributeError) as error:  # the second if it is from another release
        raise RuntimeError(
            f"rocm-fa cannot load its native library {path} ({error}). Reinstall the wheel with "
            "`pip install --force-reinstall`. A source checkout cannot be imported in place."
        ) from error
    return library


@functools.cache
def _library_after_pytorch() -> ctypes.CDLL:
    """The library, for calls that may bind a runtime: PyTorch's own must be loaded by then."""
    with contextlib.suppress(Exception):  # a missing or broken PyTorch has no runtime to offer
        importlib.import_module("torch")
    return _library()


def text(value: bytes) -> str:
    return value.decode(errors="replace")


def _call(function: Callable[..., int], *arguments: object) -> None:
    message = _MessageBuffer()
    status = function(*arguments, message, abi.MESSAGE_SIZE)
    if status:
        raise _error(status, message.value)


def _error(status: int, message: bytes) -> Exception:
    return _EXCEPTIONS.get(status, RuntimeError)(text(message))


def version() -> str:
    return text(_library().rocm_fa_version())


def kernels() -> list[abi.KernelInfo]:
    library = _library()
    size = ctypes.sizeof(abi.KernelInfo)
    infos = [abi.KernelInfo(size) for _ in range(library.rocm_fa_kernel_count())]
    for index, info in enumerate(infos):
        _call(library.rocm_fa_describe_kernel, index, info)
    return infos


def images(target: str) -> dict[str, bytes]:
    """A target's code objects, by name. `kernels` leaves them packed."""
    found = {}
    for index, info in enumerate(kernels()):
        if text(info.target) == target:
            _call(_library().rocm_fa_get_kernel, index, info)
            found[text(info.name)] = ctypes.string_at(info.image, info.image_size)
    return found


def launch_counts() -> Counter[str]:
    """How many times this process has launched each kernel, on any device."""
    return sum((Counter({text(info.name): info.launches}) for info in kernels()), Counter())


def runtime() -> abi.RuntimeInfo:
    info = abi.RuntimeInfo(ctypes.sizeof(abi.RuntimeInfo))
    _call(_library_after_pytorch().rocm_fa_get_runtime, info)
    return info


def device(ordinal: int) -> abi.DeviceInfo:
    info = abi.DeviceInfo(ctypes.sizeof(abi.DeviceInfo))
    _call(_library_after_pytorch().rocm_fa_get_device, ordinal, info)
    return info


def check_device(ordinal: int) -> None:
    _call(_library_after_pytorch().rocm_fa_check_device, ordinal)


def candidates(problem: bytes, execution: bytes) -> list[str]:
    """The kernels that a forward problem may name. The first is the default."""
    function, count = _library_after_pytorch().rocm_fa_forward_candidates, c_int32()
    _call(function, problem, execution, None, 0, count)
    names = (c_char_p * count.value)()
    _call(function, problem, execution, names, len(names), count)
    return list(map(text, names))


def copy_rows(copy: bytes, execution: bytes) -> None:
    _call(_library_after_pytorch().rocm_fa_copy_rows, copy, execution)


def write_kv_cache(write: bytes, execution: bytes) -> None:
    _call(_library_after_pytorch().rocm_fa_write_kv_cache, write, execution)


def rotate(rotation: bytes, execution: bytes) -> None:
    _call(_library_after_pytorch().rocm_fa_rotate, rotation, execution)


@functools.cache
def _passes(suffix: str) -> tuple[Callable[..., int], Callable[..., int]]:
    """They have no `argtypes`, since those conversions would be paid for in every call."""
    library = _library_after_pytorch()
    return library[f"rocm_fa_forward{suffix}"], library[f"rocm_fa_backward{suffix}"]


def workspace_size(problem: bytes, gradients: bytes | None, execution: bytes) -> int:
    """How many bytes `launch` needs."""
    (forward, backward), size, message = _passes("_workspace_size"), _OneSize(), _MessageBuffer()
    if gradients is None:
        status = forward(problem, execution, size, message, _MESSAGE_SIZE)
    else:
        status = backward(problem, gradients, execution, size, message, _MESSAGE_SIZE)
    if status:
        raise _error(status, message.value)
    return int(size[0])


def launch(problem: bytes, gradients: bytes | None, execution: bytes) -> None:
    """Queue the backward pass if there are gradients, and otherwise the forward pass."""
    (forward, backward), message = _passes(""), _MessageBuffer()
    if gradients is None:
        status = forward(problem, execution, message, _MESSAGE_SIZE)
    else:
        status = backward(problem, gradients, execution, message, _MESSAGE_SIZE)
    if status:
        raise _error(status, message.value)
