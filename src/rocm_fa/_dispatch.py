"""Where every interface meets: seeds a problem's dropout, and chooses how it reaches the library.

An operator costs more host time than all the rest of a call, so an eager call goes around it.
"""

import torch
from torch import Tensor
from torch._C import _any_requires_grad, _are_functorch_transforms_active, _is_any_autocast_enabled
from torch.autograd import forward_ad

from rocm_fa import _autograd, _ops, _replay
from rocm_fa._checks import HALVES, NO_ALIASES, Aliases, check_problem
from rocm_fa._ops import draw_rng_state, is_observed
from rocm_fa._options import Options
from rocm_fa._passes import STACKS, Results, Tensors, Wanted, unstack
from rocm_fa._rules import check_tensor

NO_TRANSFORMS = (
    "rocm-fa does not support torch.func transforms such as vmap and grad yet. Call it outside the "
    "transform."
)
_ROWS = ("k", "v", "q", *STACKS, "new_k", "new_v")


def present(required: dict[str, Tensor], **optional: Tensor | None) -> dict[str, Tensor]:
    """Add the optional tensors that are given."""
    for name, tensor in optional.items():
        if tensor is not None:
            required[name] = tensor
    return required


def attend(
    inputs: dict[str, Tensor],
    options: Options,
    wanted: Wanted,
    aliases: Aliases = NO_ALIASES,
    no_backward: str | None = None,
) -> Results:
    """Run a problem. `no_backward` is the error for an interface that offers no gradients."""
    first = "qkv" if "qkv" in inputs else "q"
    observed = is_observed(inputs[first])
    if observed or _is_any_autocast_enabled():
        inputs = autocast(inputs)
    if _are_functorch_transforms_active():
        raise NotImplementedError(NO_TRANSFORMS)
    if options.dropout_p and "rng_state" not in inputs:
        draw = _ops.draw_in_graph if observed else draw_rng_state
        inputs["rng_state"] = draw(check_tensor(first, inputs[first]).device)

    if observed and forward_ad._current_level < 0:  # an operator would drop a tangent
        tensors = unstack(inputs)
        check_problem(tensors, aliases)
        return _ops.forward(tensors, options, wanted, no_backward)
    if needs_autograd(inputs):
        return _autograd.forward(inputs, options, wanted, aliases, no_backward)
    return tuple.__new__(Results, _replay.forward(inputs, options, wanted, aliases))


def needs_autograd(inputs: Tensors) -> bool:
    if forward_ad._current_level >= 0:
        return True
    return torch.is_grad_enabled() and _any_requires_grad(*inputs.values())


def autocast(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Under autocast, give float32 rows the dtype of the 16-bit ones, or else autocast's."""
    rows = {name: inputs[name] for name in _ROWS if isinstance(inputs.get(name), Tensor)}
    caches = ("k", "v") if "new_k" in rows else ()  # the new rows would go to a copy
    wide = [name for name in rows if rows[name].dtype == torch.float32 and name not in caches]
    target = autocast_dtype(rows[wide[0]]) if wide else None
    if target is None:
        return inputs
    dtype = (*(tensor.dtype for tensor in rows.values() if tensor.dtype in HALVES), target)[0]
    return inputs | {name: rows[name].to(dtype) for name in wide}


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    """What autocast converts to on this tensor's device, or None if it is off."""
    place = "cuda" if tensor.is_cuda else "cpu"
    return torch.get_autocast_dtype(place) if torch.is_autocast_enabled(place) else None
