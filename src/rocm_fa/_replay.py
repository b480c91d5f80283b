"""Repeats a call that differs from an earlier one only in its addresses.

A model makes the same call in layer after layer, and checking and describing it anew would be most
of the time that the host spends. The library still checks every call in full.
"""

from array import array
from collections.abc import Callable, Hashable, Sequence
from operator import methodcaller
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rocm_fa import _abi, _native, _passes, _placement, _stand_in
from rocm_fa._call import OFFSETS, SPLIT, Call, pack_execution
from rocm_fa._checks import Aliases, check_problem
from rocm_fa._options import Options
from rocm_fa._passes import Tensors, Wanted, fields_of, unstack

_MAX_RECORDINGS = 256
_WORD = 8  # bytes, as in an address
_MISALIGNMENT = _abi.ROW_ALIGNMENT - 1


class _Recording(NamedTuple):
    """It holds no tensor, so it keeps no memory alive."""

    words: "array[int]"  # the structs
    # For each result: what makes it from the first of the given tensors, or None.
    makers: tuple[Callable[[Tensor], Tensor] | None, ...]
    # For each address: its word, which of the given tensors and the results it points into, and
    # how many bytes from that one's start.
    addresses: tuple[tuple[int, int, int], ...]
    first: str
    updated: tuple[str, ...]
    is_backward: bool
    is_on_gpu: bool
    device: int
    workspace_size: int


_recordings: dict[Hashable, _Recording] = {}


def forward(inputs: dict[str, Tensor], options: Options, wanted: Wanted, aliases: Aliases) -> Any:
    """Check a problem and run its forward pass. Return the four values of `Results`."""
    signature, repeated = repeat(inputs, options, wanted)
    if repeated:
        return repeated
    tensors = unstack(inputs)
    check_problem(tensors, aliases)
    results, call = _passes.launch_forward(tensors, options, wanted)
    record(signature, call, inputs, results)
    return results


def backward(
    saved: dict[str, Tensor],
    options: Options,
    names: tuple[str, ...],
    dbias_dtype: torch.dtype | None = None,
) -> Any:
    """Return new gradients for the named tensors of a checked problem."""
    signature, repeated = repeat(saved, options, names, dbias_dtype)
    if repeated:
        return repeated
    gradients = _passes.new_gradients(saved, names, dbias_dtype)
    call = _passes.backward(unstack(saved), options, unstack(gradients))
    results = list(gradients.values())
    record(signature, call, saved, results)
    return results


def repeat(tensors: Tensors, *settings: object) -> tuple[Hashable, list[Any] | None]:
    """Run the recorded call with these settings and such tensors, if there is one.

    Return the call's signature, which is None if it cannot be told, and its results or None.
    """
    starts = []
    signature = settings
    try:
        for name, given in tensors.items():
            starts.append(start := given.data_ptr())
            signature += (
                name,
                given.shape,
                given.stride(),
                given.dtype,
                given.device,
                given.is_neg(),
                start & _MISALIGNMENT,
            )
        recording = _recordings.get(signature)
    except (AttributeError, RuntimeError, TypeError):
        return None, None  # not a dense tensor, as the checks will say
    if recording is None:
        return signature, None

    words, makers, addresses, first, updated, is_backward, is_on_gpu, device, size = recording
    q = tensors[first]
    results: list[Tensor | None] = []
    for make in makers:
        if make is None:
            results.append(None)
        else:
            results.append(result := make(q))
            starts.append(result.data_ptr())
    workspace = q.new_empty(size, dtype=torch.uint8) if size else None
    if is_on_gpu:
        stream = _placement.current_stream(device)
    else:
        written = {f"result {index}": result for index, result in enumerate(results)}
        written |= {"workspace": workspace, **{name: tensors[name] for name in updated}}
        outputs = {name: output for name, output in written.items() if output is not None}
        placed, stream = _stand_in.adopt(tensors, outputs)
        if placed != device:  # only under a stand-in does a tensor not tell its GPU
            return signature, None

    words = words[:]
    for word, index, distance in addresses:
        words[word] = starts[index] + distance
    problem = words.tobytes()
    _native.launch(
        problem,
        problem[SPLIT:] if is_backward else None,
        pack_execution(device, stream, 0 if workspace is None else workspace.data_ptr(), size),
    )
    if updated:
        _passes.mark_changed(tensors["k"], tensors["v"])
    return signature, results


def record(
    signature: Hashable, call: Call, tensors: Tensors, results: Sequence[Tensor | None]
) -> None:
    """Remember a launched call, if all that it used were views of `tensors` and `results`."""
    owners = [*tensors.values(), *(result for result in results if result is not None)]
    if signature is None or not all(owner.numel() for owner in owners):
        return
    storages = [_storage_of(owner) for owner in owners]
    # Given tensors may share memory today and not tomorrow, so they are told apart by name.
    given = {field: index for index, name in enumerate(tensors) for field in fields_of(name)}
    made = {storages[index]: index for index in range(len(tensors), len(owners))}
    addresses = []
    for field, used in (call.inputs | call.outputs).items():
        storage = _storage_of(used)
        index = given[field] if field in given else made.get(storage)
        if index is None or storages[index] != storage:
            return
        distance = used.data_ptr() - owners[index].data_ptr()
        addresses.append((OFFSETS[field] // _WORD, index, distance))

    cleared = set(map(_storage_of, call.cleared))
    if len(_recordings) >= _MAX_RECORDINGS:
        _recordings.clear()
    _recordings[signature] = _Recording(
        array("Q", call.structs),
        tuple(None if result is None else _maker(result, owners[0], cleared) for result in results),
        tuple(addresses),
        next(iter(tensors)),
        tuple(name for name in call.outputs if name in tensors),
        "dout" in call.inputs,
        owners[0].is_cuda,
        call.device,
        call.workspace_size,
    )


def _maker(result: Tensor, q: Tensor, cleared: set[int]) -> Callable[[Tensor], Tensor]:
    shape, strides, dtype = tuple(result.shape), result.stride(), result.dtype
    make: Callable[[Tensor], Tensor] = torch.empty_like  # the quickest
    if (shape, strides, dtype) != (q.shape, q.stride(), q.dtype):
        make = methodcaller("new_empty_strided", shape, strides, dtype=dtype)
    return (lambda like: make(like).zero_()) if _storage_of(result) in cleared else make


def _storage_of(tensor: Tensor) -> int:
    return tensor.data_ptr() - int(tensor.storage_offset()) * tensor.element_size()
