"""The way in. It seeds a problem's dropout, and chooses the route to the library.

An operator costs more host time than all the rest of a call, so an eager call goes around it.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from rocm_fa._compat import (
    any_requires_grad,
    hidden_from_old_compilers,
    is_any_autocast_on,
    is_transformed,
    may_have_tangents,
)
from rocm_fa._launch.tensors import storage_of
from rocm_fa._problem.checks import NO_ALIASES, Aliases, check_outputs, check_problem
from rocm_fa._problem.operands import transposed, unstack
from rocm_fa._problem.options import Options
from rocm_fa._problem.outputs import OUT, Wanted, with_names
from rocm_fa._problem.rules import check_tensor
from rocm_fa._problem.shapes import Tensors
from rocm_fa._torch import autograd, operators, replay
from rocm_fa._torch.autocast import autocast
from rocm_fa._torch.observers import is_observed
from rocm_fa._torch.seeds import draw_seeds

NO_TRANSFORMS = (
    "rocm-fa does not support torch.func transforms such as vmap and grad yet. Call it outside the "
    "transform."
)

Attend = Callable[..., Sequence[Tensor]]  # like `attend`


@hidden_from_old_compilers
def attend(
    inputs: dict[str, Tensor],
    options: Options,
    wanted: Wanted = OUT,
    aliases: Aliases = NO_ALIASES,
    no_backward: str | None = None,
    into: dict[str, Tensor] | None = None,
    calls: list[replay.Launched] | None = None,
    is_transposed: bool = False,
) -> Sequence[Tensor]:
    """Run the backward pass if there is a dout, and otherwise the forward pass.

    Args:
        inputs: By their names in the table of operands.
        options: They may name the kernel.
        wanted: The outputs to return.
        aliases: What errors are to call the tensors.
        no_backward: The error of an interface that offers no gradients.
        into: The caller's own tensors for any of the wanted outputs, such as its `out=`.
        calls: For `attend_through`.
        is_transposed: Whether q, k and v have heads before rows. So has out, the only result.
    """
    values = inputs.values()
    observed = is_observed((*values, *into.values()) if into else values)
    if is_transposed and (observed or not needs_autograd(inputs)):
        found = attend(transposed(inputs), options, wanted, aliases, no_backward, None, calls)
        return [found[0].transpose(1, 2)]
    if observed or is_any_autocast_on():
        inputs = autocast(inputs)
    if "dout" in inputs:
        with torch.no_grad():
            return _fill(inputs, options, wanted, aliases, into or {}, observed)
    if is_transformed(values):
        raise NotImplementedError(NO_TRANSFORMS)
    if options.dropout_p and "rng_state" not in inputs:
        first = "qkv" if "qkv" in inputs else "q"
        inputs["rng_state"] = draw_seeds(check_tensor(first, inputs[first]))

    if into:
        learns = [getattr(tensor, "requires_grad", False) for tensor in (inputs | into).values()]
        if (any(learns) and torch.is_grad_enabled()) or may_have_tangents(values):
            raise ValueError(
                f"{', '.join(into)} is given, so there can be no gradients, but a tensor requires "
                "them. Leave it out, or make the call under torch.no_grad()."
            )
        return _fill(inputs, options, wanted, aliases, into, observed)
    if may_have_tangents(values):  # an operator would drop them, and the node refuses them
        return autograd.forward(inputs, options, wanted, aliases, no_backward, is_transposed)
    if observed:
        tensors = unstack(inputs)
        check_problem(tensors, aliases)
        return operators.forward(tensors, options, wanted, no_backward)
    if any_requires_grad(*values) and torch.is_grad_enabled():
        return autograd.forward(inputs, options, wanted, aliases, no_backward, is_transposed)
    return replay.run(inputs, options, wanted, aliases, None, calls)


@hidden_from_old_compilers
def attend_through(
    translate: Callable[..., Any],
    course: Callable[..., Hashable],
    tensors: dict[str, Tensor],
    options: Options,
    *settings: Hashable,
) -> Any:
    """Return `translate(attend, tensors, options, *settings)`, skipping it for a repeated call.

    It is for an interface whose own checks and views cost more than the call. `translate` must
    depend only on its arguments, and on no tensor's values or address.

    `course(tensors, options, *settings)` tells calls of other sizes that would be translated alike.
    It is None unless `translate` only transposes heads and rows, in the tensors and in the result.
    """
    values = tensors.values()
    is_bare = (
        type(tensors["q"]) is Tensor and not is_observed(values) and not is_transformed(values)
    )
    if not is_bare or options.dropout_p or needs_autograd(tensors):
        return translate(attend, tensors, options, *settings)
    signature, repeated = replay.repeat(tensors, options, settings, *map(type, values))
    if repeated:
        return repeated[0]
    calls: list[replay.Launched] = []
    out = translate(functools.partial(attend, calls=calls), tensors, options, *settings)
    if len(calls) == 1 and max(tensor.ndim for tensor in values) <= 5:  # as a stand-in takes
        taken = course(tensors, options, *settings)

        def still_holds(others: Tensors) -> bool:
            return course(others, options, *settings) == taken

        check = None if taken is None else still_holds
        replay.remember(signature, calls[0], tensors, {"out": out}, True, check)
    return out


def needs_autograd(inputs: Tensors) -> bool:
    values = inputs.values()
    return may_have_tangents(values) or (torch.is_grad_enabled() and any_requires_grad(*values))


def _fill(
    inputs: dict[str, Tensor],
    options: Options,
    wanted: Wanted,
    aliases: Aliases,
    into: dict[str, Tensor],
    observed: bool,
) -> list[Tensor]:
    """Run a pass outside autograd. The kernels write `into` in place, if they can."""
    is_backward = "dout" in inputs
    if not observed and (is_backward or not _shares_memory(into, inputs)):
        missing = with_names(wanted, tuple([name for name in wanted.names if name not in into]))
        made = iter(replay.run(inputs, options, missing, aliases, into))
        return [into[name] if name in into else next(made) for name in wanted.names]

    tensors = unstack(inputs)
    check_problem(tensors, aliases)
    check_outputs(into, tensors)
    wanted = Wanted(
        wanted.names,
        wanted.heads_first,
        into["dropout_values"].shape[-1] if "dropout_values" in into else wanted.dropout_columns,
        into["dbias"].dtype if "dbias" in into else wanted.dbias_dtype,
        into["out"].dtype if "out" in into else wanted.out_dtype,
    )
    results = (operators.backward if is_backward else operators.forward)(tensors, options, wanted)
    return [
        into[name].copy_(results[index]) if name in into else results[index]
        for index, name in enumerate(wanted.names)
    ]


def _shares_memory(outputs: Tensors, inputs: Tensors) -> bool:
    """As in out=q. Other workgroups may still need the rows that one has finished."""
    try:
        return not set(map(storage_of, outputs.values())).isdisjoint(
            map(storage_of, inputs.values())
        )
    except (AttributeError, RuntimeError):
        return True  # not a dense tensor, as the checks will say
