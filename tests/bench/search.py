"""Finds the tile with which Triton's attention takes the fewest issue cycles."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from catalog.targets import Target
from ci.console import StepError, report
from tests.bench import rival
from tests.bench.problems import Problem
from tests.bench.records import Winner
from tests.bench.rival import Tile
from tests.emulator.harness import Harness, HipError

_Axes = Mapping[str, Sequence[int]]

_SIZES = {"rows": (16, 32, 64), "keys": (16, 32, 64, 128, 256), "num_warps": (4, 8, 16)}
_WMMA_AXES = _SIZES | {"num_stages": (1, 2, 3)}
_MFMA_AXES = _WMMA_AXES | {"kpack": (1, 2), "matrix_instr_nonkdim": (16, 32)}
_WMMA_START = {"rows": 16, "keys": 32, "num_warps": 8, "num_stages": 1}
_MFMA_START = _WMMA_START | {"rows": 32, "num_warps": 4, "kpack": 2, "matrix_instr_nonkdim": 32}
# How the emulator refuses a kernel that spills or is too large. Any other refusal is its own fault.
_UNFIT = ("private_segment_fixed_size", "bytes of LDS")


def search(harness: Harness, problem: Problem, target: Target, hint: Tile | None) -> Winner:
    """Descend, from a modest tile or the hint, to one that no neighbour beats."""
    is_mfma = target.products == "MFMA"
    axes, start = (_MFMA_AXES, _MFMA_START) if is_mfma else (_WMMA_AXES, _WMMA_START)
    tried: dict[str, float] = {}

    def cycles(tile: Tile) -> float:
        name = " ".join(f"{axis}={tile[axis]}" for axis in axes)
        if name not in tried:
            try:
                run = rival.launch(harness, problem, target, tile, check=False)
                tried[name] = run.measures.issue_cycles
            except HipError as error:
                if not any(reason in str(error) for reason in _UNFIT):
                    raise StepError(f"The emulator cannot run Triton's {name}: {error}") from None
                tried[name] = math.inf
            report(f"{target.name}, {problem}, {name}: {tried[name]} cycles")
        return tried[name]

    best = hint if hint and cycles(hint) < math.inf else start
    while True:
        better = (tile for tile in _neighbours(best, axes, target) if cycles(tile) < cycles(best))
        if (found := next(better, None)) is None:
            return {"tile": dict(best), "issue_cycles": int(cycles(best)), "tried": len(tried)}
        best = found


def _neighbours(tile: Tile, axes: _Axes, target: Target) -> Iterator[Tile]:
    """A step on any axis, or up on one size and down on another, since they share registers."""
    moves = [{axis: step} for step in (1, -1) for axis in axes]
    moves += [{up: 1, down: -1} for up, down in itertools.permutations(_SIZES, 2)]
    for move in moves:
        places = {axis: axes[axis].index(tile[axis]) + move.get(axis, 0) for axis in axes}
        if all(0 <= place < len(axes[axis]) for axis, place in places.items()):
            other = {axis: axes[axis][place] for axis, place in places.items()}
            waves = other["num_warps"]
            if waves * target.wave_size <= 1024 and other["keys"] <= waves * other["rows"]:
                yield other
