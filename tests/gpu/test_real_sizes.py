"""The kernel tests' checks and tolerances, on problems that fill a GPU."""

import pytest
import torch

from tests.kernels.cases import ELEMENTS, Case

pytestmark = [
    pytest.mark.usefixtures("on_device"),
    pytest.mark.needs_gib(14),  # for the reference, in fp64
    pytest.mark.parametrize("dtype", ELEMENTS.values(), ids=ELEMENTS),
]

MODEL = {"queries": 1500, "keys": 2100, "batch": 3, "heads": 8, "kv_heads": 2}
SERVING = {"keys": 8192, "batch": 16, "heads": 32, "kv_heads": 8}


@pytest.mark.parametrize("head_dim", [64, 128, 256])
@pytest.mark.parametrize(
    "case",
    [
        Case(4096, 4096, heads=4, kv_heads=4),
        Case(4099, 4099, causal=True, heads=4),
        Case(**MODEL, window_size=(700, 30)),
        Case(**MODEL, packed="qk", causal=True),
        Case(**MODEL, dropout_p=0.17, causal=True),
        Case(**MODEL, softcap=20.0, alibi="bh", sinks=True),
        Case(**MODEL, bias="hqk", mask="bqk", trimmed=True),
    ],
    ids=str,
)
def test_training(case, dtype, head_dim):
    case.check(dtype, head_dim)
    case.check_gradients(dtype, head_dim)


@pytest.mark.parametrize("head_dim", [64, 128, 256])
@pytest.mark.parametrize(
    "case",
    [
        Case(1, **SERVING, trimmed=True, shuffled=True),
        Case(4, **SERVING, causal=True, page_size=16, trimmed=True),
        Case(1, 131_072, heads=8),
        Case(**MODEL, packed="qk", page_size=256, causal=True),
    ],
    ids=str,
)
def test_serving(case, dtype, head_dim):
    case.check(dtype, head_dim)


@pytest.mark.parametrize("head_dim", [384, 512])
@pytest.mark.parametrize("length", [1024, 4096])
def test_the_single_wide_head_of_a_vae(length, head_dim, dtype):
    out, _ = Case(length, length).check(dtype, head_dim)
    assert out.device == torch.device("cuda", 0)
