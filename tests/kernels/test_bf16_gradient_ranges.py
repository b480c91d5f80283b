"""So do bf16's gradients, whether a head goes to fp16's kernels or stays with its own."""

import random

import pytest
import torch

from emulator import control
from rocm_fa._native import abi, library
from tests.kernels.cases import Case, check_gradients, differentiate
from tests.kernels.test_bf16_ranges import BF16, powers
from tests.support.reference import reference_gradients

LONG = Case(130, 140, causal=True)  # enough to be scaled


def problem(case, head_dim=64):
    q, k, v, options = case.problem(BF16, head_dim)
    dout = torch.randn(*q.shape[:-1], v.shape[-1]).to(BF16)
    return {"dout": dout, "q": q, "k": k, "v": v}, options


def check_closely(dout, q, k, v, causal, softmax_scale=None):
    """Hold each row of each gradient to the size of its own terms. There is one head."""
    options = {"causal": causal, "softmax_scale": softmax_scale or q.shape[-1] ** -0.5}
    found = differentiate(dout, q, k, v, **options)
    exact = reference_gradients(dout, q, k, v, **options)

    dout, q, k, v = (rows[0, :, 0].double() for rows in (dout, q, k, v))
    scores = q @ k.T * options["softmax_scale"]
    if causal:
        scores.masked_fill_(torch.ones_like(scores).triu(len(k) - len(q) + 1) > 0, -torch.inf)
    weights, products = scores.softmax(1), dout.abs() @ v.abs().T
    changes = weights * (products + (weights * products).sum(1, True)) * options["softmax_scale"]
    sizes = {"q": changes @ k.abs(), "k": changes.T @ q.abs(), "v": weights.T @ dout.abs()}
    for name, size in sizes.items():
        error = (found[name] - exact[name])[0, :, 0].abs()
        assert (error.amax(1) <= 2.0**-7 * size.amax(1)).all(), name


def types_at_work(tensors, **options):
    """Return the types whose kernel for dK and dV did more than look for work."""
    emulator = control.attach()
    emulator.clear_log()
    differentiate(**tensors, **options)
    return {
        launch.symbol.split("_")[2]
        for launch in emulator.launches()
        if launch.symbol.startswith("bwd_dkv") and launch.measures.global_bytes_stored
    }


