"""Repeats a call that differs from an earlier one only in its addresses.

A model makes the same call in layer after layer, and checking and describing it anew would be most
of the time that the host spends. The library still checks every call in full.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rocm_fa import _abi, _native, _passes, _placement, _stand_in
from rocm_fa._call import OFFSETS, SPLIT, Call, pack_execution
from rocm_fa._checks import Aliases, check_problem
from rocm_fa._options import Options
from rocm_fa._passes import STACKS, Tensors, Wanted, unstack

_MAX_RECORDINGS = 256
_set_address = _abi.ADDRESS.pack_into


class _NewTensor(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    is_cleared: bool


class _Recording(NamedTuple):
    """It holds no tensor, so it keeps no memory alive."""

    structs: bytes
    results: tuple[_NewTensor | None, ...]
    # For each address: where it goes in the structs, which of the given tensors and the results
    # it points into, and how many bytes from that one's start.
    addresses: tuple[tuple[int, int, int], ...]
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
    parts, starts = [settings], []
    try:
        for name, tensor in tensors.items():
            starts.append(start := tensor.data_ptr())
            parts.append(
                (
                    name,
                    tensor.shape,
                    tensor.stride(),
                    tensor.dtype,
                    tensor.device,
                    tensor.is_neg(),
                    start % _abi.ROW_ALIGNMENT,
                )
            )
    except (AttributeError, RuntimeError, TypeError):
        return None, None  # not a dense tensor, as the checks will say
    signature = tuple(parts)
    recording = _recordings.get(signature)
    if recording is None:
        return signature, None

    template, new_tensors, addresses, updated, is_backward, is_on_gpu, device, size = recording
    q = next(iter(tensors.values()))
    results: list[Any] = []
    for new in new_tensors:
        if new is None:
            results.append(None)
            starts.append(0)
            continue
        shape, strides, dtype, is_cleared = new
        results.append(result := q.new_empty_strided(shape, strides, dtype=dtype))
        starts.append(result.data_ptr())
        if is_cleared:
            result.zero_()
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

    structs = bytearray(template)
    for offset, index, distance in addresses:
        _set_address(structs, offset, starts[index] + distance)
    problem = bytes(structs)
    _native.launch(
        problem,
        problem[SPLIT:] if is_backward else None,
        pack_execution(device, stream, 0 if workspace is None else workspace.data_ptr(), size),
    )
    if updated:
        _passes.mark_changed(*map(tensors.__getitem__, updated))
    return signature, results


def record(
    signature: Hashable, call: Call, tensors: Tensors, results: Sequence[Tensor | None]
) -> None:
    """Remember a launched call, if all that it used were views of `tensors` and `results`."""
    owners = [*tensors.values(), *results]
    if signature is None or any(owner is not None and not owner.numel() for owner in owners):
        return
    starts = [0 if owner is None else owner.data_ptr() for owner in owners]
    storages = [0 if owner is None else _storage_of(owner) for owner in owners]
    # Given tensors may share memory today and not tomorrow, so they are told apart by name.
    given = {
        field: index
        for index, name in enumerate(tensors)
        for field in (name if name in STACKS else [name])
    }
    made = {storages[index]: index for index in range(len(tensors), len(owners))}
    addresses = []
    for field, used in (call.inputs | call.outputs).items():
        storage = _storage_of(used)
        index = given[field] if field in given else made.get(storage)
        if index is None or storages[index] != storage:
            return
        addresses.append((OFFSETS[field], index, used.data_ptr() - starts[index]))

    cleared = set(map(_storage_of, call.cleared))
    new_tensors = tuple(
        None
        if result is None
        else _NewTensor(
            tuple(result.shape), result.stride(), result.dtype, _storage_of(result) in cleared
        )
        for result in results
    )
    if len(_recordings) >= _MAX_RECORDINGS:
        _recordings.clear()
    _recordings[signature] = _Recording(
        bytes(call.structs),
        new_tensors,
        tuple(addresses),
        tuple(name for name in call.outputs if name in tensors),
        "dout" in call.inputs,
        call.inputs["q"].is_cuda,
        call.device,
        call.workspace_size,
    )


def _storage_of(tensor: Tensor) -> int:
    return tensor.data_ptr() - int(tensor.storage_offset()) * tensor.element_size()
