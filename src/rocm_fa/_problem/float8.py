"""What 8-bit tensors and their descales need and exclude."""

from collections.abc import Mapping

import torch
from torch import Tensor

from rocm_fa._problem.elements import FLOAT8_TYPES, HALF_TYPES, MX_TYPES
from rocm_fa._problem.rules import check_dtype, mxfp4_refusal
from rocm_fa._problem.shapes import Tensors

_DESCALES = {"q_descale": "q", "k_descale": "k", "v_descale": "v"}


def is_mx(descale: object) -> bool:
    return isinstance(descale, Tensor) and descale.dtype in MX_TYPES


def has_packed_mx_values(tensors: Tensors) -> bool:
    """Whether the problem needs v_descale_offsets."""
    is_packed = "cu_seqlens_k" in tensors and "block_table" not in tensors
    return is_packed and is_mx(tensors.get("v_descale"))


def refuse_bytes(name: str, rows: Tensor) -> None:
    """Serving engines hold an FP8 cache as bytes, and converting those would give nonsense."""
    if rows.dtype == torch.uint8:
        raise TypeError(
            f"{name} is torch.uint8, but it must have a floating-point type. If its bytes are "
            f"FP8, name their format, as in {name}.view(torch.float8_e4m3fn)."
        )


def check_row_types(tensors: Tensors, aliases: Mapping[str, str]) -> bool:
    """Return whether q, k and v are a sound 8-bit problem's, or False if none of them is 8-bit."""
    names = [aliases.get(name, name) for name in ("q", "k", "v")]
    q, k, v = tensors["q"], tensors["k"], tensors["v"]
    for descale, name in _DESCALES.items():
        # Other libraries keep two 4-bit elements in each uint8.
        if tensors[name].dtype == torch.uint8 and is_mx(tensors.get(descale)):
            raise mxfp4_refusal(aliases.get(name, name), "torch.uint8 with MX scales")
        refuse_bytes(aliases.get(name, name), tensors[name])
    if q.dtype not in FLOAT8_TYPES and k.dtype not in FLOAT8_TYPES and v.dtype not in FLOAT8_TYPES:
        return False
    for index, tensor in enumerate((q, k, v)):
        check_dtype(names[index], tensor, HALF_TYPES + FLOAT8_TYPES)
    if k.dtype != v.dtype or (q.dtype in FLOAT8_TYPES and q.dtype != k.dtype):
        raise TypeError(
            f"{names[0]}, {names[1]} and {names[2]} are {q.dtype}, {k.dtype} and {v.dtype}, but "
            "keys and values must have one FP8 format, and queries must have it too or be 16-bit."
        )
    return True


def check_descales(tensors: Tensors, aliases: Mapping[str, str]) -> None:
    for descale, name in _DESCALES.items():
        if descale not in tensors:
            continue
        if tensors[name].dtype not in FLOAT8_TYPES:
            raise ValueError(
                f"{descale} is given, but {aliases.get(name, name)} is {tensors[name].dtype}. Only "
                "FP8 tensors have descales, so leave it None."
            )
        if is_mx(tensors[descale]):
            _check_mx(descale, tensors)
    if ("v_descale_offsets" in tensors) != has_packed_mx_values(tensors):
        raise ValueError(
            "v_descale_offsets goes with MX scales in v_descale and keys that cu_seqlens_k packs. "
            "Pass all three, or leave it None."
        )
    if "rotary_cos" in tensors and tensors["new_k"].dtype in FLOAT8_TYPES:
        raise NotImplementedError(
            f"The new keys are {tensors['new_k'].dtype}, but rotary_cos turns only 16-bit rows. "
            "Rotate queries and keys before they are quantised."
        )


def _check_mx(name: str, tensors: Tensors) -> None:
    if tensors["q"].dtype == torch.float16:
        raise NotImplementedError(
            f"{name} holds MX scales, which reach past the range of q's torch.float16. Convert it "
            "with q.to(torch.bfloat16)."
        )
    if "block_table" in tensors or "new_k" in tensors:
        raise NotImplementedError(
            f"{name} holds MX scales, which a cache that is paged or appended to cannot have. Give "
            "it float32 descales."
        )


def why_no_backward(tensors: Tensors) -> str | None:
    """The tensors may be stacked, and need not have been checked."""
    for name in ("k", "kv", "qkv"):
        if (dtype := getattr(tensors.get(name), "dtype", None)) in FLOAT8_TYPES:
            return (
                f"{name} is {dtype}, but FP8 tensors and their descales have no backward pass. "
                "Train in torch.float16 or torch.bfloat16."
            )
    return None
