"""Writing packed rows to a paged cache, as a serving engine does before it attends."""

import torch
from torch import Tensor

from rocm_fa._problem.elements import FLOAT8_TYPES, MX_TYPES, TERM_TYPES
from rocm_fa._problem.float8 import refuse_bytes
from rocm_fa._problem.rules import broadcasts, check_dtype, check_rank, check_shape, check_tensor
from rocm_fa._problem.shapes import PACKED, PAGED
from rocm_fa._torch.cache_write import write

_INDEX_TYPES = (torch.int64, torch.int32)


def write_kv_cache(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slots: Tensor,
    *,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
) -> None:
    """Copy row i of k and of v to row slots[i] % page_size of page slots[i] // page_size.

    It is one launch that never waits for the GPU, and autograd does not record it.

    Args:
        k, v: (total, kv_heads, dim): float16, bfloat16, float32 or FP8. Each has its own dim.
        k_cache, v_cache: (pages, page_size, kv_heads, dim), with the first three axes in any order
            in memory. Rows are contiguous, and start and end at multiples of 16 bytes. Where
            v_cache is some columns of k_cache, those get the key. They have the dtype of k, or an
            FP8 one, to which wider rows are rounded to nearest, with saturation.
        slots: (total,), int32 or int64. A row whose slot is negative or past the cache is skipped.
            The others must differ.
        k_descale, v_descale: float32 that broadcasts to (kv_heads,). Rows that are quantised are
            first divided by these.
    """
    check_dtype("k", check_tensor("k", k), TERM_TYPES + FLOAT8_TYPES)
    check_tensor("k_cache", k_cache)
    quantises = k_cache.dtype in FLOAT8_TYPES and k.dtype not in FLOAT8_TYPES
    stored = (k_cache.dtype if quantises else k.dtype,)
    _check_beside(k, "v", v, (k.dtype,))
    if k_cache.dtype not in stored:  # a converted cache would be a copy
        refuse_bytes("k_cache", k_cache)
        raise TypeError(
            f"k is {k.dtype} and k_cache is {k_cache.dtype}, but rows must have the dtype of their "
            "cache, or be wider than an FP8 one. Convert k and v, with any descales that they have."
        )
    _check_beside(k, "k_cache", k_cache, stored)
    _check_beside(k, "v_cache", v_cache, stored)
    _check_beside(k, "slots", slots, _INDEX_TYPES)
    check_rank("k", k, PACKED)
    check_rank("v", v, PACKED)
    check_rank("k_cache", k_cache, PAGED)
    (total, heads, key_dim), value_dim = k.shape, v.shape[2]
    pages, page_size, _, _ = k_cache.shape
    check_shape("v", v, (total, heads, value_dim), "the rows and heads of k")
    check_shape("k_cache", k_cache, (pages, page_size, heads, key_dim), "the heads and dim of k")
    why = "the pages of k_cache, and the heads and dim of v"
    check_shape("v_cache", v_cache, (pages, page_size, heads, value_dim), why)
    check_shape("slots", slots, (total,), "one for each row of k")
    for name, descale in (("k_descale", k_descale), ("v_descale", v_descale)):
        if descale is not None:
            _check_descale(k, name, descale, quantises)
    write(k, v, k_cache, v_cache, slots, k_descale, v_descale)


def _check_beside(k: Tensor, name: str, tensor: Tensor, dtypes: tuple[torch.dtype, ...]) -> None:
    check_dtype(name, check_tensor(name, tensor), dtypes)
    if tensor.device != k.device:
        raise ValueError(
            f"{name} is on {tensor.device}, but k is on {k.device}. Move it with .to(k.device)."
        )


def _check_descale(k: Tensor, name: str, descale: Tensor, quantises: bool) -> None:
    if not quantises:
        raise ValueError(
            f"{name} is given, but k and the caches are all {k.dtype}, so rows are copied as they "
            "are. Leave it None."
        )
    if check_tensor(name, descale).dtype in MX_TYPES:
        raise NotImplementedError(
            f"{name} holds MX scales, which a paged cache cannot have. Give it float32 descales."
        )
    _check_beside(k, name, descale, (torch.float32,))
    if not broadcasts(descale.shape, (1, k.shape[1])):
        raise ValueError(
            f"{name} has shape {tuple(descale.shape)}, but it must broadcast to (kv_heads,), which "
            f"is ({k.shape[1]},)."
        )
