"""What compute-sanitizer watches. Without it, only an access far outside a tensor faults."""

import pytest
import torch

import rocm_fa
from rocm_fa._native import library
from tests.kernels import (
    test_combinations,
    test_float8_prefill,
    test_float8_writes,
    test_wrong_indices,
)
from tests.kernels.cases import Case, check, check_gradients


@pytest.fixture
def every_kernel_runs(target):
    before = library.launch_counts()
    yield
    assert set(rocm_fa.diagnose()["kernels"][target]) == set(library.launch_counts() - before)


def test_every_kernel_is_right(every_kernel_runs):
    test_combinations.check_every_kernel()


def test_exactly_sized_tensors_in_every_kernel(exactly_sized, every_kernel_runs):
    """Here memcheck sees an access one element past any tensor."""
    test_combinations.check_every_kernel()


@pytest.mark.parametrize("head_dim", [64, 128, 256])
@pytest.mark.parametrize("terms", [{}, {"bias": "hqk"}, {"softcap": 8.0}], ids=str)
def test_walks_over_a_map_of_tiles(terms, head_dim, exactly_sized):
    """On a large GPU, only a block mask gives so small a problem a map."""
    q, k, v, options = Case(270, 400, mask="qk", **terms).problem(torch.bfloat16, head_dim)
    options["mask"][..., :256] = True
    options["block_mask"] = torch.tensor([[1, 0, 1, 1], [1, 1, 0, 0], [0, 1, 0, 1]]).bool()
    before = library.launch_counts()
    check(q, k, v, **options)
    check_gradients(q, k, v, **options)
    assert {"class_cells", "list_tiles"} <= set(library.launch_counts() - before)


@test_float8_prefill.needs_mx
@pytest.mark.parametrize("case", test_float8_prefill.MX_CASES, ids=str)
def test_mx_scales(case, exactly_sized):
    case.check(torch.bfloat16, 64)


@pytest.mark.parametrize("rotary", ["", "halves"])
def test_appends_that_quantise(rotary, exactly_sized):
    test_float8_writes.test_an_append_stores_what_a_16_bit_one_does_quantised(
        torch.bfloat16, torch.float8_e4m3fn, rotary
    )


def test_writes_that_quantise():
    test_float8_writes.test_write_kv_cache_takes_each_head_s_descale_and_writes_only_its_slots(144)


@pytest.mark.parametrize("head_dim", [40, 120, 200])
def test_exactly_sized_tensors_with_short_rows(head_dim, exactly_sized):
    """A kernel's tile is wider than these rows, so it hangs over the end of the last one."""
    Case(3, 150, heads=4, num_splits=2).check(torch.float16, head_dim)
    for case in (Case(150, 170, packed="qk", batch=2), Case(150, 170, bias="qk", mask="qk")):
        case.check(torch.float16, head_dim)
        case.check_gradients(torch.float16, head_dim)
    for queries in (3, 150):
        Case(queries, 170, heads=4, float8="e4m3").check(torch.float16, head_dim + 8)


@pytest.fixture
def emulator(exactly_sized):
    """The two tests below ask for this, but here the GPU is what stops a stray access."""


test_attention_with_wrong_indices = test_wrong_indices.test_attention
test_appending_with_wrong_indices = test_wrong_indices.test_appending
