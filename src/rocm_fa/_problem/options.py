"""Checks of the arguments that are not tensors. None of this needs PyTorch."""

import math
import operator
from typing import Any, NamedTuple

from rocm_fa._native import abi

_LARGEST_FLOAT32 = (2 - 2**-23) * 2**127
DEFAULT_BLOCK_SIZE = (128, 128)


class Options(NamedTuple):
    """The fields of rocm_fa_attention that are no tensors, by their names there."""

    flags: int = 0
    scale: float = 0.0  # counts only under the flag LITERAL_SCALE
    window_left: int = 0
    window_right: int = 0
    softcap: float = 0.0
    mask_fill: float = -math.inf
    dropout_p: float = 0.0
    splits: int = 0
    kernel: str = ""  # one that the library offers for the problem, in place of its own choice
    block_queries: int = 0  # these two only with a block_mask
    block_keys: int = 0


_FULL, _CAUSAL = Options(), Options(abi.CAUSAL)
_SDPA_FULL, _SDPA_CAUSAL = Options(abi.TOP_LEFT), Options(abi.TOP_LEFT | abi.CAUSAL)


def with_flags(options: Options, flags: int) -> Options:
    # PyTorch 2.8 can compile neither _replace nor a slice.
    _, *others = options
    return Options(flags, *others)  # type: ignore[arg-type]


def with_splits(options: Options, num_splits: object) -> Options:
    values = {name: options[index] for index, name in enumerate(Options._fields)}
    return Options(**values | {"splits": _read_splits(num_splits)})  # type: ignore[arg-type]


def with_blocks(options: Options, size: tuple[int, int]) -> Options:
    values = {name: options[index] for index, name in enumerate(Options._fields)}
    return Options(**values | {"block_queries": size[0], "block_keys": size[1]})  # type: ignore[arg-type]


def read_block_size(value: Any) -> tuple[int, int]:
    sides = value if isinstance(value, (tuple, list)) else (value, value)
    size = [read_integer("block_size", side) for side in sides]
    step = abi.BLOCK_SIZE_STEP
    if len(size) != 2 or any(not 0 < side <= abi.MAX_LENGTH or side % step for side in size):
        raise ValueError(
            f"block_size is {value!r}, but it must be (queries, keys), each a multiple of {step} "
            f"from {step} to {abi.MAX_LENGTH}."
        )
    return size[0], size[1]


def read_options(
    dropout_p: object,
    softmax_scale: object,
    causal: object,
    window_size: object,
    softcap: object,
    alignment: object = "bottom_right",
    mask_fill: object = -math.inf,
    num_splits: object = 0,
) -> Options:
    # The usual call takes a shorter way to the same result.
    if (
        (causal is True or causal is False)
        and type(dropout_p) is float
        and type(softcap) is float
        and type(mask_fill) is float
        and type(num_splits) is int
        and not (dropout_p or softcap or num_splits)
        and mask_fill == -math.inf
        and alignment == "bottom_right"
        and _read_window(window_size) == (-1, -1)
    ):
        usual = _CAUSAL if causal else _FULL
        if softmax_scale is None:
            return usual
        return Options(usual.flags | abi.LITERAL_SCALE, _read_scale("softmax_scale", softmax_scale))

    flags = abi.CAUSAL if read_switch("causal", causal) else 0
    if alignment == "top_left":
        flags |= abi.TOP_LEFT
    elif alignment != "bottom_right":
        raise ValueError(
            f"alignment is {alignment!r}, but it must be 'bottom_right' or 'top_left'."
        )

    scale = 0.0
    if softmax_scale is not None:
        flags |= abi.LITERAL_SCALE
        scale = _read_scale("softmax_scale", softmax_scale)

    # No sequence is long enough to show that a side was cut to fit its field.
    left, right = _read_window(window_size)
    window_left = window_right = 0
    if left >= 0:
        flags |= abi.WINDOW_LEFT
        window_left = min(left, abi.MAX_LENGTH)
    if right >= 0:
        flags |= abi.WINDOW_RIGHT
        window_right = min(right, abi.MAX_LENGTH)

    cap = 0.0 if softcap is None else _read_number("softcap", softcap)
    if cap and not 1e-37 <= cap <= 1e37:
        raise ValueError(f"softcap is {cap}, but it must be from 1e-37 to 1e37, or 0.0 for none.")
    fill = _read_number("mask_fill", mask_fill)
    if fill != -math.inf and not abs(fill) <= _LARGEST_FLOAT32:
        raise ValueError(f"mask_fill is {fill}, but it must be a finite float32, or -inf.")
    probability = 0.0 if dropout_p is None else _read_dropout(dropout_p)
    splits = _read_splits(num_splits)
    return Options(flags, scale, window_left, window_right, cap, fill, probability, splits)


