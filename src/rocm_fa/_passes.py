"""The forward and the backward pass of a checked problem. Neither knows of autograd."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rocm_fa import _abi
from rocm_fa._call import Call
from rocm_fa._options import Options
from rocm_fa._tensors import BATCH, COLUMN, HEAD, ROW

# q, k, v and whichever other tensors a problem has, by the names in _abi.ATTENTION_OFFSETS.
Tensors = Mapping[str, Tensor]

# Tensors that hold several of q, k and v, along the third axis from the end. They stay whole under
# autograd, so that the kernels write each part's gradient straight into the whole one.
STACKS = ("qkv", "kv")

_PER_QUERY = (ROW, HEAD, BATCH)
_PER_SCORE = (COLUMN, ROW, HEAD, BATCH)
_INDEX_LISTS = ("cu_seqlens_q", "cu_seqlens_k", "leftpad_k", "seqused_k", "cache_batch_idx")
_SMALL_TENSORS = {
    **dict.fromkeys(_INDEX_LISTS, (BATCH,)),
    "block_table": (COLUMN, BATCH),
    "rotary_cos": (COLUMN, ROW),
    "rotary_sin": (COLUMN, ROW),
    "alibi_slopes": (HEAD, BATCH),
    "s_aux": (HEAD,),
    "rng_state": (COLUMN,),
}


class Wanted(NamedTuple):
    """What the forward pass is to give besides `out`."""

    lse: bool = False
    lse_remainder: bool = False
    dropout_columns: int | None = None  # the width of the dropout values
    heads_first: bool = False  # whether out's heads lie outside its rows in memory


class Results(NamedTuple):
    out: Tensor
    lse: Tensor | None
    lse_remainder: Tensor | None
    dropout_values: Tensor | None


def forward(tensors: Tensors, options: Options, wanted: Wanted) -> Results:
    """Return new tensors. With new_k and new_v, first write those into k and v."""
    return launch_forward(tensors, options, wanted)[0]


def launch_forward(tensors: Tensors, options: Options, wanted: Wanted) -> tuple[Results, Call]:
    q, k, v = tensors["q"], tensors["k"], tensors["v"]
    if options.splits > 1 and (dim := max(q.shape[-1], v.shape[-1])) > _abi.MAX_SPLIT_HEAD_DIM:
        raise NotImplementedError(
            f"num_splits is {options.splits} with a head dim of {dim}, but keys can be split only "
            f"up to one of {_abi.MAX_SPLIT_HEAD_DIM}. Leave num_splits at 0."
        )
    call = _start_call(tensors, options)
    call.read_rows("q", q)
    appends = "new_k" in tensors
    use_cache = call.write_rows if appends else call.read_rows
    use_cache("k", k, _abi.MAX_TILE_ROW_STRIDE)
    use_cache("v", v, _abi.MAX_TILE_ROW_STRIDE)

    results = new_results(tensors, wanted)
    if "cu_seqlens_q" in tensors:  # some rows may be outside every sequence
        for result in results:
            if result is not None:
                call.clear(result)
    call.write_rows("out", results.out)
    if results.lse is not None:
        call.write("lse", results.lse, _PER_QUERY)
    if results.lse_remainder is not None:
        call.write("lse_remainder", results.lse_remainder, _PER_QUERY)
    if results.dropout_values is not None:
        call.write("dropout_values", results.dropout_values, _PER_SCORE)

    call.launch()
    if appends:
        mark_changed(k, v)
    return results, call


def new_results(tensors: Tensors, wanted: Wanted) -> Results:
    q, value_dim = tensors["q"], tensors["v"].shape[-1]
    *batch, queries, heads, _ = q.shape
    rows = (*batch, heads, queries)
    if wanted.heads_first:
        out = q.new_empty((*rows, value_dim)).transpose(-3, -2).detach()
    else:
        out = q.new_empty((*batch, queries, heads, value_dim))
    columns = wanted.dropout_columns
    return Results(
        out,
        q.new_empty(rows, dtype=torch.float32) if wanted.lse else None,
        q.new_empty(rows, dtype=torch.float32) if wanted.lse_remainder else None,
        None if columns is None else q.new_empty((*rows, columns), dtype=torch.uint8),
    )


def backward(tensors: Tensors, options: Options, gradients: Tensors) -> Call:
    """Fill `gradients`, which has tensors to overwrite for any of q, k, v, bias and s_aux.

    `tensors` also holds out, lse and dout, and may hold lse_remainder and dlse.
    """
    call = _start_call(tensors, options)
    for name in ("q", "k", "v", "dout"):
        call.read_rows(name, tensors[name], _abi.MAX_TILE_ROW_STRIDE)
    call.read_rows("out", tensors["out"])
    for name in ("lse", "lse_remainder", "dlse"):
        if name in tensors:
            call.read(name, tensors[name], _PER_QUERY)

    if "q" in gradients:
        if "cu_seqlens_q" in tensors:
            call.clear(gradients["q"])
        call.write_rows("dq", gradients["q"])
    if "k" in gradients or "v" in gradients:
        skips_keys = any(name in tensors for name in ("cu_seqlens_k", "leftpad_k", "seqused_k"))
        for name in ("k", "v"):  # one kernel makes both
            gradient = gradients[name] if name in gradients else new_gradient(tensors[name])
            if skips_keys:
                call.clear(gradient)
            call.write_rows(f"d{name}", gradient)
    if "bias" in gradients:
        call.write_compact("dbias", gradients["bias"], gradients["bias"].dtype, _PER_SCORE)
    if "s_aux" in gradients:
        call.write_compact("ds_aux", gradients["s_aux"], torch.float32, (HEAD,))
    call.launch()
    return call


def fields_of(name: str) -> Sequence[str]:
    """The tensors that this one holds."""
    return tuple(name) if name in STACKS else (name,)


def unstack(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    for stack in STACKS:
        if stack in inputs:
            others = {name: tensor for name, tensor in inputs.items() if name != stack}
            parts = inputs[stack].unbind(-3)
            return {name: parts[index] for index, name in enumerate(stack)} | others
    return inputs


def new_gradient(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return tensor.new_empty(tensor.shape, dtype=dtype)


def new_gradients(
    tensors: Tensors, names: Iterable[str], dbias_dtype: torch.dtype | None
) -> dict[str, Tensor]:
    return {
        name: new_gradient(tensors[name], dbias_dtype if name == "bias" else None) for name in names
    }


def mark_changed(*tensors: Tensor) -> None:
    """Tell autograd of a kernel's writes, so that it refuses to use the values it had saved."""
    torch.autograd.graph.increment_version(tensors)  # which passes over inference tensors


