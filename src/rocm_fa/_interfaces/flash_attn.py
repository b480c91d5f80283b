"""The dense and variable-length functions of the flash-attn package, with its signatures."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rocm_fa._interfaces.descales import add_block_offsets, with_out_dtype
from rocm_fa._interfaces.flash_dtypes import refuse_float32
from rocm_fa._interfaces.spellings import respell
from rocm_fa._problem.checks import NO_ALIASES, Aliases, check_problem
from rocm_fa._problem.operands import present, unstack
from rocm_fa._problem.options import (
    Options,
    read_integer,
    read_length,
    read_options,
    read_switch,
    with_splits,
)
from rocm_fa._problem.outputs import OUT, OUT_AND_LSE, Wanted
from rocm_fa._problem.rules import check_tensor
from rocm_fa._problem.shapes import key_capacity
from rocm_fa._torch.autocast import autocast
from rocm_fa._torch.dispatch import attend

_KV: Aliases = {"k": "kv", "v": "kv"}
_QKV: Aliases = {"q": "qkv", "k": "qkv", "v": "qkv"}
_VARLEN_QKV: Aliases = {**_QKV, "cu_seqlens_q": "cu_seqlens", "cu_seqlens_k": "cu_seqlens"}


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] | Tensor = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    s_aux: Tensor | None = None,
    out: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    **others: Any,
) -> Any:
    """Attention over q, k and v of shape (batch, length, heads, head_dim).

    The arguments are those of rocm_fa.attention, with the diagonal at the bottom right, and:

    Args:
        deterministic: Either value will do: results are always deterministic.
        return_attn_probs: Whether to return (out, lse, dropout_values) instead of out.
            dropout_values is empty without dropout. With it, it is uint8, (batch, heads, queries,
            keys), and a weight was kept where its value is at most floor(255 * (1 - dropout_p)).
        others: The keywords of other releases and forks, such as num_splits, fa_version, and
            return_softmax_lse, which returns (out, lse).
    """
    options = read_options(dropout_p, softmax_scale, causal, window_size, softcap)
    tensors = present(
        {"q": q, "k": k, "v": v},
        alibi_slopes=alibi_slopes,
        s_aux=s_aux,
        q_descale=q_descale,
        k_descale=k_descale,
        v_descale=v_descale,
    )
    return _run(
        tensors, options, deterministic, return_attn_probs, others, NO_ALIASES, None, out, out_dtype
    )


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] | Tensor = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    s_aux: Tensor | None = None,
    **others: Any,
) -> Any:
    """flash_attn_func, with k and v stacked as (batch, keys, 2, kv_heads, head_dim)."""
    options = read_options(dropout_p, softmax_scale, causal, window_size, softcap)
    _check_stack("kv", kv, ("batch", "length"))
    tensors = present({"q": q, "kv": kv}, alibi_slopes=alibi_slopes, s_aux=s_aux)
    return _run(tensors, options, deterministic, return_attn_probs, others, _KV)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] | Tensor = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    s_aux: Tensor | None = None,
    **others: Any,
) -> Any:
    """flash_attn_func, with q, k and v stacked as (batch, length, 3, heads, head_dim)."""
    options = read_options(dropout_p, softmax_scale, causal, window_size, softcap)
    _check_stack("qkv", qkv, ("batch", "length"))
    tensors = present({"qkv": qkv}, alibi_slopes=alibi_slopes, s_aux=s_aux)
    return _run(tensors, options, deterministic, return_attn_probs, others, _QKV)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor | None,
    max_seqlen_q: int | Tensor | None,
    max_seqlen_k: int | Tensor | None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] | Tensor = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    *,
    s_aux: Tensor | None = None,
    seqused_k: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    out: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    v_descale_offsets: Tensor | None = None,
    **others: Any,
) -> Any:
    """flash_attn_func for sequences that lie end to end in tensors of (total, heads, head_dim).

    Sequence b has the rows from cu_seqlens[b] up to cu_seqlens[b + 1]. lse is (heads, total_q), and
    dropout_values is (heads, total_q, max_seqlen_k). That is the only use of the longest lengths.
    With block_table, k and v are (pages, page_size, kv_heads, head_dim).
    """
    options = read_options(dropout_p, softmax_scale, causal, window_size, softcap)
    _read_longest("max_seqlen_q", max_seqlen_q)
    longest = _read_longest("max_seqlen_k", max_seqlen_k)
    tensors = present(
        {"q": q, "k": k, "v": v, "cu_seqlens_q": cu_seqlens_q},
        cu_seqlens_k=cu_seqlens_k,
        block_table=block_table,
        alibi_slopes=alibi_slopes,
        s_aux=s_aux,
        seqused_k=seqused_k,
        leftpad_k=leftpad_k,
        q_descale=q_descale,
        k_descale=k_descale,
        v_descale=v_descale,
        v_descale_offsets=v_descale_offsets,
    )
    if v_descale is not None:
        add_block_offsets(tensors)
    return _run(
        tensors,
        options,
        deterministic,
        return_attn_probs,
        others,
        NO_ALIASES,
        longest,
        out,
        out_dtype,
    )


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int | Tensor | None,
    max_seqlen_k: int | Tensor | None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] | Tensor = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    s_aux: Tensor | None = None,
    seqused_k: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    **others: Any,
) -> Any:
    """flash_attn_varlen_func, with k and v stacked as (total, 2, kv_heads, head_dim)."""
    options = read_options(dropout_p, softmax_scale, causal, window_size, softcap)
    _check_stack("kv", kv, ("total",))
    _read_longest("max_seqlen_q", max_seqlen_q)
    longest = _read_longest("max_seqlen_k", max_seqlen_k)
    required = {"q": q, "kv": kv, "cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    tensors = present(
        required, alibi_slopes=alibi_slopes, s_aux=s_aux, seqused_k=seqused_k, leftpad_k=leftpad_k
    )
    return _run(tensors, options, deterministic, return_attn_probs, others, _KV, longest)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int | Tensor | None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] | Tensor = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    s_aux: Tensor | None = None,
    seqused_k: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    **others: Any,
) -> Any:
    """flash_attn_varlen_func, with q, k and v stacked as (total, 3, heads, head_dim)."""
    options = read_options(dropout_p, softmax_scale, causal, window_size, softcap)
    _check_stack("qkv", qkv, ("total",))
    longest = _read_longest("max_seqlen", max_seqlen)
    required = {"qkv": qkv, "cu_seqlens_q": cu_seqlens, "cu_seqlens_k": cu_seqlens}
    tensors = present(
        required, alibi_slopes=alibi_slopes, s_aux=s_aux, seqused_k=seqused_k, leftpad_k=leftpad_k
    )
    return _run(tensors, options, deterministic, return_attn_probs, others, _VARLEN_QKV, longest)


def _run(
    tensors: dict[str, Tensor],
    options: Options,
    deterministic: object,
    return_attn_probs: object,
    others: dict[str, Any],
    aliases: Aliases,
    longest_keys: int | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Any:
    first = aliases.get("q", "q")
    q = tensors[first]
    refuse_float32(first, q)
    if deterministic is not False:
        read_switch("deterministic", deterministic)
    with_lse = False
    if others:
        given = {name: tensors.get(name) for name in ("s_aux", "block_table")}
        given = respell(others, **given, out=out, num_splits=None, return_softmax_lse=False)
        out, with_lse = given["out"], read_switch("return_lse", given["return_softmax_lse"])
        tensors = present(tensors, s_aux=given["s_aux"], block_table=given["block_table"])
        options = with_splits(options, given["num_splits"])
    into = None if out is None else {"out": out}
    if return_attn_probs is False or not read_switch("return_attn_probs", return_attn_probs):
        wanted = with_out_dtype(OUT_AND_LSE if with_lse else OUT, out_dtype, q, out)
        found = attend(tensors, options, wanted, aliases, None, into)
        return tuple(found) if with_lse else found[0]
    if not options.dropout_p:
        wanted = with_out_dtype(OUT_AND_LSE, out_dtype, q, out)
        out, lse = attend(tensors, options, wanted, aliases, None, into)
        return out, lse, out.new_empty(0)
    if longest_keys is None:
        tensors = autocast(tensors)
        parts = unstack(tensors)
        check_problem(parts, aliases)
        longest_keys = key_capacity(parts)
    wanted = Wanted(("out", "lse", "dropout_values"), dropout_columns=longest_keys)
    wanted = with_out_dtype(wanted, out_dtype, q, out)
    return tuple(attend(tensors, options, wanted, aliases, None, into))


def _check_stack(name: str, value: object, leading_axes: Sequence[str]) -> None:
    shape, parts = check_tensor(name, value).shape, len(name)
    if len(shape) != len(leading_axes) + 3 or shape[-3] != parts:
        raise ValueError(
            f"{name} has shape {tuple(shape)}, but it must be ({', '.join(leading_axes)}, "
            f"{parts}, heads, head_dim)."
        )


def _read_longest(name: str, value: object) -> int | None:
    """The length, or None if reading it would stall a device or break a compiled graph."""
    if value is None:
        return None
    is_compiling = torch.compiler.is_compiling()
    if not isinstance(value, Tensor):
        # In a graph it may have come from .item(), and then cannot be compared.
        return read_integer(name, value) if is_compiling else read_length(name, value)
    if value.is_cpu and not is_compiling:
        return read_length(name, value)
    if value.numel() != 1 or value.is_floating_point():
        raise TypeError(
            f"{name} is a {value.dtype} tensor of shape {tuple(value.shape)}, but it must be "
            "one integer."
        )
    return None
