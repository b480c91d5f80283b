"""Which cases of upstream's test_flash_attn_ck.py are run, and why the others are not."""

import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

Case = Mapping[str, Any]  # a test function's arguments


class Share(NamedTuple):
    """How many of a function's cases are drawn."""

    emulator: int
    gpu: int
    repeats: bool = False  # whether a case makes its call 50 or 250 times


SHARES = {
    "test_flash_attn_qkvpacked": Share(20, 450),
    "test_flash_attn_varlen_qkvpacked": Share(20, 450),
    "test_flash_attn_output": Share(20, 800),
    "test_flash_attn_varlen_output": Share(24, 800),
    "test_flash_attn_causal": Share(8, 250),
    "test_flash_attn_varlen_causal": Share(12, 350),
    "test_flash_attn_kvcache": Share(76, 1800),
    "test_flash_attn_race_condition": Share(1, 16, repeats=True),
    "test_flash_attn_bwd_overflow": Share(10, 18),
    "test_flash_attn_bwd_transpose": Share(6, 32),
    "test_flash_attn_bwd_varlen_overflow": Share(6, 6),
    "test_flash_attn_deterministic": Share(1, 40, repeats=True),
    "test_flash_attn_varlen_deterministic": Share(1, 40, repeats=True),
}

_MOST_EMULATED_SCORES = 2**15


def _lengths(case: Case) -> tuple[int, int]:
    both = case.get("seqlen", 1)
    return case.get("seqlen_q", both), case.get("seqlen_k", both)


def _is_large(case: Case) -> bool:
    queries, keys = _lengths(case)
    return queries * keys > _MOST_EMULATED_SCORES


def _is_costly_to_repeat(case: Case) -> bool:
    """With dropout, the test for races repeats only the forward pass."""
    return _lengths(case)[0] > 1 or case["d"] > 32 or case.get("dropout_p") == 0


Reasons = dict[str, Callable[[Case], object]]

LEFT_OUT: Reasons = {
    "Upstream skips rotary embedding without new keys.": (
        lambda case: case.get("rotary_fraction") and not case["new_kv"]
    ),
    "Upstream skips cache_batch_idx with a paged cache.": (
        lambda case: case.get("has_batch_idx") and case["paged_kv_block_size"]
    ),
    "Upstream skips lengths 1 and 2 in its test of overflow.": (
        lambda case: case.get("seqlen") in (1, 2)
    ),
}
LEFT_OUT_ON_EMULATOR: Reasons = {
    f"Over {_MOST_EMULATED_SCORES} scores for each head are too slow to emulate.": _is_large,
}
LEFT_OUT_OF_REPEATS: Reasons = {
    "Only the cheapest calls can be emulated 50 or 250 times over.": _is_costly_to_repeat,
}


def reasons_for(function: str, emulated: bool) -> Reasons:
    if not emulated:
        return LEFT_OUT
    repeated = LEFT_OUT_OF_REPEATS if SHARES[function].repeats else {}
    return LEFT_OUT | LEFT_OUT_ON_EMULATOR | repeated


def draw(function: str, axes: Sequence[Sequence[Case]], seed: str, emulated: bool) -> list[Case]:
    """The function's share of the combinations of one choice from each axis."""
    combinations = list(itertools.product(*axes))
    random.Random(f"{seed} {function}").shuffle(combinations)
    cases = (dict(item for part in parts for item in part.items()) for parts in combinations)
    rules = reasons_for(function, emulated).values()
    allowed = (case for case in cases if not any(applies(case) for applies in rules))
    count = SHARES[function].emulator if emulated else SHARES[function].gpu
    drawn: list[Case] = list(itertools.islice(allowed, count))
    if len(drawn) < count:
        raise ValueError(f"{function} has {len(drawn)} cases to draw, but its share is {count}.")
    return drawn
