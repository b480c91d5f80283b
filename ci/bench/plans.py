"""Estimates how much of a GPU each awkward shape keeps busy, and prints JSON for `nox -s bench`.

A plan depends on the whole shape, so each is planned at its real size. But its heads and sequences
are alike, so only one of them is emulated, and each other workgroup takes the time of its twin.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

import rocm_fa
from ci.bench.bars import chosen, judge
from ci.bench.calls import normal
from ci.console import report, run_command
from emulator import control
from emulator.control import Triple
from emulator.estimate import LaunchEstimate, estimate, estimate_launch

_LEAST_BUSY = 0.8


class Shape(NamedTuple):
    batch: int
    queries: int
    keys: int
    heads: int
    kv_heads: int
    dim: int
    causal: bool = False
    has_bias: bool = False  # one that is learned, and that the batch shares


_TRAINED = {
    "few queries": Shape(1, 256, 65_536, 8, 8, 128),
    "8 heads on 1": Shape(1, 4096, 4096, 8, 1, 256, causal=True),
    "28 heads on 4": Shape(1, 2048, 2048, 28, 4, 128, causal=True),
    "77 keys": Shape(2, 4096, 77, 10, 10, 64),
    "short sequences": Shape(256, 128, 128, 12, 12, 64),
    "Swin": Shape(4096, 49, 49, 4, 4, 32, has_bias=True),
}
ROWS = {
    **{
        f"{name}, {way}": each for name, each in _TRAINED.items() for way in ("forward", "backward")
    },
    "Flux, forward": Shape(1, 4608, 4608, 24, 24, 128),
    "a chunk of 512, forward": Shape(1, 512, 8192, 32, 8, 128, causal=True),
}


def busy_share(shape: Shape, backward: bool) -> float:
    """The mean of the pass's launches, each weighted by its length."""
    launches = estimate_pass(shape, backward)
    busy = sum(launch.busy_share * launch.cycles for launch in launches)
    return busy / sum(launch.cycles for launch in launches)


def estimate_pass(shape: Shape, backward: bool) -> list[LaunchEstimate]:
    """Their cycles are those of the whole grid, but their other counters are of what has run."""
    emulator, call = control.attach(), alike_heads(shape, backward)
    emulator.clear_log()
    with emulator.only_workgroups(lambda *launch: _twin(shape, *launch) == launch[-1]):
        sampled = estimate(call).launches
    launches = []
    for part, launch in zip(sampled, emulator.launches(), strict=True):
        x, y, z = launch.grid
        order = (place[::-1] for place in product(range(z), range(y), range(x)))
        twins = [_twin(shape, launch.symbol, (x, y, z), place) for place in order]
        timed = dict(zip(dict.fromkeys(twins), part.timing.workgroups, strict=True))
        timing = replace(part.timing, workgroups=[timed[twin] for twin in twins])
        launches.append(estimate_launch(launch.symbol, timing, part.card))
    return launches


def alike_heads(shape: Shape, backward: bool) -> Callable[[], object]:
    """A call in which every head of every sequence has the same values."""

    def spread(one: Tensor, heads: int) -> Tensor:
        return one.repeat(shape.batch, 1, heads, 1)

    (q, dout), (k, v) = (normal(2, 1, rows, 1, shape.dim) for rows in (shape.queries, shape.keys))
    rows = spread(q, shape.heads), spread(k, shape.kv_heads), spread(v, shape.kv_heads)
    plane = normal(1, 1, shape.queries, shape.keys) if shape.has_bias else None
    bias = None if plane is None else plane.repeat(1, shape.heads, 1, 1)
    if not backward:
        return partial(rocm_fa.attention, *rows, causal=shape.causal, bias=bias)
    out, lse = rocm_fa.attention(q, k, v, causal=shape.causal, bias=plane, return_lse=True)
    return partial(
        rocm_fa.attention_backward,
        spread(dout, shape.heads),
        *rows,
        spread(out, shape.heads),
        lse.repeat(shape.batch, shape.heads, 1),
        causal=shape.causal,
        bias=bias,
        dbias=None if bias is None else torch.empty_like(bias),
    )


def _twin(shape: Shape, symbol: str, grid: Triple, place: Triple) -> Triple:
    """The first workgroup that is known to have the same work, in another head or sequence."""
    x, y, _ = place
    if symbol.startswith("bwd_rows"):  # later launches read what it writes for other heads
        return place
    if symbol.startswith("combine"):  # each head's log-sums lie otherwise across the cache's lines
        return place
    if not symbol.startswith(("fwd", "bwd_dq", "bwd_dkv")):
        return x, 0, 0
    # The heads that y lacks are at the bottom of x, unless the forward pass has exchanged the two.
    heads = shape.kv_heads if symbol.startswith("bwd_dkv") else shape.heads
    together = heads // grid[1] if heads % grid[1] == 0 else heads
    may_be_exchanged = symbol.startswith("fwd") and shape.causal and grid[0] == heads
    return x - x % together, y if may_be_exchanged else 0, 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target")
    parser.add_argument("units", type=int)
    parser.add_argument("phrases", nargs="*")
    arguments = parser.parse_args()
    control.attach().units = arguments.units  # before the library asks, which it does once
    results = []
    for name in chosen(ROWS, arguments.phrases):
        title = f"{name}, on {arguments.units} units"
        report(f"{arguments.target}: {title}")
        share = busy_share(ROWS[name], name.endswith("backward"))
        results.append(judge(title, share, _LEAST_BUSY, is_least=True))
    print(json.dumps(results))
    return 0


if __name__ == "__main__":
    run_command(main)
