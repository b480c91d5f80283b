"""The table of operands: every tensor that a call can have, in the order of the C structs.

The structs' offsets, the operators' schemas, packing, checks and gradients all derive from it, and
a name that is not here is refused.
"""

import dataclasses
import enum
from typing import Any

import torch
from torch import Tensor

from rocm_fa._problem import shapes
from rocm_fa._problem.elements import FLOAT8_TYPES, MASK_TYPES, MX_TYPES, ROW_TYPES, TERM_TYPES
from rocm_fa._problem.shapes import Tensors

# The library's axes. `Axes` says which of them each of a tensor's own is, counting from its last.
BATCH, HEAD, ROW, COLUMN = range(4)
Axes = tuple[int, ...]
ROWS = (BATCH, ROW, HEAD, COLUMN)  # q, k, v and their like; a packed one has no batch axis
_PER_QUERY = (BATCH, HEAD, ROW)
_PER_SCORE = (BATCH, HEAD, ROW, COLUMN)


class Role(enum.Enum):
    INPUT = "an input of both passes"
    FORWARD = "an input that rules a backward pass out"
    APPENDED = "an input of a call that first writes new rows into k and v"
    SAVED = "an output of the forward pass, which the backward pass reads"
    RESULT = "an output of the forward pass alone"
    UPSTREAM = "the gradient of a result, which the backward pass reads"
    GRADIENT = "an output of the backward pass"


@dataclasses.dataclass(frozen=True)
class Operand:
    name: str  # as rocm_fa.attention calls it. A gradient's is "d" and then that of its tensor.
    role: Role
    axes: Axes
    types: tuple[torch.dtype | str, ...]  # a name stands for the dtype of that operand
    shape: shapes.Rule | None  # None for q, k and v, which are checked together
    field: str = ""  # in the C struct, if it has another name there
    types_for_8_bit_q: tuple[torch.dtype, ...] = ()  # if they are others
    any_strides: bool = False  # otherwise the library wants its last axis contiguous
    converted: torch.dtype | None = None  # the one type in which the library takes it
    tiled_in: tuple[str, ...] = ()  # the passes that limit the distance between its rows
    gaps: tuple[str, ...] = ()  # with any of these, kernels may leave rows of it unwritten
    type_advice: str | None = None  # for a tensor of quite another kind
    gradient_advice: str = "Detach it."  # if it requires a gradient, and has no row for one

    def dtypes(self, tensors: Tensors) -> list[torch.dtype]:
        """Those that it may have in this problem. An output is made with the first."""
        if self.types_for_8_bit_q and tensors["q"].dtype in FLOAT8_TYPES:
            return list(self.types_for_8_bit_q)
        return [tensors[each].dtype if isinstance(each, str) else each for each in self.types]

    def axes_of(self, tensor: Tensor) -> Axes:
        """MX scales have the axes of the rows that they scale."""
        return ROWS if tensor.dtype in MX_TYPES else self.axes


_F32 = (torch.float32,)
_BOTH_PASSES = ("forward", "backward")
_QUERY_GAPS = ("cu_seqlens_q",)
_KEY_GAPS = ("cu_seqlens_k", "leftpad_k", "seqused_k")


def _indices(name: str, role: Role, axes: Axes, shape: shapes.Rule, field: str = "") -> Operand:
    """cumsum and sum give int64, so that is taken too."""
    return Operand(
        name, role, axes, (torch.int32, torch.int64), shape, field, converted=torch.int32
    )


def _descale(source: str, blocked: int) -> Operand:
    shape = shapes.descale_of(source, blocked)
    types = (*_F32, *MX_TYPES)
    advice = "Give MX scales as .view(torch.float8_e8m0fnu), and other descales as float32."
    return Operand(
        f"{source}_descale",
        Role.FORWARD,
        (BATCH, HEAD),
        types,
        shape,
        any_strides=True,
        type_advice=advice,
    )


