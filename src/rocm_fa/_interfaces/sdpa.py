"""PyTorch's scaled_dot_product_attention, whose tensors are (..., heads, length, dim)."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rocm_fa._compat import is_any_autocast_on
from rocm_fa._interfaces.sdpa_checks import check_call, check_triangle, is_canonical, outer_shape
from rocm_fa._interfaces.sdpa_layout import Layout, finish, has_heads_first, pytorchs_layout
from rocm_fa._native import abi
from rocm_fa._problem.options import Options, read_sdpa_options, read_switch, with_flags
from rocm_fa._problem.outputs import OUT, Wanted
from rocm_fa._problem.shapes import Tensors
from rocm_fa._torch.autocast import autocast_dtype
from rocm_fa._torch.dispatch import Attend, attend, attend_through, needs_autograd

_HEADS_FIRST = Wanted(heads_first=True)
_REFUSALS = (TypeError, ValueError, NotImplementedError)

# Given a sound call and whether its heads are grouped, it gives a reason not to run it, or None.
Objector = Callable[[Tensors, Options, bool], str | None]
_Run = Callable[[dict[str, Tensor]], Tensor]  # from a problem to its output


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """torch.nn.functional's function of this name, in memory that is linear in the lengths.

    Args:
        query: (..., heads, queries, head_dim), float16, bfloat16, or without gradients float32.
            The axes before the last two are optional, and broadcast among query, key and value.
        key: (..., heads, keys, head_dim).
        value: (..., heads, keys, value_dim).
        attn_mask: Broadcasts to (..., heads, queries, keys). Booleans show a key where they are
            true, and floats are added to the scores. A query that sees no key gives zeros.
        dropout_p: The probability of dropping each weight.
        is_causal: Whether query i sees only the keys up to key i.
        scale: 1 / sqrt(head_dim) if None.
        enable_gqa: Whether the heads of key and value need only divide those of query.

    Returns:
        (..., heads, queries, value_dim), with heads and queries ordered in memory as query's are.
    """
    out = serve(None, query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    assert not isinstance(out, str)
    return out


def serve(
    objector: Objector | None,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
    *,
    narrow: torch.dtype | None = None,
) -> Tensor | str:
    """Run a call. With an objector, return why it cannot be run instead of raising that.

    With `narrow`, a float32 call is computed in that type, and its result is float32 again.
    """
    tensors = {"q": query, "k": key, "v": value}
    try:
        options = read_sdpa_options(dropout_p, is_causal, scale)
        grouped = read_switch("enable_gqa", enable_gqa)
        if attn_mask is not None:
            options = _add_mask(tensors, options, attn_mask)
        if torch.compiler.is_dynamo_compiling() or is_any_autocast_on():
            _autocast(tensors, with_mask=objector is not None)
    except _REFUSALS as error:
        if objector is None:
            raise
        return str(error.args[0])
    if narrow is not None and getattr(tensors["q"], "dtype", None) == torch.float32:
        return _translate(_narrowing(narrow), tensors, options, grouped, objector)
    out: Tensor | str = attend_through(_translate, _course, tensors, options, grouped, objector)
    return out


def _narrowing(dtype: torch.dtype) -> Attend:
    def narrowed(problem: dict[str, Tensor], *others: Any, **keywords: Any) -> list[Tensor]:
        rows = {name: problem[name].to(dtype) for name in ("q", "k", "v")}
        return [out.float() for out in attend(problem | rows, *others, **keywords)]

    return narrowed


def _translate(
    attend: Attend,
    tensors: dict[str, Tensor],
    options: Options,
    grouped: bool,
    objector: Objector | None,
) -> Tensor | str:
    try:
        check_call(tensors, grouped)
    except _REFUSALS as error:
        if objector is None:
            raise
        return str(error.args[0])
    if objector is not None and (reason := objector(tensors, options, grouped)) is not None:
        return reason
    if "mask" in tensors and not torch.compiler.is_compiling() and needs_autograd(tensors):
        tensors["mask"] = _own_copy(tensors["mask"])
    layout = pytorchs_layout(tensors, options, grouped) if objector else Layout.HEADS_AS_QUERY
    wanted = _HEADS_FIRST if has_heads_first(layout, tensors["q"]) else OUT
    out = _compute(
        lambda problem: attend(problem, options, wanted, is_transposed=True)[0], tensors, grouped
    )
    return finish(out, layout, tensors["q"])


def _course(
    tensors: Tensors, options: Options, grouped: bool, objector: Objector | None
) -> tuple[Layout, bool] | None:
    """What `_translate` decides by sizes and strides, or None if it does more than transpose."""
    if not is_canonical(tensors, grouped) or (
        objector and objector(tensors, options, grouped) is not None
    ):
        return None
    query = tensors["q"]
    layout = pytorchs_layout(tensors, options, grouped) if objector else Layout.HEADS_AS_QUERY
    strides = query.stride()
    if layout is Layout.LIKE_QUERY and (0 in strides or strides[0] < max(strides)):
        return None  # `finish` may copy
    return layout, has_heads_first(layout, query)


def _own_copy(mask: Tensor) -> Tensor:
    """PyTorch keeps a converted copy, so a program may refill its mask before backward()."""
    return _distinct(mask).clone()


def _distinct(mask: Tensor) -> Tensor:
    """Without the axes along which it is only expanded."""
    for axis in range(mask.ndim):
        if not mask.stride(axis) and mask.shape[axis] > 1:
            mask = mask.narrow(axis, 0, 1)
    return mask


def is_causal_bias(mask: object) -> bool:
    """Whether it is one of PyTorch's masks that stand for a triangle and hold no values."""
    if mask is None or type(mask) is Tensor:
        return False
    module = sys.modules.get("torch.nn.attention.bias")  # importing it takes seconds
    return module is not None and isinstance(mask, module.CausalBias)


