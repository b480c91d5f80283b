"""The operators in torch.ops.rocm_fa, through which torch.compile and its kin see a call.

Each attention operator takes its tensors, then the fields of `Options`, then what is its own.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _is_tracing, _len_torch_dispatch_stack
from torch.compiler import is_dynamo_compiling
from torch.library import custom_op

from rocm_fa import _gradients, _passes, _replay
from rocm_fa._checks import NO_ALIASES
from rocm_fa._options import Options
from rocm_fa._passes import Results, Tensors, Wanted, fields_of

_PROBLEM = (
    *("q", "k", "v", "cu_seqlens_q", "cu_seqlens_k", "seqused_k", "leftpad_k"),
    *("cache_batch_idx", "block_table", "alibi_slopes", "s_aux", "bias", "mask", "rng_state"),
)
_APPEND = (*_PROBLEM, "new_k", "new_v", "rotary_cos", "rotary_sin")
_BACKWARD = (*_PROBLEM, "out", "lse", "lse_remainder", "dout", "dlse")
_REQUIRED = ("q", "k", "v", "new_k", "new_v", "out", "lse", "dout")
_DIFFERENTIABLE = ("q", "k", "v", "bias", "s_aux")
_OPTIONS = (
    "int flags, float scale, SymInt window_left, SymInt window_right, float softcap, "
    "float mask_fill, float dropout_p, SymInt splits"
)
_NO_INTERCEPTION = Tensor.__torch_dispatch__
# After a graph break, Dynamo lets a function run, but still tries to compile those that it calls.
_dynamo_callback: Callable[[], object] = torch._C._dynamo.eval_frame.get_eval_frame_callback


def is_observed(tensor: object) -> bool:
    """Whether a compiler, tracer or tensor subclass is watching, and would miss a bare launch."""
    if is_dynamo_compiling() or _dynamo_callback() or _len_torch_dispatch_stack() or _is_tracing():
        return True
    kind = type(tensor)
    if kind is Tensor or not issubclass(kind, Tensor):
        return False
    return kind.__torch_dispatch__ is not _NO_INTERCEPTION


def forward(tensors: Tensors, options: Options, wanted: Wanted, no_backward: str | None) -> Results:
    """Run a checked problem through an operator."""
    learning = [tensor for tensor in tensors.values() if tensor.requires_grad]
    if learning and torch.is_grad_enabled():
        reason = no_backward or _gradients.why_no_gradients(tensors)
        if reason is not None:
            with torch.no_grad():
                out, lse, _, values = forward(tensors, options, wanted, None)
            assert lse is not None
            out = torch.ops.rocm_fa.without_backward(out, learning, reason)
            lse = torch.ops.rocm_fa.without_backward(lse, learning, reason)
            return Results(out, lse, None, values)
    if "new_k" in tensors:
        out, lse = torch.ops.rocm_fa.append_and_attend(*_spread(tensors, _APPEND), *options)
        return Results(out, lse, None, None)
    out, lse, _, values = torch.ops.rocm_fa.attention(
        *_spread(tensors, _PROBLEM), *options, wanted.dropout_columns, wanted.heads_first
    )
    return Results(out, lse, None, None if wanted.dropout_columns is None else values)


def backward(
    saved: dict[str, Tensor],
    options: Options,
    names: Sequence[str],
    dbias_dtype: torch.dtype | None = None,
) -> list[Tensor]:
    """Return new gradients for the named tensors, through an operator."""
    fields = [field for name in names for field in fields_of(name)]
    needs = [name in fields for name in _DIFFERENTIABLE]
    gradients = torch.ops.rocm_fa.attention_backward(
        *_spread(_passes.unstack(saved), _BACKWARD), *options, needs, dbias_dtype
    )
    found = dict(zip(_DIFFERENTIABLE, gradients, strict=True))
    return [
        found[name] if name in found else torch.stack([found[field] for field in name], -3)
        for name in names
    ]


def _spread(tensors: Tensors, names: Sequence[str]) -> list[Tensor | None]:
    return [tensors.get(name) for name in names]


def _gather(
    arguments: Sequence[Any], names: Sequence[str]
) -> tuple[dict[str, Tensor], Options, Sequence[Any]]:
    """Split an operator's arguments into the tensors that are present, the options and the rest."""
    pairs = zip(names, arguments, strict=False)
    tensors = {name: tensor for name, tensor in pairs if tensor is not None}
    end = len(names) + len(Options._fields)
    return tensors, Options(*arguments[len(names) : end]), arguments[end:]


def _parameters(names: Sequence[str], mutated: Sequence[str] = ()) -> str:
    types = dict.fromkeys(_REQUIRED, "Tensor") | {name: f"Tensor({name}!)" for name in mutated}
    return ", ".join([*(f"{types.get(name, 'Tensor?')} {name}" for name in names), _OPTIONS])


# ---- Forward: (out, lse, lse_remainder, dropout values or an empty tensor) ----


@custom_op(
    "rocm_fa::attention",
    mutates_args=(),
    schema=f"({_parameters(_PROBLEM)}, SymInt? dropout_columns, bool heads_first)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
)
def _attention(*arguments: Any) -> tuple[Tensor, ...]:
    tensors, options, rest = _gather(arguments, _PROBLEM)
    return _with_values(*_replay.forward(tensors, options, Wanted(True, True, *rest), NO_ALIASES))


@_attention.register_fake
def _(*arguments: Any) -> tuple[Tensor, ...]:
    tensors, _, rest = _gather(arguments, _PROBLEM)
    return _with_values(*_passes.new_results(tensors, Wanted(True, True, *rest)))


