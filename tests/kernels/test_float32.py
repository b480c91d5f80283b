"""The forward pass in fp32, and at the widest head dims."""

import dataclasses
import math
import random

import pytest
import torch

import rocm_fa
from tests.kernels.cases import Case
from tests.kernels.test_combinations import random_case, random_dims
from tests.kernels.test_numerics import with_scores
from tests.support.reference import attention_reference, largest_error


@pytest.mark.parametrize("seed", range(16))
def test_every_feature(seed):
    rng = random.Random(f"float32 {seed}")
    head_dim, value_dim = random_dims(rng, 1024 if seed % 4 == 0 else 256)
    case = dataclasses.replace(
        random_case(rng, cached=True), value_dim=value_dim, num_splits=(0, 2, 5)[seed % 3]
    )
    case.check(torch.float32, head_dim)


@pytest.mark.parametrize("head_dim", [4, 12, 64, 128, 256, 512, 1024])
@pytest.mark.parametrize(("spread", "softcap"), [(1.0, 0.0), (3.0, 0.0), (3.0, 50.0)])
def test_the_error_is_that_of_plain_pytorch_with_no_floor(head_dim, spread, softcap):
    q, k, v = Case(33, 150, spread=spread).inputs(torch.float32, head_dim)
    exact, _ = attention_reference(q, k, v, softcap=softcap)
    plain, _ = attention_reference(q, k, v, softcap=softcap, dtype=torch.float32)
    out = rocm_fa.attention(q, k, v, softcap=softcap)
    assert largest_error(out, exact) <= 3 * largest_error(plain, exact)


def test_nothing_is_narrowed():
    """With one key the output is its value, to the bit, at sizes that no 16-bit type holds."""
    q, k, v = Case(5, 1).inputs(torch.float32, 64)
    v = v * torch.logspace(-30, 30, 64)
    out = rocm_fa.attention(q * 1e15, k * 1e-15, v)
    torch.testing.assert_close(out, v.expand_as(out), rtol=3e-7, atol=0)


@pytest.mark.parametrize(("head_dim", "value_dim"), [(640, 640), (1024, 1024), (40, 1000)])
def test_wide_heads_in_16_bits(dtype, head_dim, value_dim):
    Case(37, 70, causal=True, mask="qk", value_dim=value_dim).check(dtype, head_dim)


@pytest.mark.parametrize("value", [1, 2])
@pytest.mark.parametrize("head_dim", [64, 128, 512])
def test_a_long_row_keeps_weights_below_the_last_bit_of_its_sum(head_dim, value):
    """Each is under 2^-24 of the first, so added to it one by one, all 4,000 would vanish.

    They differ, so that the error is not one rounding repeated.
    """
    small = torch.rand(4000, generator=torch.Generator().manual_seed(0)).log().tolist()
    q, k, v = with_scores([16.7, *small], torch.float32, head_dim, 0)
    v.fill_(value)[:, 0] = 1
    exact, _ = attention_reference(q, k, v, softmax_scale=1.0)
    out = rocm_fa.attention(q, k, v, softmax_scale=1.0, num_splits=1)
    share = sum(math.exp(score - 16.7) for score in small)
    assert largest_error(out, exact) <= 0.05 * share
