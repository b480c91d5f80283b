"""Runs a problem, or repeats a call that differed from it only in its addresses and sizes.

A model makes the same call in layer after layer, and checking and describing it anew would be most
of the time that the host spends. The library still checks every call in full.
"""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from rocm_fa._compat import guard
from rocm_fa._launch import passes
from rocm_fa._launch.call import Call
from rocm_fa._native import abi
from rocm_fa._problem.checks import Aliases, check_outputs, check_problem
from rocm_fa._problem.operands import parts_of, unstack
from rocm_fa._problem.options import Options
from rocm_fa._problem.outputs import Wanted, new_output
from rocm_fa._problem.rules import check_apart
from rocm_fa._problem.shapes import Tensors
from rocm_fa._torch.recording import Recording, play, record
from rocm_fa._torch.resizing import Model, fixed_sizes

_MAX_RECORDINGS = 256
_MAX_SHORTCUTS = 8  # for each key
_MISALIGNMENT = abi.ROW_ALIGNMENT - 1

# A call's settings, and then for each tensor its shape, its strides, its name and the other facts
# that `_sign` lists. Without the shapes and the strides, it tells the call's kind.
Signature = tuple[Any, ...]
_FACTS = 7
_SHAPES, _STRIDES, _NAMES = (slice(start, None, _FACTS) for start in (1, 2, 3))


class Launched(NamedTuple):
    call: Call
    wanted: Wanted


_recordings: dict[Signature, Recording] = {}
# These two derive from the recordings, and count for nothing once those have been forgotten.
_models: dict[Hashable, Model] = {}  # one recorded call of each kind
_shortcuts: dict[Hashable, list[tuple[Callable[..., bool], Recording]]] = {}


def run(
    inputs: dict[str, Tensor],
    options: Options,
    wanted: Wanted,
    aliases: Aliases | None,
    into: dict[str, Tensor] | None = None,
    calls: list[Launched] | None = None,
) -> list[Tensor]:
    """Run a pass, and return new tensors for what is wanted.

    Args:
        aliases: For the errors of the checks, or None if the problem is known to be sound.
        into: More outputs, which the caller has made.
        calls: Gets the call, for a caller who records it under a signature of its own.
    """
    given = inputs | into if into else inputs
    if calls is None:
        signature, repeated = repeat(given, options, wanted)
        if repeated is not None:
            return repeated
    tensors = unstack(inputs)
    if aliases is not None:
        check_problem(tensors, aliases)
    if into:
        check_outputs(into, tensors)
        check_apart(into, tensors)
    sources = tensors if tensors is inputs else tensors | inputs
    outputs = {name: new_output(name, sources, wanted) for name in wanted.names}
    call = passes.launch(tensors, options, unstack(outputs | into if into else outputs))
    if into:
        passes.mark_changed(*into.values())
    if calls is None:
        remember(signature, Launched(call, wanted), given, outputs)
    else:
        calls.append(Launched(call, wanted))
    return list(outputs.values())


def repeat(tensors: Tensors, *settings: object) -> tuple[Signature | None, list[Tensor] | None]:
    """Run the recorded call with these settings and such tensors, if there is one.

    Return the call's signature, which is None if it cannot be told, and its results or None.
    """
    given = [*tensors.values()]
    try:
        # With two shapes in it, a key has few shortcuts, and a call of new sizes tries none.
        key = settings, given[0].shape, given[-1].shape, *tensors
        is_known = key in _shortcuts
    except (AttributeError, RuntimeError, TypeError):
        return None, None  # not a dense tensor, as the checks will say
    if is_known and (results := take_shortcut(key, given)) is not None:
        return None, results
    try:
        signature, starts = _sign(tensors, settings)
    except (AttributeError, RuntimeError, TypeError):
        return None, None
    if recording := _recordings.get(signature):
        _add_shortcut(key, recording, given, starts)
    elif (recording := _resized(signature, tensors)) is None:
        return signature, None
    return signature, play(recording, given, starts)