def read_sdpa_options(dropout_p: object, is_causal: object, scale: object) -> Options:
    causal = read_switch("is_causal", is_causal)
    if scale is None and type(dropout_p) is float and not dropout_p:
        return _SDPA_CAUSAL if causal else _SDPA_FULL
    flags = abi.TOP_LEFT | (abi.CAUSAL if causal else 0)
    factor = 0.0
    if scale is not None:
        flags |= abi.LITERAL_SCALE
        factor = _read_scale("scale", scale)
    return Options(flags, factor, dropout_p=_read_dropout(dropout_p))


def read_switch(name: str, value: object) -> bool:
    if value is True or value is False:
        return value
    _refuse_device_tensor(name, value)
    # A stray positional argument, such as a window, or the string "False", would count as true.
    if value is None or (not getattr(value, "ndim", 0) and value in (0, 1)):
        return bool(value)
    raise TypeError(f"{name} is {value!r}, but it must be True or False.")


def read_integer(name: str, value: Any) -> int:
    if type(value) is int:
        return value
    _refuse_device_tensor(name, value)
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}, but it must be an integer.") from None


def read_length(name: str, value: object) -> int:
    length = read_integer(name, value)
    if length < 0:
        raise ValueError(f"{name} is {length}, but it must be at least 0.")
    return length


def _read_splits(value: object) -> int:
    splits = 0 if value is None else read_integer("num_splits", value)
    if not 0 <= splits <= abi.MAX_SPLITS:
        raise ValueError(
            f"num_splits is {splits}, but it must be from 1 to {abi.MAX_SPLITS}, or 0 to let "
            "rocm-fa choose."
        )
    return splits


def _read_scale(name: str, value: object) -> float:
    scale = _read_number(name, value)
    if not abs(scale) <= abi.MAX_SCALE:
        raise ValueError(f"{name} is {scale}, but it must be from -2e38 to 2e38.")
    return scale


def _read_dropout(value: object) -> float:
    probability = _read_number("dropout_p", value)
    if not 0 <= probability <= 1:
        raise ValueError(f"dropout_p is {probability}, but it must be from 0 to 1.")
    return probability


def _read_number(name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if getattr(value, "requires_grad", False):
        raise ValueError(f"{name} requires grad, but it would get none. Pass a plain number.")
    _refuse_device_tensor(name, value)
    if not isinstance(value, (str, bytes)):
        try:
            return float(value)
        except OverflowError:
            raise ValueError(f"{name} is too large for a float.") from None
        except (TypeError, ValueError, RuntimeError):
            pass
    raise TypeError(f"{name} is {value!r}, but it must be a number.")


def _read_window(window_size: Any) -> tuple[int, int]:
    if window_size is None or (type(window_size) is int and window_size == -1):
        return -1, -1
    try:
        left, right, *sinks = window_size
    except (TypeError, ValueError):
        left, right, sinks = "", "", []
    if sinks and sinks != [0]:  # aiter's third number counts leading keys that are always seen
        left = ""
    if type(left) is not int or type(right) is not int:
        left, right = (-1 if left is None else left), (-1 if right is None else right)
        _refuse_device_tensor("window_size", left)
        _refuse_device_tensor("window_size", right)
        try:
            left, right = operator.index(left), operator.index(right)
        except TypeError:
            raise TypeError(
                f"window_size is {window_size!r}, but it must be two integers: how many keys a "
                "query sees to the left and to the right of its own, with -1 for no limit."
            ) from None
    if left < -1 or right < -1:
        raise ValueError(
            f"window_size is ({left}, {right}), but each side must be at least 0, or -1 for no "
            "limit."
        )
    return left, right


def _refuse_device_tensor(name: str, value: Any) -> None:
    if not getattr(value, "is_cpu", True):
        raise TypeError(
            f"{name} is a tensor on {value.device}, and reading it would stall that device. "
            "Pass Python values, such as those from its .tolist()."
        )
