"""The autograd node of an eager call."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from rocm_fa import _ops, _replay
from rocm_fa._checks import Aliases
from rocm_fa._gradients import differentiate, refuse_double_backward, why_no_gradients
from rocm_fa._options import Options
from rocm_fa._passes import Results, Wanted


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
        backward = functools.partial(_backward, options)
        return None, *map(differentiate(saved, dout, dlse, learning, backward).get, names)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise NotImplementedError(
            "rocm-fa has no forward-mode derivative. Use backward(), or another attention back end."
        )


def _backward(options: Options, saved: dict[str, Tensor], names: tuple[str, ...]) -> Any:
    if _ops.is_observed(saved["dout"]):  # as by compiled autograd
        return _ops.backward(saved, options, names)
    if torch.is_grad_enabled():
        return _last_node(lambda: tuple(_replay.backward(saved, options, names)), *saved.values())
    return _replay.backward(saved, options, names)


class _Undifferentiable(torch.autograd.Function):
    """Keeps gradients in the graph, so that differentiating them fails instead of giving zero."""

    @staticmethod
    def forward(ctx: Any, compute: Callable[[], Any], *dependencies: Tensor) -> Any:
        return compute()

    backward = staticmethod(refuse_double_backward)


# Function.apply adds only what torch.func needs, which is refused by then.
_attention_node: Callable[..., Any] = super(torch.autograd.Function, _Attention).apply
_last_node: Callable[..., tuple[Tensor, ...]] = _Undifferentiable.apply
