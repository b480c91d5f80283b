"""Checks of a problem's tensors. Errors use the names and the axes that the caller knows."""

import operator
from collections.abc import Mapping

import torch
from torch import Tensor

from rocm_fa import _abi
from rocm_fa._passes import STACKS, Tensors
from rocm_fa._rules import (
    broadcasts,
    check_device,
    check_dtype,
    check_rank,
    check_shape,
    check_tensor,
    check_writable,
)

# What an interface calls a tensor, where that differs from rocm_fa.attention.
Aliases = Mapping[str, str]
NO_ALIASES: Aliases = {}

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (torch.float32, *HALVES)
MASK_TYPES = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_INDEX_TYPES = (torch.int32,)

_DENSE = ("batch", "length", "heads", "head_dim")
_PACKED = ("total", "heads", "head_dim")
_PAGED = ("pages", "page_size", "heads", "head_dim")


def check_problem(tensors: Tensors, aliases: Aliases) -> None:
    for name, tensor in tensors.items():
        check_tensor(aliases.get(name, name), tensor)
    _check_rows(tensors, aliases)
    batch = _check_batches(tensors, aliases)
    if len(tensors) > 3:
        _Extras(tensors, aliases, batch).check()


def check_backward(tensors: Tensors, results: Tensors, gradients: Tensors) -> None:
    """Check out, lse and their gradients, and the tensors to fill, against a sound problem."""
    q = tensors["q"]
    *batch, queries, heads, _ = q.shape
    for name, tensor in results.items():
        check_device(name, check_tensor(name, tensor), q)
        if name in ("out", "dout"):
            check_dtype(name, tensor, (q.dtype,))
            shape = (*batch, queries, heads, tensors["v"].shape[-1])
            check_shape(name, tensor, shape, "like q, with the head dim of v")
        else:
            check_dtype(name, tensor, (torch.float32,))
            check_shape(name, tensor, (*batch, heads, queries), "heads come before queries")
    for source, tensor in gradients.items():
        name = f"d{source}"
        if source not in tensors:
            raise ValueError(f"{name} is given, but {source} is None. Pass both or neither.")
        check_device(name, check_tensor(name, tensor), q)
        check_dtype(name, tensor, FLOATS if source == "bias" else (tensors[source].dtype,))
        check_shape(name, tensor, tensors[source].shape, f"like {source}")
        check_writable(name, tensor)


def key_capacity(tensors: Tensors) -> int:
    """The most keys that one sequence can have."""
    rows = tensors["k"].shape[-3]
    return rows * tensors["block_table"].shape[1] if "block_table" in tensors else rows


def why_no_backward(tensors: Tensors) -> str | None:
    for name in ("block_table", "cache_batch_idx"):
        if name in tensors:
            return f"There is no backward pass with {name}. Gather k and v into plain tensors."
    for name in ("q", "v", *STACKS):
        if name in tensors and (dim := tensors[name].shape[-1]) > _abi.MAX_BACKWARD_HEAD_DIM:
            dim = operator.index(dim)  # a symbolic size has no text
            return (
                f"{name} has a head dim of {dim}, but the backward pass takes at most "
                f"{_abi.MAX_BACKWARD_HEAD_DIM}. Train this layer with another attention back end."
            )
    return None


