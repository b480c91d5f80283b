"""Quantising a tensor to FP8, in plain PyTorch on any device."""

from typing import Literal, get_args

import torch
from torch import Tensor

from rocm_fa._interfaces.descales import block_offsets
from rocm_fa._native import abi
from rocm_fa._problem.elements import FLOAT8_TYPES, MX_TYPES, TERM_TYPES
from rocm_fa._problem.options import read_integer
from rocm_fa._problem.rules import check_dtype, check_rank, check_tensor, mxfp4_refusal
from rocm_fa._problem.shapes import DENSE, PACKED
from rocm_fa._torch.refusal import without_backward

Scaling = Literal["tensor", "head", "mx", "mx_keys"]

_NO_BACKWARD = (
    "rocm_fa.quantize has no backward pass. Train in torch.float16 or torch.bfloat16, or give it a "
    "detached tensor."
)
_SMALLEST = torch.finfo(torch.float32).tiny
_MANTISSA_BITS = 23  # of float32, whose exponent's bias is also that of an MX scale


def quantize(
    x: Tensor,
    dtype: torch.dtype = torch.float8_e4m3fn,
    scaling: Scaling = "tensor",
    *,
    kv_heads: int | None = None,
    cu_seqlens: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return x in an FP8 format, and the descale that attention takes with it.

    Each descale fits its largest finite element into the format. Elements round to nearest, an
    infinity saturates, and NaN stays NaN. If x requires a gradient, backward() raises.

    Args:
        x: (batch, length, heads, dim), or packed (total, heads, dim): float16, bfloat16 or float32.
        dtype: torch.float8_e4m3fn, float8_e4m3fnuz, float8_e5m2 or float8_e5m2fnuz.
        scaling: What shares a descale. "tensor" is all of x, and "head" a sequence's KV head. "mx"
            is 32 columns of a row, for q and k. "mx_keys" is 32 rows of a column, for v.
        kv_heads: For "head", if x is a q whose heads share fewer KV heads.
        cu_seqlens: (batch + 1,): where each sequence of a packed x starts. Without it, x is one
            sequence. With "mx_keys" it is read, which waits for its device.
    """
    _check(x, dtype, scaling, cu_seqlens)
    values, largest = x.detach().float(), torch.finfo(dtype).max
    # The size of descale that each element alone would need.
    needs = values.abs().nan_to_num(nan=0.0, posinf=0.0) / largest
    if scaling == "tensor":
        descale = spread = _factors(torch.nn.functional.pad(needs.flatten(), (0, 1)).amax())
    elif scaling == "head":
        descale, spread = _per_head(needs, _read_kv_heads(kv_heads, x.shape[-2]), cu_seqlens)
    else:
        descale, spread = _per_block(needs, -1 if scaling == "mx" else -3, cu_seqlens)
    narrow = (values / spread).clamp(-largest, largest).to(dtype)
    if x.requires_grad and torch.is_grad_enabled():  # or the layers before it would stop learning
        narrow = without_backward(narrow, [x], _NO_BACKWARD)
    return narrow, descale


def _per_head(needs: Tensor, kv_heads: int, cu_seqlens: Tensor | None) -> tuple[Tensor, Tensor]:
    """The descale, and its value for each element."""
    rows, heads = needs.shape[-3], needs.shape[-2]
    sequence, count = torch.zeros(rows, dtype=torch.int64, device=needs.device), 1
    if cu_seqlens is not None:
        sequence, count = _sequences(rows, cu_seqlens), len(cu_seqlens) - 1
    group = torch.arange(heads, device=needs.device) // max(heads // max(kv_heads, 1), 1)
    most = _most(needs.amax(-1, keepdim=True), -3, sequence, count + 1)
    factors = _factors(_most(most, -2, group, kv_heads))
    descale = factors[..., :count, :, 0].flatten(0, -2).contiguous()
    return descale, factors.index_select(-3, sequence).index_select(-2, group)


def _per_block(needs: Tensor, axis: int, cu_seqlens: Tensor | None) -> tuple[Tensor, Tensor]:
    """The MX scales along an axis, and their value for each element."""
    size = needs.shape[axis]
    places = torch.arange(size, device=needs.device)
    block, count = places // abi.MX_BLOCK, -(-size // abi.MX_BLOCK)
    if cu_seqlens is not None and axis == -3:
        sequence, offsets = _sequences(size, cu_seqlens), block_offsets(cu_seqlens)
        count = int(offsets[-1])
        block = offsets[sequence] + (places - cu_seqlens[sequence]) // abi.MX_BLOCK
        block = block.masked_fill(sequence == len(cu_seqlens) - 1, count)
    bits = _most(needs, axis, block, count + 1).clamp(min=_SMALLEST).view(torch.int32)
    exponents = (bits + (1 << _MANTISSA_BITS) - 1) >> _MANTISSA_BITS  # up to a power of two
    scales = exponents.narrow(axis, 0, count).to(torch.uint8).contiguous().view(MX_TYPES[0])
    return scales, (exponents << _MANTISSA_BITS).view(torch.float32).index_select(axis, block)


def _sequences(rows: int, cu_seqlens: Tensor) -> Tensor:
    """The sequence of each packed row. Those that are in none make one more, which is the last."""
    places = torch.arange(rows, device=cu_seqlens.device)
    return (torch.bucketize(places, cu_seqlens.contiguous(), right=True) - 1) % len(cu_seqlens)


def _most(needs: Tensor, axis: int, groups: Tensor, count: int) -> Tensor:
    """The largest in each of `count` groups along an axis, or zero in an empty group."""
    last = needs.movedim(axis, -1)
    most = last.new_zeros((*last.shape[:-1], count))
    return most.scatter_reduce_(-1, groups.expand_as(last), last, "amax").movedim(-1, axis)


def _factors(needs: Tensor) -> Tensor:
    """Zeros get 1, which suits a cache that is yet to be filled."""
    return needs.clamp(min=_SMALLEST).masked_fill(needs == 0, 1.0)


def _check(x: Tensor, dtype: object, scaling: object, cu_seqlens: Tensor | None) -> None:
    check_dtype("x", check_tensor("x", x), TERM_TYPES)
    if "float4" in str(dtype):
        raise mxfp4_refusal("dtype", dtype)
    if dtype not in FLOAT8_TYPES:
        formats = ", ".join(map(str, FLOAT8_TYPES))
        raise TypeError(f"dtype is {dtype!r}, but it must be one of {formats}.")
    if scaling not in get_args(Scaling):
        raise ValueError(f"scaling is {scaling!r}, but it must be one of {get_args(Scaling)}.")
    if scaling in ("mx", "mx_keys") and not MX_TYPES:
        raise NotImplementedError(
            f"scaling is {scaling!r}, but PyTorch {torch.__version__} has no float8_e8m0fnu for "
            "the scales. Upgrade it to 2.7 or later, or use 'head'."
        )
    if scaling != "tensor":
        check_rank("x", x, PACKED if x.ndim == 3 or cu_seqlens is not None else DENSE)
        if not x.shape[-1]:
            raise ValueError("x has a head dim of 0, but it must be at least 1.")
    if cu_seqlens is not None:
        check_tensor("cu_seqlens", cu_seqlens)
        check_dtype("cu_seqlens", cu_seqlens, (torch.int32, torch.int64))
        if cu_seqlens.ndim != 1 or not len(cu_seqlens) or cu_seqlens.device != x.device:
            raise ValueError(
                f"cu_seqlens has shape {tuple(cu_seqlens.shape)} and is on {cu_seqlens.device}, "
                f"but it must be (batch + 1,), and on {x.device} like x."
            )


def _read_kv_heads(given: object, heads: int) -> int:
    if given is None:
        return heads
    kv_heads = read_integer("kv_heads", given)
    if kv_heads < 1 or heads % kv_heads:
        raise ValueError(f"kv_heads is {kv_heads}, but it must divide the {heads} heads of x.")
    return kv_heads
