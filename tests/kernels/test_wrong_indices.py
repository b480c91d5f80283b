"""Indices on the device cannot be checked, so a wrong one must stay inside the caller's tensors.

The emulator stops any access outside them, which makes the call raise.
"""

import ctypes
import random

import pytest
import torch

import rocm_fa
from emulator import control
from rocm_fa._native import abi, library
from tests.kernels.cases import Case, attend, differentiate

INDICES = (
    "cu_seqlens_q",
    "cu_seqlens_k",
    "seqused_k",
    "leftpad_k",
    "cache_batch_idx",
    "block_table",
)
WRONG = [-(2**31), -70, -1, 0, 1, 17, 33, 70, 1000, 2**29, 2**31 - 1]
SHAPE = {"batch": 3, "heads": 2, "trimmed": True, "causal": True, "layouts": ("contiguous",) * 3}


def corrupt(indices, rng):
    flat = indices.view(-1)
    for place in rng.sample(range(len(flat)), rng.randint(1, len(flat))):
        flat[place] = rng.choice(WRONG)


@pytest.fixture
def emulator():
    """Wrong offsets can give two sequences the same rows, and the emulator is told to allow it."""
    emulator = control.attach()
    emulator.clear_log()
    with emulator.allowing_shared_writes():
        yield emulator
    assert emulator.launches()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "case",
    [
        Case(200, 50, packed="qk", **SHAPE),
        Case(200, 50, packed="qk", bias="bqk", mask="qk", sinks=True, dropout_p=0.1, **SHAPE),
        Case(200, 50, packed="qk", page_size=16, **SHAPE),
        Case(3, 50, packed="q", page_size=16, num_splits=3, **SHAPE),
        Case(130, 50, shuffled=True, **SHAPE),
        Case(200, 50, packed="qk", mask="qk", **SHAPE),
        Case(200, 50, packed="qk", page_size=16, float8="e4m3", **SHAPE),
        Case(3, 50, packed="q", page_size=16, num_splits=3, float8="e4m3", **SHAPE),
    ],
    ids=["packed", "general", "paged", "decode", "shuffled", "masked", "fp8_paged", "fp8_decode"],
)
def test_attention(case, seed, emulator):
    rng = random.Random(seed)
    q, k, v, options = case.problem(torch.float16, 32)
    for name in rng.sample([name for name in INDICES if name in options], 2):
        corrupt(options[name], rng)
    if case.page_size or case.shuffled:
        attend(q, k, v, **options)
    else:
        differentiate(torch.ones_like(q), q, k, v, **options)


@pytest.mark.parametrize("offsets", [[0, 600, 0, 0, 0], [0, 600, -1, -1, -1]], ids=str)
def test_no_workgroup_follows_a_list_that_was_never_written(offsets, emulator, monkeypatch):
    """Offsets that fall leave some of a sequence's tiles without a workgroup."""

    def launch(problem, gradients, execution, real=library.launch):
        *_, workspace, size = abi.EXECUTION.unpack(execution)
        ctypes.memset(workspace, 0x80, size)  # in a list, a column far before the first
        real(problem, gradients, execution)

    monkeypatch.setattr(library, "launch", launch)
    q, k, v = (rows[0] for rows in Case(600, 600).inputs(torch.float16, 32))
    options = dict.fromkeys(INDICES[:2], torch.tensor(offsets).int())
    differentiate(torch.ones_like(q), q, k, v, block_mask=torch.eye(5).bool(), **options)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", ["block_table", "cache_batch_idx"])
def test_appending(name, seed, emulator):
    rng = random.Random(seed)
    q, new_k, new_v = Case(5, 5, batch=3).inputs(torch.float16, 32)
    k, v = torch.zeros(2, 6, 16, 1, 32, dtype=torch.float16)
    angles = torch.ones(32, 8, dtype=torch.float16)
    places = torch.arange(6).view(3, 2) if name == "block_table" else torch.arange(3)
    indices = {name: places.int(), "cache_seqlens": torch.tensor([0, 7, 14]).int()}
    corrupt(rng.choice(list(indices.values())), rng)
    rocm_fa.flash_attn_with_kvcache(q, k, v, new_k, new_v, angles, angles, causal=True, **indices)