@pytest.mark.parametrize("seed", range(24))
def test_rows_and_channels_of_any_size(seed):
    rng = random.Random(f"gradient ranges {seed}")
    head_dim = rng.choice([40, 64, 64, 128])
    case = Case(rng.randint(128, 140), rng.randint(140, 170), rng.random() < 0.7)
    dout, q, k, v = (rows.float() for rows in problem(case, head_dim)[0].values())

    def spread(fitting):
        """Two seeds in three keep near what can be scaled."""
        return rng.choice([fitting // 2, fitting] if seed % 3 else [0, fitting + 3, 40])

    # Q and K go opposite ways, so that the scores stay where their gradients have a tolerance.
    channels = powers(rng, head_dim, spread(6) // 2) * 2.0 ** rng.randint(-20, 20)
    q, k = q * channels, k / channels
    for rows in (q, k):
        sizes = powers(rng, rows.shape[1], spread(8))
        rows *= (sizes / sizes.max())[:, None, None]
    for rows, of_rows in ((v, 16), (dout, 60)):
        by_row = rng.random() < 0.7
        sizes = powers(rng, rows.shape[1 if by_row else 3], spread(of_rows if by_row else 16))
        rows *= (sizes[:, None, None] if by_row else sizes) / sizes.max()
        rows *= 2.0 ** rng.randint(0, 20)
    check_closely(*(rows.to(BF16) for rows in (dout, q, k, v)), case.causal)


@pytest.mark.parametrize("size", [0, 2.0**-8, 2.0**-40])
def test_a_small_query_with_a_large_gradient_hides_no_other(size):
    tensors, _ = problem(LONG)
    tensors["q"][:, 0] *= size
    tensors["dout"][:, 1:] *= 2.0**-45
    check_closely(**tensors, causal=False)


@pytest.mark.parametrize("size", [2.0**-30, 2.0**-50, 2.0**-80])
@pytest.mark.parametrize("first", [0, 2.0**28])
def test_tiny_gradients_count_beside_a_row_that_is_large_or_zero(first, size):
    tensors, _ = problem(Case(140, 140))
    tensors["dout"] *= size
    tensors["dout"][:, 0] = first
    check_closely(**tensors, causal=True)


@pytest.mark.parametrize(
    "exponents", [(-100, 0, 0, 0), (-60, 0, 0, 0), (90, 0, 0, -30), (-20, 100, -50, 30)], ids=str
)
def test_whole_tensors_of_any_size(exponents):
    tensors = problem(LONG)[0].values()
    sized = (rows * 2.0**exponent for rows, exponent in zip(tensors, exponents, strict=True))
    check_closely(*sized, causal=True, softmax_scale=2.0 ** -(3 + exponents[1] + exponents[2]))


def test_powers_of_two_change_no_other_bit():
    tensors, options = problem(LONG)
    usual = differentiate(**tensors, **options)
    sizes = {"dout": 2.0**-30, "q": 2.0**9, "k": 2.0**-9, "v": 2.0**5}
    moved = differentiate(**{name: tensors[name] * sizes[name] for name in sizes}, **options)
    for name, gradient in usual.items():
        assert torch.equal(moved[name], gradient * (sizes["dout"] * sizes["v"] / sizes[name]))


@pytest.mark.usefixtures("scales")
@pytest.mark.parametrize(
    ("case", "head_dim"),
    [
        *((Case(70, 130, heads=4, kv_heads=2, causal=True), dim) for dim in (96, 128, 192, 256)),
        (Case(128, 128, heads=2, kv_heads=2, softcap=9.0, value_dim=40), 512),
        (Case(130, 144, heads=2, kv_heads=2, mask="qk"), 128),
        (Case(130, 140, heads=2, kv_heads=2, dropout_p=0.2, bias="hqk", softmax_scale=-0.1), 64),
        (Case(300, 300, heads=2, kv_heads=2, batch=3, packed="qk", window_size=(70, 9)), 24),
        (Case(130, 400, heads=2, kv_heads=2, batch=2, trimmed=True, window_size=(20, 0)), 64),
        (Case(40, 1100, heads=8, kv_heads=2), 8),  # whose gradients are split
    ],
    ids=str,
)
def test_heads_that_fit_and_heads_that_do_not_share_a_call(case, head_dim):
    tensors, options = problem(case, head_dim)
    tensors["q"][..., 0, 0] = 2.0**-60
    check_gradients(**tensors, **options)
    assert types_at_work(tensors, **options) == {"f16", "bf16"}


@pytest.mark.usefixtures("scales")
def test_a_corrected_delta_reaches_the_sinks_and_the_bias():
    tensors, options = problem(Case(128, 128, sinks=True, bias="qk", spread=3.0))
    tensors["v"] += 30
    check_gradients(**tensors, **options)
    assert types_at_work(tensors, **options) == {"f16"}


@pytest.mark.usefixtures("scales")
def test_a_huge_log_sum_exp_is_scaled_too():
    tensors, options = problem(LONG)
    tensors["q"][..., 0], tensors["k"][..., 0] = 64, 64
    check_closely(**tensors, causal=True)
    assert types_at_work(tensors, **options) == {"f16"}


@pytest.mark.usefixtures("scales")
def test_only_ranges_that_do_not_fit_stay_in_bf16():
    tensors, options = problem(Case(130, 200, window_size=(20, 0)))

    def types(**sizes):
        changed = {name: (rows * sizes.get(name, 1)).to(BF16) for name, rows in tensors.items()}
        return types_at_work(changed, **options)

    outliers = torch.ones(64).index_fill(0, torch.tensor([3, 47]), 30)
    tokens = 2.0 ** -torch.arange(130)[:, None, None].remainder(40) * (torch.arange(64) % 9 > 0)
    unseen = torch.ones(200, 1, 1).index_fill(0, torch.arange(50), 2.0**100)
    assert types(q=outliers, k=outliers, v=outliers, dout=outliers) == {"f16"}
    assert types(dout=2.0**-30 * tokens.index_fill(0, torch.arange(9), 0)) == {"f16"}
    assert types(k=unseen, v=unseen) == {"f16"}
    assert types(v=outliers**8) == types(dout=outliers**8) == types(q=tokens) == {"bf16"}


@pytest.mark.usefixtures("scales")
@pytest.mark.parametrize("terms", [{}, {"mask": "qk"}, {"softcap": 30.0}], ids=str)
@pytest.mark.parametrize("head_dim", [64, 96, 128, 192, 256])
def test_every_head_dim_has_its_fp16_kernels(head_dim, terms):
    """They serve only if the catalog gives both types the same tile."""
    tensors, options = problem(Case(128, 128, **terms), head_dim)
    assert types_at_work(tensors, **options) == {"f16"}


@pytest.mark.usefixtures("scales")
def test_the_workspace_of_release_0_2_0_is_enough(monkeypatch):
    tensors, options = problem(LONG)
    room = 16 * tensors["q"][..., 0].numel()

    def launch(problem, gradients, execution, real=library.launch):
        *fields, size = abi.EXECUTION.unpack(execution)
        real(problem, gradients, abi.EXECUTION.pack(*fields, room if gradients else size))

    monkeypatch.setattr(library, "launch", launch)
    assert types_at_work(tensors, **options) == {"bf16"}
    check_closely(**tensors, causal=True)