def _check_rows(tensors: Tensors, aliases: Aliases) -> None:
    q, k, v = tensors["q"], tensors["k"], tensors["v"]
    k_name, v_name = aliases.get("k", "k"), aliases.get("v", "v")
    if q.dtype not in HALVES or not q.dtype == k.dtype == v.dtype:
        for name, tensor in ((aliases.get("q", "q"), q), (k_name, k), (v_name, v)):
            check_dtype(name, tensor, HALVES)
        raise TypeError(
            f"q, {k_name} and {v_name} are {q.dtype}, {k.dtype} and {v.dtype}, but they must have "
            "one dtype."
        )
    if not q.device == k.device == v.device:
        raise ValueError(
            f"q, {k_name} and {v_name} are on {q.device}, {k.device} and {v.device}, but they must "
            "be on one GPU."
        )

    query_axes = _PACKED if "cu_seqlens_q" in tensors else _DENSE
    key_axes = _PACKED if "cu_seqlens_k" in tensors else _DENSE
    key_axes = _PAGED if "block_table" in tensors else key_axes
    q_shape, k_shape, v_shape = q.shape, k.shape, v.shape
    if len(q_shape) != len(query_axes) or not len(k_shape) == len(v_shape) == len(key_axes):
        check_rank("q", q, query_axes)
        check_rank(k_name, k, key_axes)
        check_rank(v_name, v, key_axes)
    *k_sizes, key_dim = k_shape
    *v_sizes, value_dim = v_shape
    if k_sizes != v_sizes:
        raise ValueError(
            f"{v_name} has shape {tuple(v_shape)}, but {k_name} has {tuple(k_shape)}. Only their "
            "head dims may differ."
        )

    queries, heads, head_dim = q_shape[-3], q_shape[-2], q_shape[-1]
    if key_dim != head_dim:
        raise ValueError(f"{k_name} has a head dim of {key_dim}, but q has {head_dim}.")
    if heads and (not k_sizes[-1] or heads % k_sizes[-1]):
        raise ValueError(
            f"q has {heads} heads, but that must be a multiple of the {k_sizes[-1]} of {k_name}. "
            f"The axes are ({', '.join(query_axes)})."
        )
    if not (0 < head_dim <= _abi.MAX_HEAD_DIM and 0 < value_dim <= _abi.MAX_HEAD_DIM):
        error = NotImplementedError if head_dim and value_dim else ValueError
        raise error(
            f"q has a head dim of {head_dim} and {v_name} of {value_dim}, but each must be from 1 "
            f"to {_abi.MAX_HEAD_DIM}."
        )
    if torch.compiler.is_compiling():
        return  # a length may depend on data, so the operator checks it when it runs
    # The library would say so too, but only after a huge output had been allocated.
    if queries > _abi.MAX_LENGTH or q_shape[0] > _abi.MAX_COUNT or heads > _abi.MAX_COUNT:
        raise ValueError(
            f"q has shape {tuple(q_shape)}, but the limits are a length of {_abi.MAX_LENGTH}, and "
            f"{_abi.MAX_COUNT} batches or heads. Split the call."
        )


def _check_batches(tensors: Tensors, aliases: Aliases) -> int:
    """Return the number of sequences."""
    if "cu_seqlens_q" in tensors:
        source, offsets = aliases.get("cu_seqlens_q", "cu_seqlens_q"), tensors["cu_seqlens_q"]
        if offsets.ndim != 1 or not offsets.numel():
            raise ValueError(
                f"{source} has shape {tuple(offsets.shape)}, but it must be (batch + 1,): the row "
                "at which each sequence starts, and then the end of the last."
            )
        batch = offsets.shape[0] - 1
    else:
        source, batch = "q", tensors["q"].shape[0]

    key_batches = tensors["k"].shape[0]
    if "cache_batch_idx" in tensors:
        for name in ("block_table", "cu_seqlens_k"):
            if name in tensors:
                raise ValueError(
                    f"cache_batch_idx and {name} are both given, but each alone says where a "
                    "sequence's keys are. Pass one of them."
                )
    elif "block_table" not in tensors and "cu_seqlens_k" not in tensors and key_batches != batch:
        raise ValueError(
            f"{aliases.get('k', 'k')} has a batch size of {key_batches}, but {source} has {batch}."
        )
    return batch


