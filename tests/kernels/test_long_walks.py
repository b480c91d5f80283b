"""Paths that small problems miss: inner tiles, a softmax that guessed wrong, interleaved heads.

The overlapped schedule takes 64 keys at a time, in two halves. A tile is inner if it needs no mask
and two whole tiles follow it. Other schedules must give the same results.
"""

import math

import pytest
import torch

from tests.kernels.cases import PREFILL, Case, attend, check
from tests.kernels.test_numerics import with_scores

QUERIES = PREFILL + 2
KEYS = 330  # three inner tiles, two whole edge tiles and a ragged one


@pytest.mark.parametrize(
    "case",
    [
        Case(QUERIES, 384),
        Case(QUERIES, 449, causal=True, softmax_scale=-0.1),
        Case(QUERIES, 330, causal=True, softmax_scale=0.0),
        Case(QUERIES, 600, window_size=(330, 20)),  # edge tiles on both sides of the inner ones
        Case(330, 270, causal=True, sinks=True),  # the first rows see nothing
        Case(400, 260, window_size=(70, -1), alignment="top_left"),  # the last rows see nothing
        Case(QUERIES, 400, batch=3, packed="k", trimmed=True),
    ],
    ids=str,
)
def test_inner_tiles(case, dtype, head_dim):
    case.check(dtype, head_dim)


def test_inner_tiles_of_narrow_rows(dtype, head_dim):
    Case(QUERIES, KEYS, value_dim=24).check(dtype, head_dim - 8)


@pytest.mark.parametrize("stride", [0, 8])
def test_inner_tiles_of_overlapping_rows(stride, head_dim):
    q, *rows = Case(QUERIES, KEYS, layouts=("contiguous",) * 3).inputs(torch.float16, head_dim)
    k, v = (tensor.as_strided(tensor.shape, (0, stride, 0, 1)) for tensor in rows)
    check(q, k, v)


@pytest.mark.parametrize(
    "key", [40, 130, 190, 260, 319, 329], ids=lambda key: f"tile{key // 64}-half{key // 32 % 2}"
)
def test_one_key_outgrows_the_reference_of_a_few_rows(key, dtype, head_dim):
    # No two of these rows share a wave. The key's weight overflows fp16 in the first, where the
    # other keys still count, and fp32 in the second. In the third its score is huge.
    heights = {5: 12, 104: 128, 129: 2048}
    q, k, v = with_scores([float(j == key) for j in range(KEYS)], dtype, head_dim, PREFILL)
    q[..., 0], q[..., 1] = 0, 1
    for row, height in heights.items():
        q[0, row, 0, 0] = height
    check(q, k, v, softmax_scale=1.0)


@pytest.mark.parametrize(
    "scores",
    [
        pytest.param([0] * 128 + [4] * 32 + [13] * 170, id="only-their-sum-is-too-large"),
        pytest.param([12 * (j // 32) - j % 7 for j in range(KEYS)], id="rising-in-every-half"),
        pytest.param([-2000] * 170 + [j % 5 for j in range(160)], id="huge-then-ordinary"),
        pytest.param([-math.inf] * 170 + [j % 5 for j in range(160)], id="hidden-then-ordinary"),
        pytest.param([896 + 4 * (j % 3) for j in range(KEYS)], id="huge-throughout"),
    ],
)
def test_many_keys_outgrow_the_reference(scores, dtype, head_dim):
    check(*with_scores(scores, dtype, head_dim, PREFILL), softmax_scale=1.0)


@pytest.mark.parametrize("key", [130, 190])
def test_a_nan_in_an_inner_tile_spoils_only_the_rows_that_see_it(key, dtype, head_dim):
    q, k, v = Case(QUERIES, KEYS).inputs(dtype, head_dim)
    clean, _ = attend(q, k, v)
    q[0, 7, 0, 3] = torch.nan
    out, _ = attend(q, k, v)
    others = torch.arange(QUERIES) != 7
    assert out[0, 7].isnan().all()
    assert torch.equal(out[0, others], clean[0, others])
    k[0, key, 0, 5] = torch.nan
    assert all(result.isnan().all() for result in attend(q, k, v))


def test_gradients_of_a_long_walk(dtype, head_dim):
    Case(270, 400, window_size=(260, 10)).check_gradients(dtype, head_dim)


@pytest.mark.parametrize(
    "case",
    [
        Case(260, 260, window_size=(9, 0), heads=6, kv_heads=2),  # several tiles to a head
        Case(70, 40, causal=True, heads=24, kv_heads=12),
        Case(70, 20, causal=True, heads=16, kv_heads=16),
        Case(260, 40, causal=True, batch=3, heads=4, kv_heads=2, packed="qk"),
        Case(70, 20, batch=2, heads=4, kv_heads=4),  # interleaved only on a GPU of several dies
        Case(70, 40, causal=True, heads=12, kv_heads=6, alibi="h", sinks=True, bias="hqk"),
    ],
    ids=str,
)
def test_interleaved_heads(case):
    case.check(torch.float16, 64)
    case.check_gradients(torch.float16, 64)