# The fields of rocm_fa_attention. A string is a field of `Options`.
# fmt: off
ATTENTION: tuple[Operand | str, ...] = (
    Operand("q", Role.INPUT, ROWS, ROW_TYPES + FLOAT8_TYPES, None,
            tiled_in=("backward",), gaps=_QUERY_GAPS),
    Operand("k", Role.INPUT, ROWS, ROW_TYPES + FLOAT8_TYPES, None,
            tiled_in=_BOTH_PASSES, gaps=_KEY_GAPS),
    Operand("v", Role.INPUT, ROWS, ROW_TYPES + FLOAT8_TYPES, None,
            tiled_in=_BOTH_PASSES, gaps=_KEY_GAPS),
    Operand("out", Role.SAVED, ROWS, ("q",), shapes.output_rows,
            types_for_8_bit_q=(torch.bfloat16, torch.float16), gaps=_QUERY_GAPS),
    Operand("lse", Role.SAVED, _PER_QUERY, _F32, shapes.per_query,
            any_strides=True, gaps=_QUERY_GAPS),
    "flags", "scale", "window_left", "window_right",
    Operand("lse_remainder", Role.SAVED, _PER_QUERY, _F32, shapes.per_query,
            any_strides=True, gaps=_QUERY_GAPS),
    _indices("cu_seqlens_q", Role.INPUT, (BATCH,), shapes.offsets),
    _indices("cu_seqlens_k", Role.INPUT, (BATCH,), shapes.offsets),
    _indices("leftpad_k", Role.INPUT, (BATCH,), shapes.per_sequence, "key_begins"),
    _indices("seqused_k", Role.INPUT, (BATCH,), shapes.per_sequence, "key_ends"),
    _indices("cache_batch_idx", Role.FORWARD, (BATCH,), shapes.per_sequence, "cache_batches"),
    _indices("block_table", Role.FORWARD, (BATCH, COLUMN), shapes.pages, "page_table"),
    Operand("new_k", Role.APPENDED, ROWS, ("q", "k"), shapes.new_rows_of("k")),
    Operand("new_v", Role.APPENDED, ROWS, ("new_k",), shapes.new_rows_of("v")),
    Operand("rotary_cos", Role.APPENDED, (ROW, COLUMN), ("q", torch.float32), shapes.angles),
    Operand("rotary_sin", Role.APPENDED, (ROW, COLUMN), ("rotary_cos",), shapes.angles),
    Operand("alibi_slopes", Role.INPUT, (BATCH, HEAD), TERM_TYPES, shapes.per_head_or_both,
            converted=torch.float32,
            gradient_advice="Detach it, or pass the same term as a bias to rocm_fa.attention."),
    Operand("s_aux", Role.INPUT, (HEAD,), TERM_TYPES, shapes.per_head, "sinks",
            converted=torch.float32),
    Operand("bias", Role.INPUT, _PER_SCORE, TERM_TYPES, shapes.plane,
            any_strides=True, type_advice="Pass a tensor that hides keys as mask."),
    Operand("mask", Role.INPUT, _PER_SCORE, MASK_TYPES, shapes.plane,
            any_strides=True, type_advice="Pass a tensor to be added as bias."),
    Operand("rng_state", Role.INPUT, (COLUMN,), (torch.int64,), shapes.seeds),
    Operand("dropout_values", Role.RESULT, _PER_SCORE, (torch.uint8,), shapes.per_score,
            gaps=_QUERY_GAPS),
    "softcap", "mask_fill", "dropout_p", "splits", "kernel",
    Operand("out_remainder", Role.SAVED, ROWS, (torch.bfloat16,), shapes.output_rows,
            gaps=_QUERY_GAPS),
    Operand("block_mask", Role.INPUT, _PER_SCORE, MASK_TYPES, shapes.blocks,
            any_strides=True),
    "block_queries", "block_keys",
    _descale("q", blocked=-1),
    _descale("k", blocked=-1),
    _descale("v", blocked=-3),
    _indices("v_descale_offsets", Role.FORWARD, (BATCH,), shapes.offsets),
)
# fmt: on


def _gradient(source: str, role: Role = Role.GRADIENT, **changes: Any) -> Operand:
    """It is like its tensor, but for the changes."""
    (row,) = (row for row in ATTENTION if isinstance(row, Operand) and row.name == source)
    own: dict[str, Any] = {"field": "", "tiled_in": ()}
    if role is Role.GRADIENT:
        own |= {"types": (source,), "shape": shapes.like(source), "type_advice": None}
    return dataclasses.replace(row, name=f"d{source}", role=role, **own | changes)


# The fields of rocm_fa_gradients.
GRADIENTS = (
    _gradient("out", Role.UPSTREAM, tiled_in=("backward",)),
    _gradient("lse", Role.UPSTREAM),
    _gradient("q"),
    _gradient("k"),
    _gradient("v"),
    _gradient("bias", types=("bias", *TERM_TYPES)),
    _gradient("s_aux", field="dsinks"),
)

OPERANDS = {row.name: row for row in (*ATTENTION, *GRADIENTS) if isinstance(row, Operand)}


def names_of(*roles: Role) -> tuple[str, ...]:
    return tuple(name for name, row in OPERANDS.items() if row.role in roles)


FORWARD_INPUTS = names_of(Role.INPUT, Role.FORWARD, Role.APPENDED)
FORWARD_OUTPUTS = names_of(Role.SAVED, Role.RESULT)
BACKWARD_INPUTS = names_of(Role.INPUT, Role.SAVED, Role.UPSTREAM)
BACKWARD_OUTPUTS = names_of(Role.GRADIENT)
SAVED = names_of(Role.SAVED)

# Tensors that hold several operands along their third axis from the end. They stay whole under
# autograd, so that the kernels write each part's gradient straight into the whole one.
STACKS = {"qkv": ("q", "k", "v"), "kv": ("k", "v"), "dqkv": ("dq", "dk", "dv"), "dkv": ("dk", "dv")}
_TRANSPOSABLE = ("q", "k", "v", "out", "dq", "dk", "dv", "dout")


def parts_of(name: str) -> tuple[str, ...]:
    return STACKS.get(name, (name,))


def unstack(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    for stack, names in STACKS.items():
        if stack in tensors:
            others = {name: tensor for name, tensor in tensors.items() if name != stack}
            parts = tensors[stack].unbind(-3)
            return {name: parts[index] for index, name in enumerate(names)} | others
    return tensors


def transposed(tensors: Tensors) -> dict[str, Tensor]:
    """Swap the rows and the heads of q, k, v, out and their gradients."""
    return {
        name: tensor.transpose(1, 2) if name in _TRANSPOSABLE else tensor
        for name, tensor in tensors.items()
    }


def present(required: dict[str, Tensor], **optional: Tensor | None) -> dict[str, Tensor]:
    """Add the optional tensors that are given."""
    for name, tensor in optional.items():
        if tensor is not None:
            required[name] = tensor
    return required