class _Extras:
    """Checks the optional tensors, once q, k and v are known to be sound."""

    def __init__(self, tensors: Tensors, aliases: Aliases, batch: int) -> None:
        self.tensors, self.aliases, self.batch = tensors, aliases, batch
        self.q = tensors["q"]
        self.heads = self.q.shape[-2]

    def check(self) -> None:
        for field, tensor in self.tensors.items():
            if field not in ("q", "k", "v"):
                name = self.aliases.get(field, field)
                check_device(name, tensor, self.q)
                self._check_one(field, name, tensor)
        if "rotary_cos" in self.tensors:
            self._check_rotary()

    def _check_one(self, field: str, name: str, tensor: Tensor) -> None:
        match field:
            case "cu_seqlens_q" | "cu_seqlens_k":
                check_dtype(name, tensor, _INDEX_TYPES)
                check_shape(name, tensor, (self.batch + 1,), "one more than the batch size")
            case "seqused_k" | "leftpad_k" | "cache_batch_idx":
                check_dtype(name, tensor, _INDEX_TYPES)
                check_shape(name, tensor, (self.batch,), "one for each sequence")
            case "block_table":
                self._check_pages(name, tensor)
            case "alibi_slopes":
                check_dtype(name, tensor, FLOATS)
                shape = (self.batch, self.heads) if tensor.ndim > 1 else (self.heads,)
                if tensor.shape != (1, self.heads):
                    check_shape(name, tensor, shape, "(heads,) or (batch, heads)")
            case "s_aux":
                check_dtype(name, tensor, FLOATS)
                check_shape(name, tensor, (self.heads,), "one for each head of q")
            case "rng_state":
                check_dtype(name, tensor, (torch.int64,))
                check_shape(name, tensor, (2,), "two seeds")
            case "bias":
                check_dtype(name, tensor, FLOATS, "Pass a tensor that hides keys as mask.")
                self._check_plane(name, tensor)
            case "mask":
                check_dtype(name, tensor, MASK_TYPES, "Pass a tensor to be added as bias.")
                self._check_plane(name, tensor)
            case "new_k" | "new_v":
                self._check_new_rows(name, tensor, self.tensors[field.removeprefix("new_")])

    def _check_pages(self, name: str, table: Tensor) -> None:
        check_dtype(name, table, _INDEX_TYPES)
        check_rank(name, table, ("batch", "pages for each sequence"))
        check_shape(name, table, (self.batch, table.shape[1]), "a row for each sequence")
        page_size = self.tensors["k"].shape[1]
        if not page_size or page_size % _abi.PAGE_SIZE_STEP:
            raise ValueError(
                f"{self.aliases.get('k', 'k')} has pages of {page_size} rows, but with {name} that "
                f"must be a positive multiple of {_abi.PAGE_SIZE_STEP}."
            )

    def _check_plane(self, name: str, plane: Tensor) -> None:
        # Where only the device knows the longest sequence, any size may be the right one.
        queries = None if "cu_seqlens_q" in self.tensors else self.q.shape[1]
        scattered = "cu_seqlens_k" in self.tensors or "block_table" in self.tensors
        keys = None if scattered else self.tensors["k"].shape[1]
        full = (self.batch, self.heads, queries, keys)
        if not broadcasts(plane.shape, full):
            sizes = ", ".join("the longest" if size is None else str(size) for size in full)
            raise ValueError(
                f"{name} has shape {tuple(plane.shape)}, but it must broadcast to (batch, heads, "
                f"queries, keys), which is ({sizes})."
            )

    def _check_new_rows(self, name: str, rows: Tensor, cache: Tensor) -> None:
        check_dtype(name, rows, (cache.dtype,))
        check_rank(name, rows, _DENSE)
        shape = (self.batch, self.tensors["new_k"].shape[1], *cache.shape[2:])
        check_shape(name, rows, shape, "q's batch, the new rows, and the cache's heads and dim")
        check_writable(f"{name}_cache", cache)

    def _check_rotary(self) -> None:
        cos, sin = self.tensors["rotary_cos"], self.tensors["rotary_sin"]
        check_dtype("rotary_cos", cos, (self.q.dtype, torch.float32))
        check_rank("rotary_cos", cos, ("positions", "rotary_dim / 2"))
        check_dtype("rotary_sin", sin, (cos.dtype,))
        check_shape("rotary_sin", sin, cos.shape, "like rotary_cos")
        positions, rotary_dim, head_dim = cos.shape[0], 2 * cos.shape[1], self.q.shape[-1]
        if not 0 < rotary_dim <= head_dim or rotary_dim % _abi.ROTARY_DIM_STEP:
            raise ValueError(
                f"rotary_cos has {cos.shape[1]} columns, to rotate {rotary_dim} of each head, but "
                f"that must be a positive multiple of {_abi.ROTARY_DIM_STEP}, and at most the head "
                f"dim of {head_dim}."
            )
        if positions < (capacity := key_capacity(self.tensors)):
            raise ValueError(
                f"rotary_cos has {positions} positions, but it must cover the {capacity} that a "
                "sequence's cache can hold. Lengthen the tables, or slice the cache."
            )
