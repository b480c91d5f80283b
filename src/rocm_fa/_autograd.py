"""The autograd node of an eager call, and the rules of differentiation that operators share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from rocm_fa import _replay
from rocm_fa._checks import Aliases, why_no_backward
from rocm_fa._options import Options
from rocm_fa._passes import Results, Tensors, Wanted

NO_SLOPE_GRADIENT = (
    "alibi_slopes requires grad, but rocm-fa has no gradient for it. Detach it, or pass the same "
    "term as a bias to rocm_fa.attention."
)


def why_no_gradients(inputs: Tensors) -> str | None:
    if "alibi_slopes" in inputs and inputs["alibi_slopes"].requires_grad:
        return NO_SLOPE_GRADIENT
    return why_no_backward(inputs)


def differentiate(
    saved: dict[str, Tensor],
    dout: Tensor | None,
    dlse: Tensor | None,
    learning: Sequence[str],
    backward: Callable[[dict[str, Tensor], tuple[str, ...]], Sequence[Tensor]],
) -> dict[str, Tensor]:
    """Return the gradients of the learning tensors. `backward` computes those that it is told."""
    saved["dout"] = saved["out"].new_zeros(()).expand_as(saved["out"]) if dout is None else dout
    if dlse is not None:
        saved["dlse"] = dlse
    gradients = {}
    if "bias" in learning and _bias_has_no_effect(saved):
        gradients["bias"] = saved["bias"].new_zeros(saved["bias"].shape)
    if names := tuple(name for name in learning if name not in gradients):
        gradients.update(zip(names, backward(saved, names), strict=True))
    return gradients


def _bias_has_no_effect(saved: Tensors) -> bool:
    """The softmax ignores a term that all of a row's scores share. A sum would be only noise."""
    bias = saved["bias"]
    return (not bias.ndim or bias.shape[-1] == 1) and not {"s_aux", "dlse"} & saved.keys()


def forward(
    inputs: dict[str, Tensor],
    options: Options,
    wanted: Wanted,
    aliases: Aliases,
    no_backward: str | None,
) -> Results:
    plan = _Plan(inputs, options, wanted, aliases, no_backward)
    out, lse, values = _attention_node(plan, *inputs.values())
    return Results(out, lse, None, values)


class _Plan(NamedTuple):
    inputs: dict[str, Tensor]
    options: Options
    wanted: Wanted
    aliases: Aliases
    no_backward: str | None


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: _Plan, *tensors: Tensor) -> tuple[Tensor | None, ...]:
        inputs, options, wanted, aliases, no_backward = plan
        wanted = Wanted(True, not no_backward, wanted.dropout_columns, wanted.heads_first)
        out, lse, remainder, values = _replay.forward(inputs, options, wanted, aliases)
        no_backward = no_backward or why_no_gradients(inputs)
        ctx.problem = tuple(inputs), options, no_backward
        ctx.set_materialize_grads(False)
        if not no_backward:
            ctx.save_for_backward(*tensors, out, lse, remainder)
        return out, lse, values

    @staticmethod
    def backward(ctx: Any, dout: Tensor | None, dlse: Tensor | None, _: None) -> Any:
        names, options, no_backward = ctx.problem
        if no_backward:
            raise NotImplementedError(no_backward)
        needs = zip(names, ctx.needs_input_grad[1:], strict=True)
        learning = [name for name, needed in needs if needed]
        saved = dict(zip((*names, "out", "lse", "lse_remainder"), ctx.saved_tensors, strict=True))

        def backward(tensors: dict[str, Tensor], wanted: tuple[str, ...]) -> Any:
            if not torch.is_grad_enabled():
                return _replay.backward(tensors, options, wanted)
            return _last_node(lambda: tuple(backward(tensors, wanted)), *tensors.values())

        return None, *map(differentiate(saved, dout, dlse, learning, backward).get, names)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise NotImplementedError(
            "rocm-fa has no forward-mode derivative. Use backward(), or another attention back end."
        )


def refuse_double_backward(ctx: Any, *gradients: Any) -> NoReturn:
    raise NotImplementedError(
        "rocm-fa has no double backward: the gradients of its attention cannot be "
        "differentiated again. Use another attention back end for this loss."
    )


class _Undifferentiable(torch.autograd.Function):
    """Keeps gradients in the graph, so that differentiating them fails instead of giving zero."""

    @staticmethod
    def forward(ctx: Any, compute: Callable[[], Any], *dependencies: Tensor) -> Any:
        return compute()

    backward = staticmethod(refuse_double_backward)


_attention_node: Callable[..., Any] = _Attention.apply
_last_node: Callable[..., tuple[Tensor, ...]] = _Undifferentiable.apply