def _start_call(tensors: Tensors, options: Options) -> Call:
    """A call with the numbers and the optional inputs, which are alike in both passes."""
    head_dim = tensors["q"].shape[-1]
    if head_dim % _abi.HEAD_DIM_STEP and not options.flags & _abi.LITERAL_SCALE:
        # The library would take its default from the padded head dim.
        options = options._replace(flags=options.flags | _abi.LITERAL_SCALE, scale=head_dim**-0.5)
    # To the library a fill of zero means minus infinity. Adding zero is the same as no mask.
    masks = "mask" in tensors and options.mask_fill != 0
    call = Call(options, masks)
    if len(tensors) == 3:
        return call

    # As in flash-attn, seqused_k alone then gives the lengths, and callers pass dummy offsets.
    lengths_are_replaced = "block_table" in tensors and "seqused_k" in tensors
    for name, tensor in tensors.items():
        if name == "cu_seqlens_k" and lengths_are_replaced:
            continue
        if name in _SMALL_TENSORS:
            if name in ("alibi_slopes", "s_aux"):
                tensor = tensor.float()
            compact = tensor if tensor.stride(-1) == 1 else tensor.contiguous()
            call.read(name, compact, _SMALL_TENSORS[name])
        elif name in ("new_k", "new_v"):
            call.read_rows(name, tensor)
        elif name == "bias" or (name == "mask" and masks):
            call.read(name, tensor, _PER_SCORE)
    return call