def leave_shortcut(
    key: Hashable,
    tensors: Tensors,
    options: Options,
    wanted: Wanted,
    given: Sequence[Tensor],
    results: Sequence[Tensor],
) -> None:
    """Let `take_shortcut` repeat what `run` has just done. The key tells all but the tensors.

    `given` and `results` are that call's as the caller has them, who may have permuted their axes.
    """
    signature, starts = _sign(tensors, (options, wanted))
    if recording := _recordings.get(signature):
        layouts = [
            (tuple(result.shape), result.stride(), dtype, is_zeroed)
            for result, (_, _, dtype, is_zeroed) in zip(results, recording.results, strict=True)
        ]
        _add_shortcut(key, recording._replace(results=layouts), given, starts)


def _add_shortcut(
    key: Hashable, recording: Recording, given: Sequence[Tensor], starts: list[int]
) -> None:
    # A guard refuses one tensor in two places, and would then only push the others out.
    if not _is_misaligned(starts) and (are_alike := guard(*given)) and are_alike(*given):
        _shortcuts[key] = [(are_alike, recording), *_shortcuts.get(key, ())][:_MAX_SHORTCUTS]


def take_shortcut(key: Hashable, given: Sequence[Tensor]) -> list[Tensor] | None:
    """Quicker than `run`, since PyTorch compares the tensors. It also compares `requires_grad`."""
    for are_alike, recording in _shortcuts.get(key, ()) if _recordings else ():
        if are_alike(*given):
            starts = [*map(Tensor.data_ptr, given)]
            return None if _is_misaligned(starts) else play(recording, given, starts)
    return None


def _is_misaligned(starts: list[int]) -> int:
    return functools.reduce(operator.or_, starts) & _MISALIGNMENT


def _sign(tensors: Tensors, settings: object) -> tuple[Signature, list[int]]:
    """The call's signature, and its tensors' addresses."""
    starts, facts = [], [settings]
    for name, given in tensors.items():
        starts.append(start := given.data_ptr())
        facts += (
            given.shape,
            given.stride(),
            name,
            given.dtype,
            given.device,
            given.is_neg(),
            start & _MISALIGNMENT,
        )
    return tuple(facts), starts


def remember(
    signature: Signature | None,
    launched: Launched,
    tensors: Tensors,
    results: Tensors,
    is_transposed: bool = False,
    still_holds: Callable[[Tensors], bool] | None = None,
) -> None:
    """Keep a call, if it can be repeated. `Model` explains the last two arguments.

    A transposed call is resized only if it comes with `still_holds`.
    """
    call, wanted = launched
    if signature is None or not (recording := record(call, tensors, results)):
        return
    _keep(signature, recording)
    # The library cannot judge the sizes of a tensor that it is not shown.
    used = call.inputs | call.outputs
    if all(parts_of(name)[0] in used for name in tensors) and (still_holds or not is_transposed):
        _models[_kind_of(signature)] = Model(
            recording, call, tensors, results, wanted.heads_first, is_transposed, still_holds
        )


def _resized(signature: Signature, tensors: Tensors) -> Recording | None:
    if not _recordings or (model := _models.get(_kind_of(signature))) is None:
        return None
    recording = model.resize(tensors, signature[_SHAPES], signature[_STRIDES])
    if recording:
        _keep(signature, recording)
    return recording


def _kind_of(signature: Signature) -> Hashable:
    kind = list(signature)
    kind[_SHAPES] = map(fixed_sizes, signature[_NAMES], signature[_SHAPES], signature[_STRIDES])
    del kind[_STRIDES]
    return tuple(kind)


def _keep(signature: Signature, recording: Recording) -> None:
    if not 0 < len(_recordings) < _MAX_RECORDINGS:
        for table in (_recordings, _models, _shortcuts):
            table.clear()
    _recordings[signature] = recording
