"""`quantize` rounds to nearest, wastes no range, and gives descales that attention understands."""

import itertools
import random

import pytest
import torch

import rocm_fa
from tests.kernels.cases import FORMATS
from tests.support.reference import Problem
from tests.support.tensors import needs_mx, offsets, randn

SCALINGS = ["tensor", "head", *(pytest.param(each, marks=needs_mx) for each in ("mx", "mx_keys"))]
each_format = pytest.mark.parametrize("dtype", FORMATS.values(), ids=FORMATS)


def finite_values(dtype):
    values = torch.arange(256).byte().view(dtype).float()
    return values[values.isfinite()].unique().double()


def factors_of(descale, shape, scaling, cu_seqlens):
    """Each element's descale, as the reference reads it."""
    name = "v" if scaling == "mx_keys" else "q"
    problem = Problem(
        **{f"{name}_descale": descale}, cu_seqlens_q=cu_seqlens, cu_seqlens_k=cu_seqlens
    )
    factors = problem.widened(name, torch.ones(shape))
    for batch in range(shape[0] if cu_seqlens is None else len(cu_seqlens) - 1):
        rows = problem.query_rows(batch)
        factors[rows] = problem.descaled(name, factors[rows].transpose(0, 1), batch).transpose(0, 1)
    return factors


@each_format
@pytest.mark.parametrize("scaling", SCALINGS)
def test_any_tensor_becomes_the_nearest_values_that_its_descale_allows(dtype, scaling):
    draw, grid = random.Random(f"{dtype} {scaling}"), finite_values(dtype)
    for seed in range(12):
        lengths = [draw.choice([0, 1, 31, 32, 33, 70]) for _ in range(draw.randint(0, 2))] + [5]
        cu_seqlens = offsets(*lengths) if seed % 2 else None
        rows = (sum(lengths),) if seed % 2 else (len(lengths), max(lengths))
        kv_heads = draw.randint(1, 2)
        shape = (*rows, kv_heads * draw.randint(1, 2), draw.choice([1, 8, 40, 64]))
        spread = (3 * randn(*shape[:-1], 1, seed=seed + 99, dtype=torch.float32)).exp()
        x = randn(*shape, seed=seed, dtype=torch.float32) * spread * 2.0 ** draw.randint(-60, 60)
        x = x.to(draw.choice([torch.float32, torch.bfloat16]))

        found, descale = rocm_fa.quantize(
            x, dtype, scaling, kv_heads=kv_heads, cu_seqlens=cu_seqlens
        )
        assert (found.dtype, found.shape) == (dtype, x.shape)
        wanted = x.double() / factors_of(descale, shape, scaling, cu_seqlens)
        assert grid[-1] / 2 < wanted.abs().max() <= grid[-1] * (1 + 1e-6)
        nearest = (wanted[..., None] - grid).abs().amin(-1)
        assert ((found.float() - wanted).abs() <= nearest + 1e-6 * wanted.abs()).all()


@each_format
def test_values_of_the_format_are_kept_and_ties_go_to_the_even_one(dtype):
    grid = finite_values(dtype).float()
    found, descale = rocm_fa.quantize(torch.cat([grid, (grid[1:] + grid[:-1]) / 2]), dtype)
    assert descale == 1 and torch.equal(found[: len(grid)].float(), grid)
    assert not (found[len(grid) :].view(torch.uint8) % 2).any()


@each_format
@pytest.mark.parametrize("scaling", SCALINGS)
def test_infinities_saturate_and_nan_spoils_only_itself(dtype, scaling):
    largest = torch.finfo(dtype).max
    x = torch.full((1, 4, 1, 4), largest)
    x[0, 0, 0, 0], x[0, 1, 0, 1], x[0, 2, 0, 2] = torch.inf, -torch.inf, torch.nan
    found, descale = rocm_fa.quantize(x, dtype, scaling)
    assert (descale.float() == 1).all()
    torch.testing.assert_close(found.float(), x.clamp(-largest, largest), equal_nan=True)


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("value", [0.0, 1e-44, 3e38])
def test_extreme_and_empty_tensors_get_usable_descales(scaling, value):
    for rows in (0, 3):
        found, descale = rocm_fa.quantize(torch.full((2, rows, 2, 8), value), scaling=scaling)
        assert found.float().isfinite().all() and descale.float().isfinite().all()
        assert (descale.float() > 0).all()


def test_each_sequence_and_kv_head_has_its_own_descale():
    sizes = torch.tensor([[1.0, 2, 8, 4], [32, 16, 64, 128]])
    x = 448 * sizes[:, None, :, None].expand(2, 3, 4, 8)
    dense = rocm_fa.quantize(x, scaling="head", kv_heads=2)[1]
    packed = rocm_fa.quantize(x.flatten(0, 1), scaling="head", kv_heads=2, cu_seqlens=offsets(3, 3))
    assert dense.tolist() == packed[1].tolist() == [[2, 8], [32, 128]]


@needs_mx
def test_each_packed_sequence_starts_a_block_of_values():
    lengths = (33, 1, 64)
    powers = [[1] * 32, [2], [3], [4] * 32, [5] * 32, [99] * 2]  # the last rows are in no sequence
    v = 448 * 2.0 ** torch.tensor([*itertools.chain(*powers)])[:, None, None]
    _, scales = rocm_fa.quantize(v, scaling="mx_keys", cu_seqlens=offsets(*lengths))
    assert scales.float().flatten().tolist() == [2, 4, 8, 16, 32]


def test_a_gradient_is_refused_and_not_dropped():
    x = torch.ones(4, requires_grad=True)
    with pytest.raises(NotImplementedError, match="quantize has no backward pass"):
        (x + rocm_fa.quantize(x)[0].float()).sum().backward()
    with torch.no_grad():
        assert not rocm_fa.quantize(x)[0].requires_grad


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"x": [1.0]}, TypeError, "x is a list"),
        ({"x": torch.ones(1, 2, 2, 8).int()}, TypeError, "x is torch.int32"),
        ({"x": torch.ones(2, 8)}, ValueError, r"x has shape \(2, 8\)"),
        ({"x": torch.ones(1, 2, 2, 0)}, ValueError, "head dim of 0"),
        ({"dtype": torch.int8}, TypeError, "dtype is torch.int8, but it must be one of"),
        ({"dtype": "torch.float4_e2m1fn_x2"}, NotImplementedError, "MXFP4"),
        ({"scaling": "row"}, ValueError, "scaling is 'row'"),
        ({"kv_heads": 3}, ValueError, "must divide the 2 heads"),
        ({"cu_seqlens": offsets(2)}, ValueError, r"must be \(total, heads, head_dim\)"),
        ({"x": torch.ones(2, 2, 8), "cu_seqlens": offsets(2)[None]}, ValueError, "batch . 1"),
    ],
)
def test_bad_input_is_refused(changes, error, words):
    with pytest.raises(error, match=words):
        rocm_fa.quantize(**{"x": torch.ones(1, 2, 2, 8), "scaling": "head"} | changes)