def _with_values(out: Tensor, lse: Any, remainder: Any, values: Any) -> tuple[Tensor, ...]:
    return out, lse, remainder, out.new_empty(0, dtype=torch.uint8) if values is None else values


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    tensors, ctx.options, _ = _gather(inputs, _PROBLEM)
    ctx.no_backward = _gradients.why_no_gradients(tensors)
    ctx.names = (*tensors, "out", "lse", "lse_remainder")
    ctx.save_for_backward(*tensors.values(), *output[:3])
    ctx.mark_non_differentiable(*output[2:])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, dout: Tensor | None, dlse: Tensor | None, *_: Any) -> Any:
    if ctx.no_backward:
        raise NotImplementedError(ctx.no_backward)
    needs = ctx.needs_input_grad
    gradients = _gradients.differentiate(
        dict(zip(ctx.names, ctx.saved_tensors, strict=True)),
        dout,
        dlse,
        [name for name, needed in zip(_PROBLEM, needs, strict=False) if needed],
        lambda saved, names: backward(saved, ctx.options, names),
    )
    return *_spread(gradients, _PROBLEM), *[None] * (len(needs) - len(_PROBLEM))


_attention.register_autograd(_differentiate, setup_context=_save)


# ---- Backward: the five gradients, with an empty tensor for each that is not needed ----


@custom_op(
    "rocm_fa::attention_backward",
    mutates_args=(),
    schema=f"({_parameters(_BACKWARD)}, bool[] needs, ScalarType? dbias_dtype)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
)
def _attention_backward(*arguments: Any) -> tuple[Tensor, ...]:
    saved, options, (needs, dbias_dtype) = _gather(arguments, _BACKWARD)
    names = tuple(itertools.compress(_DIFFERENTIABLE, needs))
    found = _replay.backward(saved, options, names, dbias_dtype)
    return _all_five(dict(zip(names, found, strict=True)), saved["q"])


@_attention_backward.register_fake
def _(*arguments: Any) -> tuple[Tensor, ...]:
    saved, _, (needs, dbias_dtype) = _gather(arguments, _BACKWARD)
    names = itertools.compress(_DIFFERENTIABLE, needs)
    return _all_five(_passes.new_gradients(saved, names, dbias_dtype), saved["q"])


def _all_five(found: Tensors, q: Tensor) -> tuple[Tensor, ...]:
    return tuple(found[name] if name in found else q.new_empty(0) for name in _DIFFERENTIABLE)


_attention_backward.register_autograd(_gradients.refuse_double_backward)


# ---- Decoding, which first writes new_k and new_v into k and v: (out, lse) ----


@custom_op(
    "rocm_fa::append_and_attend",
    mutates_args=("k", "v"),
    schema=f"({_parameters(_APPEND, ('k', 'v'))}) -> (Tensor, Tensor)",
)
def _append_and_attend(*arguments: Any) -> Any:
    tensors, options, _ = _gather(arguments, _APPEND)
    return tuple(_replay.forward(tensors, options, Wanted(lse=True), NO_ALIASES)[:2])


@_append_and_attend.register_fake
def _(*arguments: Any) -> Any:
    return _passes.new_results(_gather(arguments, _APPEND)[0], Wanted(lse=True))[:2]


# ---- Dropout's seeds ----


def draw_rng_state(device: torch.device) -> Tensor:
    """Seeds from the device's own generator, so that a captured graph draws anew at each replay."""
    return torch.randint(-(2**63), 2**63 - 1, (2,), dtype=torch.int64, device=device)


def draw_in_graph(device: torch.device) -> Tensor:
    """The same seeds. Inductor would swap a visible randint for a generator of its own."""
    # A compiler merges operators that have the same inputs, but never two calls of empty.
    seeds: Tensor = torch.ops.rocm_fa.draw_rng_state(torch.empty(2, device=device))
    return seeds


@custom_op("rocm_fa::draw_rng_state", mutates_args=(), tags=(torch.Tag.nondeterministic_seeded,))
def _draw_rng_state(place: Tensor) -> Tensor:
    return draw_rng_state(place.device)


@_draw_rng_state.register_fake
def _(place: Tensor) -> Tensor:
    return place.new_empty(2, dtype=torch.int64)


# ---- Results without gradients ----
# A compiler traces the backward pass before the forward one runs. So the error has to be an
# operator, or a model that is never differentiated would fail too.


@custom_op("rocm_fa::without_backward", mutates_args=())
def _without_backward(result: Tensor, sources: list[Tensor], reason: str) -> Tensor:
    return result.clone()


@_without_backward.register_fake
def _(result: Tensor, sources: list[Tensor], reason: str) -> Tensor:
    return torch.empty_like(result)


@custom_op("rocm_fa::refuse_backward", mutates_args=())
def _refuse_backward(gradient: Tensor, reason: str) -> Tensor:
    raise NotImplementedError(reason)


@_refuse_backward.register_fake
def _(gradient: Tensor, reason: str) -> Tensor:
    return gradient.new_empty(())


def _save_sources(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    _, sources, ctx.reason = inputs
    ctx.sources = [(source.shape, source.dtype) for source in sources]


def _refuse(ctx: Any, gradient: Tensor) -> Any:
    nothing = _refuse_backward(gradient, ctx.reason)
    return None, [nothing.to(dtype).expand(shape) for shape, dtype in ctx.sources], None


_without_backward.register_autograd(_refuse, setup_context=_save_sources)