def _add_mask(tensors: dict[str, Tensor], options: Options, mask: Any) -> Options:
    if not is_causal_bias(mask):
        tensors["mask" if getattr(mask, "dtype", None) == torch.bool else "bias"] = mask
        return options
    if options.flags & abi.CAUSAL:
        raise ValueError("attn_mask is a CausalBias and is_causal is True. Pass one of them.")
    flags = options.flags | abi.CAUSAL
    if mask.variant.name == "LOWER_RIGHT":
        check_triangle(mask, tensors)
        flags &= ~abi.TOP_LEFT
    return with_flags(options, flags)


def _autocast(tensors: dict[str, Tensor], with_mask: bool) -> None:
    """As PyTorch does. A converted mask may be quadratic, so only the switch goes that far."""
    for name in ("q", "k", "v", "bias") if with_mask and "bias" in tensors else ("q", "k", "v"):
        given = tensors[name]
        if isinstance(given, Tensor) and given.is_floating_point() and given.dtype != torch.float64:
            dtype = autocast_dtype(given)
            if dtype is not None and dtype != given.dtype:
                is_constant = name == "bias" and not given.requires_grad
                tensors[name] = (_distinct(given) if is_constant else given).to(dtype)


def _compute(attend: _Run, tensors: dict[str, Tensor], grouped: bool) -> Tensor:
    """Broadcast a sound call by views."""
    if is_canonical(tensors, grouped):
        return attend(tensors)
    outer = outer_shape(tensors, grouped)
    *batch, heads = (1, 1, *outer)[-max(len(outer), 2) :]
    rank = len(batch) + 3
    views = {
        name: tensor if tensor.ndim == rank else tensor[(None,) * (rank - tensor.ndim)]
        for name, tensor in tensors.items()
    }
    key_heads, value_heads = views["k"].shape[-3], views["v"].shape[-3]
    if key_heads == value_heads or value_heads == 1:
        kv_heads = key_heads
    else:
        kv_heads = value_heads if key_heads == 1 else math.lcm(key_heads, value_heads)
    views["q"] = _spread(views["q"], batch, heads)
    for name in ("k", "v"):
        views[name] = _spread(views[name], batch, kv_heads)
    out = _attend_batches(attend, views)
    return out if len(outer) >= 2 else out[(0,) * (2 - len(outer))]


def _spread(rows: Tensor, batch: list[int], heads: int) -> Tensor:
    own = rows.shape[-3]
    if own != heads and own != 1:  # key and value are grouped differently
        rows = rows.repeat_interleave(heads // own, dim=-3)
    shape = (*batch, heads, rows.shape[-2], rows.shape[-1])
    return rows if rows.shape == shape else rows.expand(shape)


def _attend_batches(attend: _Run, views: dict[str, Tensor]) -> Tensor:
    """The library has one batch axis. Merge the others into it, unless that would copy a mask."""
    batch = views["q"].shape[:-3]
    if len(batch) == 1:
        return attend(views)
    plane = views["mask"] if "mask" in views else views.get("bias")
    if not math.prod(batch):
        plane = None
        views = {name: view.expand(*batch, -1, -1, -1) for name, view in views.items()}
    sizes, axes = views["q"].shape, list(range(len(batch)))
    if plane is None or _merges(plane, sizes, axes):
        merged = {name: view.flatten(0, -4) for name, view in views.items()}
        return torch.unflatten(attend(merged), 0, batch)
    # As in Swin, the mask is shared along some axes. Those that are like the heads' join that one.
    # Each size is branched on, since PyTorch 2.8 cannot compare two symbolic booleans.
    shared = [axis for axis in [*axes, len(batch)] if plane.shape[axis] == 1]
    own = [axis for axis in [*axes, len(batch)] if axis not in shared]
    heads, batches = (shared, own) if len(batch) in shared else (own, shared)
    if batches and _merges(plane, sizes, batches) and _merges(plane, sizes, heads):
        return _attend_regrouped(attend, views, batches, heads)
    # Unlike indexing, unbind makes no full-sized gradient for each part.
    parts = {name: view.unbind() for name, view in views.items()}
    slices = [
        {name: part[index % len(part)] for name, part in parts.items()} for index in range(batch[0])
    ]
    return torch.stack([_attend_batches(attend, piece) for piece in slices])


def _merges(plane: Tensor, sizes: Sequence[int], axes: Sequence[int]) -> bool:
    """Whether these axes of a mask can be viewed as one, which broadcasts to their `sizes`."""
    axes = [axis for axis in axes if sizes[axis] != 1]
    own = [axis for axis in axes if plane.shape[axis] != 1]
    return (not own or own == axes) and all(
        plane.stride(own[at - 1]) == plane.stride(own[at]) * sizes[own[at]]
        for at in range(1, len(own))
    )


def _attend_regrouped(
    attend: _Run, views: dict[str, Tensor], batches: list[int], heads: list[int]
) -> Tensor:
    """Make one batch axis of the axes `batches`, and one axis of heads of the axes `heads`."""
    sizes = views["q"].shape
    order = [*batches, *heads, len(sizes) - 2, len(sizes) - 1]
    regrouped = {
        name: view.permute(order).flatten(len(batches), -3).flatten(0, -4)
        for name, view in views.items()
    }
    out = attend(regrouped)
    out = out.view([*[sizes[axis] for axis in order[:-1]], out.shape[-1]])
    return out.permute([order.index(axis) for axis in range(len(order))]).contiguous()
