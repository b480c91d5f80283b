"""flash-attn's four private functions, as the operators torch.ops.flash_attn.*."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.autograd.function import once_differentiable
from torch.library import custom_op

from flash_attn import _gpu
from flash_attn._gpu import Four
from rocm_fa import attention_backward
from rocm_fa._gradients import why_no_gradients

_DRAWS_SEEDS = (torch.Tag.nondeterministic_seeded,)
_GRADIENTS = ("dq", "dk", "dv")
# Arguments of the forward operators that rocm_fa.attention_backward takes by the same names.
_SAVED = ("q", "k", "v", "alibi_slopes", "cu_seqlens_q", "cu_seqlens_k", "seqused_k", "leftpad_k")
_NUMBERS = ("dropout_p", "softmax_scale", "causal", "softcap")


@custom_op("flash_attn::_flash_attn_forward", mutates_args=(), tags=_DRAWS_SEEDS)
def _flash_attn_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    return_softmax: bool,
) -> Four:
    """Return (out, lse, dropout_values, rng_state)."""
    numbers = (dropout_p, softmax_scale, causal, window_size_left, window_size_right, softcap)
    return _gpu.fwd(q, k, v, None, alibi_slopes, *numbers, return_softmax, None)


@custom_op("flash_attn::_flash_attn_varlen_forward", mutates_args=(), tags=_DRAWS_SEEDS)
def _flash_attn_varlen_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int = -1,
    window_size_right: int = -1,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    return_softmax: bool = False,
    block_table: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    zero_tensors: bool = False,
    num_splits: int = 0,
) -> Four:
    """Return (out, lse, dropout_values, rng_state) for packed sequences."""
    return _gpu.varlen_fwd(
        *(q, k, v, None, cu_seqlens_q, cu_seqlens_k, seqused_k, leftpad_k, block_table),
        *(alibi_slopes, max_seqlen_q, max_seqlen_k, dropout_p, softmax_scale, zero_tensors, causal),
        *(window_size_left, window_size_right, softcap, return_softmax, None, num_splits),
    )


@custom_op("flash_attn::_flash_attn_backward", mutates_args=_GRADIENTS)
def _flash_attn_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
) -> Tensor:
    """Fill dq, dk and dv, and return softmax_d."""
    return _gpu.bwd(
        *(dout, q, k, v, out, softmax_lse, dq, dk, dv, alibi_slopes, dropout_p, softmax_scale),
        *(causal, window_size_left, window_size_right, softcap, deterministic, None, rng_state),
    )[-1]


@custom_op("flash_attn::_flash_attn_varlen_backward", mutates_args=_GRADIENTS)
def _flash_attn_varlen_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
    zero_tensors: bool = False,
) -> Tensor:
    """Fill dq, dk and dv for packed sequences, and return softmax_d."""
    return _gpu.varlen_bwd(
        *(dout, q, k, v, out, softmax_lse, dq, dk, dv, cu_seqlens_q, cu_seqlens_k, alibi_slopes),
        *(max_seqlen_q, max_seqlen_k, dropout_p, softmax_scale, zero_tensors, causal),
        *(window_size_left, window_size_right, softcap, deterministic, None, rng_state),
    )[-1]


# ---- What PyTorch needs to trace and differentiate them ----


def _named(operator: Any, values: Sequence[Any]) -> dict[str, Any]:
    """An operator's arguments by name. The dispatcher leaves out the last if they are defaults."""
    defaults = {item.name: item.default_value for item in operator.default._schema.arguments}
    return defaults | dict(zip(defaults, values, strict=False))


def _forward_fake(operator: Any, *values: Any) -> Four:
    given = _named(operator, values)
    q = given["q"]
    *batch, queries, heads, _ = q.shape
    out = q.new_empty((*batch, queries, heads, given["v"].shape[-1]))
    lse = q.new_empty((*batch, heads, queries), dtype=torch.float32)
    dropout_values = q.new_empty(0)
    if given["return_softmax"] and given["dropout_p"]:
        keys = given.get("max_seqlen_k", given["k"].shape[1])
        dropout_values = q.new_empty((*lse.shape, keys), dtype=torch.uint8)
    return out, lse, dropout_values, q.new_empty(2, dtype=torch.int64)


def _keep_draws_apart(
    body: Callable[..., Four], mode: Any, overload: Any, kinds: Any, values: Any, keywords: Any
) -> Any:
    """A compiler merges calls that have the same arguments, so it must see the seeds drawn."""
    if not _named(overload.overloadpacket, values)["dropout_p"]:
        return mode.__torch_dispatch__(overload, kinds, values, keywords)
    with mode:
        return body(*values, **keywords)


def _backward_fake(
    dout: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, softmax_lse: Tensor, *others: Any
) -> Tensor:
    return softmax_lse.new_empty(softmax_lse.shape)


def _save(operator: Any, ctx: Any, inputs: Sequence[Any], output: Four) -> None:
    given = _named(operator, inputs)
    out, lse, dropout_values, rng_state = output
    ctx.save_for_backward(out, lse, rng_state, *map(given.get, _SAVED))
    ctx.options = {name: given[name] for name in _NUMBERS}
    ctx.options["window_size"] = given["window_size_left"], given["window_size_right"]
    ctx.refusal = why_no_gradients({name: x for name, x in given.items() if isinstance(x, Tensor)})
    ctx.mark_non_differentiable(dropout_values)
    ctx.set_materialize_grads(False)


@once_differentiable
def _differentiate(ctx: Any, dout: Tensor | None, dlse: Tensor | None, *_: Any) -> Any:
    if ctx.refusal:
        raise NotImplementedError(ctx.refusal)
    saved = dict(zip(("out", "lse", "rng_state", *_SAVED), ctx.saved_tensors, strict=True))
    dout = torch.zeros_like(saved["out"]) if dout is None else dout
    gradients = attention_backward(dout, dlse=dlse, **saved, **ctx.options)
    return *gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients))


for _function, _operator in (
    (_flash_attn_forward, torch.ops.flash_attn._flash_attn_forward),
    (_flash_attn_varlen_forward, torch.ops.flash_attn._flash_attn_varlen_forward),
):
    _function.register_fake(partial(_forward_fake, _operator))
    _rule = partial(_keep_draws_apart, _function._init_fn)
    _function.register_torch_dispatch(FunctionalTensorMode, _rule)
    _function.register_autograd(_differentiate, setup_context=partial(_save, _operator))
_flash_attn_backward.register_fake(_backward_fake)
_flash_attn_varlen_backward.register_fake(_backward_fake)
