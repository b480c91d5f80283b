"""Rules for tensor arguments. Each error gives the value, the rule and the remedy."""

from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor


def check_tensor(name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} is a {type(value).__name__}, but it must be a torch.Tensor.")
    if value.layout is not torch.strided or value.is_nested:
        raise TypeError(f"{name} is sparse or nested, but it must be an ordinary dense tensor.")
    return value


def check_rank(name: str, tensor: Tensor, axes: Sequence[str]) -> None:
    if tensor.ndim != len(axes):
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)}, but it must be ({', '.join(axes)})."
        )


def check_device(name: str, tensor: Tensor, q: Tensor) -> None:
    if tensor.device != q.device:
        raise ValueError(
            f"{name} is on {tensor.device}, but q is on {q.device}. Move it with .to(q.device)."
        )


def check_dtype(
    name: str, tensor: Tensor, allowed: Sequence[torch.dtype], remedy: str | None = None
) -> None:
    if tensor.dtype in allowed:
        return
    conversion = _conversion(name, tensor.dtype, allowed[0])
    if "float4" in str(tensor.dtype):
        raise mxfp4_refusal(name, tensor.dtype)
    if "float8" in str(tensor.dtype) and "float8" not in _either(allowed):
        raise NotImplementedError(
            f"{name} is {tensor.dtype}, but FP8 is not supported here. {conversion}"
        )
    if remedy is None or tensor.dtype.is_floating_point == allowed[0].is_floating_point:
        remedy = conversion
    raise TypeError(f"{name} is {tensor.dtype}, but it must be {_either(allowed)}. {remedy}")


def _conversion(name: str, dtype: torch.dtype, wanted: torch.dtype) -> str:
    """A bare conversion to or from FP8 would be off by the descale."""
    advice = f"Convert it with {name}.to({wanted})"
    if "float8" in str(wanted):
        return f"{advice}, after dividing its values by any descale that it is to have."
    if "float8" in str(dtype):
        return f"{advice}, and multiply it by any descale that it has."
    return f"{advice}."


def mxfp4_refusal(name: str, dtype: object) -> NotImplementedError:
    return NotImplementedError(
        f"{name} is {dtype}, but MXFP4 is not supported. Use an FP8 dtype, such as "
        "torch.float8_e4m3fn."
    )


def _either(choices: Collection[object]) -> str:
    *others, last = map(str, dict.fromkeys(choices))
    return f"{', '.join(others)} or {last}" if others else last


def check_shape(name: str, tensor: Tensor, shape: Sequence[int], why: str) -> None:
    if tensor.shape != tuple(shape):
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)}, but it must be {tuple(shape)}: {why}."
        )


def broadcasts(shape: Sequence[int], full: Sequence[int | None]) -> bool:
    """Whether a shape can be expanded to the full one, in which None stands for any size."""
    if len(shape) > len(full):
        return False
    for axis in range(-len(shape), 0):
        if full[axis] is not None and shape[axis] != 1 and shape[axis] != full[axis]:
            return False
    return True


def check_writable(name: str, tensor: Tensor) -> None:
    sizes_and_strides = zip(tensor.shape, tensor.stride(), strict=True)
    if tensor.numel() and any(size > 1 and stride == 0 for size, stride in sizes_and_strides):
        raise ValueError(
            f"{name} has strides {tensor.stride()}, so its elements share memory, but it is "
            "written to. Pass a tensor that is not expanded."
        )


def check_apart(outputs: Mapping[str, Tensor], inputs: Mapping[str, Tensor]) -> None:
    """Refuse an output that starts where another tensor does.

    The library looks for overlaps more thoroughly, but only after outputs may have been zeroed.
    """
    starts = {tensor.data_ptr(): name for name, tensor in inputs.items() if tensor.numel()}
    for name, tensor in outputs.items():
        if not tensor.numel() or not tensor.data_ptr():
            continue
        if other := starts.get(tensor.data_ptr()):
            raise ValueError(f"{name} overlaps {other}. Give each output memory of its own.")
        starts[tensor.data_ptr()] = name
