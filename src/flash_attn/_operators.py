"""flash-attn's four private functions, as the operators torch.ops.flash_attn.*."""

from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from flash_attn import _gpu
from flash_attn._gpu import Four

_DRAWS_SEEDS = (torch.Tag.nondeterministic_seeded,)
_GRADIENTS = ("dq", "dk", "dv")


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


def _named(operator: Any, values: tuple[Any, ...]) -> dict[str, Any]:
    """An operator's arguments by name. The dispatcher leaves out the last if they are defaults."""
    schema = operator._opoverload._schema.arguments
    defaults = {argument.name: argument.default_value for argument in schema}
    return defaults | dict(zip(defaults, values, strict=False))


def _register_forward_fake(operator: Any) -> None:
    def fake(*values: Any) -> Four:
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

    operator.register_fake(fake)


def _backward_fake(
    dout: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, softmax_lse: Tensor, *others: Any
) -> Tensor:
    return softmax_lse.new_empty(softmax_lse.shape)


_register_forward_fake(_flash_attn_forward)
_register_forward_fake(_flash_attn_varlen_forward)
_flash_attn_backward.register_fake(_backward_fake)
_flash_attn_varlen_backward.register_fake(_backward_fake)
