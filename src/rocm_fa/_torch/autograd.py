"""The autograd node of an eager call."""

import functools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NoReturn

import torch
from torch import Tensor

from rocm_fa._compat import bare_apply, hidden_from_old_compilers
from rocm_fa._problem import float8
from rocm_fa._problem.checks import Aliases
from rocm_fa._problem.operands import SAVED, transposed
from rocm_fa._problem.options import Options
from rocm_fa._problem.outputs import Wanted, with_names
from rocm_fa._torch import operators, replay
from rocm_fa._torch.gradients import differentiate, refuse_double_backward, why_no_gradients
from rocm_fa._torch.observers import is_batched, is_observed

_Arguments = tuple[dict[str, Tensor], Options, Wanted, Aliases, str | None, bool]


def forward(
    inputs: dict[str, Tensor],
    options: Options,
    wanted: Wanted,
    aliases: Aliases,
    no_backward: str | None,
    is_transposed: bool,
) -> Sequence[Tensor]:
    """Transposing within the node spares the graph four more, and a repeated call all its views."""
    arguments = inputs, options, wanted, aliases, no_backward, is_transposed
    results: Sequence[Tensor] = _attention_node(arguments, *inputs.values())
    return results


@functools.lru_cache(maxsize=64)
def _with_saved(wanted: Wanted) -> tuple[Wanted, Callable[[list[Tensor]], tuple[Tensor, ...]]]:
    """All that the forward pass is to make, and what picks the saved tensors from that."""
    names = tuple(dict.fromkeys((*wanted.names, *SAVED)))
    return with_names(wanted, names), itemgetter(*map(names.index, SAVED))


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, arguments: _Arguments, *tensors: Tensor) -> tuple[Tensor, ...]:
        inputs, options, wanted, aliases, no_backward, is_transposed = arguments
        made, pick_saved = _with_saved(wanted)
        problem = ctx.problem = tuple(inputs), options, wanted, is_transposed, no_backward
        if (results := replay.take_shortcut(problem, tensors)) is None:
            inputs = transposed(inputs) if is_transposed else inputs
            no_backward = no_backward or float8.why_no_backward(inputs)
            results = replay.run(inputs, options, wanted if no_backward else made, aliases)
            if is_transposed:
                results[0] = results[0].transpose(1, 2).detach()  # no view, as from a shortcut
            if no_backward := no_backward or why_no_gradients(inputs):
                ctx.problem = *problem[:-1], no_backward
            else:
                replay.leave_shortcut(problem, inputs, options, made, tensors, results)
        ctx.set_materialize_grads(False)
        if not no_backward:
            ctx.save_for_backward(*tensors, *pick_saved(results))
        if (count := len(wanted.names)) > 2:
            ctx.mark_non_differentiable(*results[2:count])
        return tuple(results[:count])

    @staticmethod
    @hidden_from_old_compilers
    def backward(ctx: Any, dout: Tensor | None, *others: Tensor | None) -> Any:
        names, options, forward_wanted, is_transposed, no_backward = problem = ctx.problem
        if no_backward:
            raise NotImplementedError(no_backward)
        tensors, needs = ctx.saved_tensors, ctx.needs_input_grad
        dlse = others[0] if others and forward_wanted.names[1] == "lse" else None
        key = None
        if dout is not None and dlse is None and not (torch.is_grad_enabled() or is_observed(())):
            key = problem, needs
            if results := replay.take_shortcut(key, (*tensors, dout)):
                return tuple([results.pop(0) if needed else None for needed in needs])

        learning = [name for name, needed in zip(names, needs[1:], strict=True) if needed]

        def backward(given: dict[str, Tensor], wanted: Wanted) -> Sequence[Tensor]:
            saved = transposed(given) if is_transposed else given
            results: Sequence[Tensor]
            is_watched = is_observed(saved.values()) or is_batched(saved["dout"], dlse)
            if is_watched:
                results = operators.backward(saved, options, wanted)
            elif torch.is_grad_enabled():
                run = functools.partial(replay.run, saved, options, wanted, None)
                results = _last_node(lambda: tuple(run()), *saved.values())
            else:
                results = replay.run(saved, options, wanted, None)
            if is_transposed:
                results = [*transposed(dict(zip(wanted.names, results, strict=True))).values()]
            if key and not is_watched and len(results) == len(learning):
                replay.leave_shortcut(key, saved, options, wanted, [*given.values()], results)
            return results

        saved = dict(zip(names + SAVED, tensors, strict=True))
        return None, *map(differentiate(saved, dout, dlse, learning, backward).get, names)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise NotImplementedError(
            "rocm-fa has no forward-mode derivative. Use backward(), or another attention back end."
        )


class _Undifferentiable(torch.autograd.Function):
    """Keeps gradients in the graph, so that differentiating them fails instead of giving zero."""

    @staticmethod
    def forward(ctx: Any, compute: Callable[[], Any], *dependencies: Tensor) -> Any:
        return compute()

    backward = staticmethod(refuse_double_backward)


_attention_node = bare_apply(_Attention)
_last_node: Callable[..., tuple[Tensor, ...]] = _Undifferentiable.apply
