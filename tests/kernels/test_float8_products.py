"""The kernels on 8-bit matrix instructions, which round their weights."""

import dataclasses
import functools
import math

import pytest
import torch

import rocm_fa
from catalog.kernels import instances, load_passes
from catalog.targets import load_catalog
from emulator.cards import card_of
from emulator.estimate import estimate
from rocm_fa._native import library
from rocm_fa._problem.options import Options
from rocm_fa._torch import dispatch
from tests.kernels.cases import ELEMENTS, FORMATS, PREFILL, Case, attend, check, reference_options
from tests.support.float8_weights import assert_matches_model, rounded
from tests.support.reference import assert_lse_matches, attention_reference
from tests.support.tensors import ints, offsets, randn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
QUERIES = PREFILL + 5
MOST_TIME = 0.8  # of bf16's


@pytest.fixture(scope="module")
def chip(target):
    if target not in (targets := load_catalog().targets):
        pytest.skip(f"{target} is a test target, with no 8-bit products")
    return targets[target]


@pytest.fixture(scope="module")
def own(chip):
    """The name of the format that this GPU multiplies."""
    if not chip.float8:
        pytest.skip(f"{chip.name} has no 8-bit matrix instructions")
    return {"F8_E4M3": "e4m3", "F8_E4M3_FNUZ": "e4m3fnuz"}[chip.float8]


@pytest.fixture(scope="module")
def own_mx(chip, own):
    """The same, on a GPU that also applies MX scales."""
    if not chip.mx_scales:
        pytest.skip(f"{chip.name} has no scaled matrix instructions")
    return own


def launching(call):
    """Return the call's result, and whether it ran a kernel with 8-bit products."""
    before = library.launch_counts()
    result = call()
    return result, any(symbol.startswith("fwd_f8_") for symbol in library.launch_counts() - before)


def run(q, k, v, **options):
    results, multiplied = launching(lambda: attend(q, k, v, **options))
    assert multiplied
    return results


def check_rounded(q, k, v, **options):
    out, lse = run(q, k, v, **options)
    options = reference_options(q, k, options)
    assert_matches_model(out, q, k, v, **options)
    assert_lse_matches(lse, q, k, v, **options)
    return out, lse


def problem(case, float8, dtype=torch.bfloat16, head_dim=64):
    return dataclasses.replace(case, float8=float8, float8_q=True).problem(dtype, head_dim)


def elements(float8, *lengths, dim=64):
    """Return one head of normal 8-bit elements for each length."""
    return [
        randn(1, length, 1, dim, seed=seed, dtype=torch.float32).to(FORMATS[float8])
        for seed, length in enumerate(lengths)
    ]


def as_mx(exponents):
    return exponents.to(torch.uint8).view(torch.float8_e8m0fnu)


def relative_error(result, exact):
    return float((result.double() - exact).norm() / exact.norm())


GROUPED = {"batch": 2, "heads": 4, "kv_heads": 2}
PACKED = {"batch": 4, "heads": 2, "packed": "qk"}
EVERY_WIDTH = [
    Case(QUERIES, 257, **GROUPED),
    Case(300, 333, causal=True, sinks=True, spread=2.0, descales="t-h"),
    Case(600, 161, causal=True, **PACKED),
]


@pytest.mark.parametrize("head_dim", [64, 128, 256])
@pytest.mark.parametrize("case", EVERY_WIDTH, ids=str)
def test_each_instance(case, head_dim, own):
    dtype = list(ELEMENTS.values())[case.causal]
    *rows, options = problem(case, own, dtype, head_dim)
    check_rounded(*rows, **options)


@pytest.mark.parametrize(
    ("case", "head_dim"),
    [
        (Case(QUERIES, 1), 64),
        (Case(QUERIES, 31, causal=True), 16),
        (Case(QUERIES, 200, value_dim=48), 112),
        (Case(QUERIES, 200, value_dim=128), 192),
        (Case(QUERIES, 97, value_dim=144), 32),
        (Case(300, 700, window_size=(150, 3), **GROUPED), 64),
        (Case(QUERIES, 300, causal=True, alignment="top_left"), 64),
        (Case(QUERIES, 700, num_splits=3, sinks=True, causal=True, **GROUPED), 64),
        (Case(QUERIES, 300, trimmed=True, shuffled=True, batch=3), 64),
        (Case(QUERIES, 300, softmax_scale=-0.2), 64),
        (Case(QUERIES, 300, softmax_scale=0.0), 64),
        (Case(QUERIES, 300, softmax_scale=2.0**40), 64),
    ],
    ids=str,
)
def test_shapes_and_options(case, head_dim, own, dtype):
    *rows, options = problem(case, own, dtype, head_dim)
    check_rounded(*rows, **options)


@pytest.mark.parametrize("head_dim", [64, 128, 256])
def test_the_model_rounds_as_the_kernel_does(head_dim, own, chip):
    symbol = f"fwd_f8_d{head_dim}"
    (tile,) = (i.tile for i in instances(load_passes(load_catalog()), chip) if i.symbol == symbol)
    *rows, options = problem(Case(QUERIES, 600, spread=1.5), own, torch.float16, head_dim)
    out, _ = run(*rows, **options | {"num_splits": 1})
    reference = functools.partial(
        attention_reference, *rows, **reference_options(*rows[:2], options)
    )
    model, _ = reference(rounding=functools.partial(rounded, tile=tile.key_tile))
    assert relative_error(out, model) < 0.05 * relative_error(model, reference()[0])


def every_finite_value(float8):
    values = torch.arange(256, dtype=torch.uint8).view(FORMATS[float8])
    return values.view(torch.uint8).masked_fill(values.float().isnan(), 0).view(values.dtype)


@pytest.mark.parametrize("name", "qkv")
def test_every_value_is_read_exactly(name, own, dtype):
    """Query i sees only key i. Value i is in one column of that row, and the rest are ones."""
    values = every_finite_value(own).float()
    rows = {each: torch.ones(1, 256, 1, 64) for each in "qkv"}
    rows[name] = (torch.eye(64).repeat(4, 1) * values[:, None]).view(1, 256, 1, 64)
    narrow = [tensor.to(FORMATS[own]) for tensor in rows.values()]
    out, lse = run(*narrow, window_size=(0, 0), softmax_scale=1.0, out_dtype=dtype)
    assert torch.equal(out.float(), rows["v"])
    scores = (rows["q"] * rows["k"]).sum(-1).flatten()
    torch.testing.assert_close(lse.flatten(), scores, rtol=1e-6, atol=2e-5)


@pytest.mark.parametrize("scale", [0.1, -0.1])
@pytest.mark.parametrize("name", "qkv")
def test_a_nan_spoils_what_depends_on_it_and_no_more(name, scale, own):
    rows = dict(zip("qkv", elements(own, QUERIES, QUERIES, QUERIES), strict=True))
    rows[name].view(torch.uint8)[0, 70, 0, 9] = 0x80 if "fnuz" in own else 0xFF
    options = {"softmax_scale": scale, "causal": name != "v"}
    out, lse = run(*rows.values(), **options)
    exact, exact_lse = attention_reference(*rows.values(), **options)
    assert exact.isnan().any()
    assert torch.equal(out.isnan(), exact.isnan())
    assert torch.equal(lse.isnan(), exact_lse.isnan())


@pytest.mark.parametrize(
    "descales",
    [
        (2.0**-120, 2.0**120, 2.0**-120),
        (2.0**-100, 2.0**-100, 2.0**120),
        (2.0**-60, 2.0**-70, 1.0),
        (2.0**40, 2.0**40, -3.0),
        (-1.0, 0.7, 0.0),
        (0.0, 1.0, 1.0),
    ],
    ids=str,
)
def test_extreme_descales(descales, own):
    q, k, v = elements(own, QUERIES, 300, 300)
    options = {f"{name}_descale": torch.tensor(x) for name, x in zip("qkv", descales, strict=True)}
    out, lse = run(q, k, v, causal=True, **options)
    assert_lse_matches(lse, q, k, v, causal=True, **options)
    if gain := options.pop("v_descale"):  # taken out, or the tolerance's floor would pass anything
        assert_matches_model((out / gain).to(out.dtype), q, k, v, causal=True, **options)
    else:
        assert not out.any()


def dominated(float8, keys, lead, place):
    """Return q, k and v, where one key leads the others by `lead` binades. Only its value is 0."""
    q, k, v = (tensor.float() for tensor in elements(float8, QUERIES, keys, keys))
    q[..., 0], k[..., 0], k[:, place], v[:, place] = 8, 0, 0, -1
    k[:, place, :, 0] = lead * math.log(2)
    return [tensor.to(FORMATS[float8]) for tensor in (q, k, v + 1)]


@pytest.mark.parametrize("place", [0, 2000, -1])
@pytest.mark.parametrize("lead", [12, 20, 26])
def test_small_weights_behind_a_dominant_key_still_count(lead, place, own):
    """The output is their sum alone. Rounded against the running maximum, most would be zero."""
    q, k, v = dominated(own, 4096, lead, place)
    out, _ = check_rounded(q, k, v, num_splits=1)
    assert relative_error(out, attention_reference(q, k, v)[0]) < 0.04


def test_small_weights_behind_a_sink_still_count(own):
    q, k, v = elements(own, QUERIES, 1024, 1024)
    sink = torch.tensor([40.0])
    out, _ = check_rounded(q, k, v, s_aux=sink)
    assert relative_error(out, attention_reference(q, k, v, s_aux=sink)[0]) < 0.03


def with_outliers(rows):
    """One element in a thousand gains noise that is ten times as large."""
    return rows + 10 * torch.randn(rows.shape) * (torch.rand(rows.shape) < 0.001)


@pytest.mark.parametrize("kind", ["normal", "outliers", "sink_key", "sink_logit"])
def test_the_error_on_realistic_inputs(kind, own):
    """With `-s`, this prints the figures that the docs give."""
    torch.manual_seed(0)
    q, k, v = (torch.randn(1, length, 1, 128) for length in (256, 2048, 2048))
    options = {"s_aux": torch.tensor([10.0])} if kind == "sink_logit" else {}
    if kind == "outliers":
        q, k, v = map(with_outliers, (q, k, v))
    if kind == "sink_key":  # it has most of the weight, and no value
        q[..., 0], k[..., 0], k[:, 0], v[:, 0] = 8, 0, 0, 0
        k[:, 0, :, 0] = 14
    unquantised, _ = attention_reference(q, k, v, **options)
    rows, factors = zip(*(rocm_fa.quantize(x, FORMATS[own]) for x in (q, k, v)), strict=True)
    options |= {f"{name}_descale": factor for name, factor in zip("qkv", factors, strict=True)}
    out, _ = check_rounded(*rows, num_splits=1, **options)
    exact, _ = attention_reference(*rows, **options)
    weights, inputs = relative_error(out, exact), relative_error(exact, unquantised)
    both = relative_error(out, unquantised)
    print(f"{kind}: weights {weights:.2%}, inputs {inputs:.2%}, both {both:.2%}")
    assert weights < inputs


@pytest.mark.parametrize("head_dim", [48, 128, 256])
@pytest.mark.parametrize("case", EVERY_WIDTH, ids=str)
def test_mx_scales(case, head_dim, own_mx):
    case = dataclasses.replace(case, descales="mmm")
    *rows, options = problem(case, own_mx, torch.bfloat16, head_dim)
    check_rounded(*rows, **options)


@pytest.mark.parametrize(
    "case",
    [
        Case(QUERIES, 150, descales="mh-", **GROUPED),
        Case(QUERIES, 300, descales="hmt", window_size=(40, 0), trimmed=True, batch=2),
        Case(QUERIES, 150, descales="-hm", value_dim=80, **GROUPED),
        Case(QUERIES, 700, descales="mmm", num_splits=3, causal=True),
    ],
    ids=str,
)
def test_mx_scales_beside_other_options(case, own_mx, dtype):
    *rows, options = problem(case, own_mx, dtype, 96)
    check_rounded(*rows, **options)


def packed_mx_values(float8):
    """Return a problem whose sequences' V scales lie out of order, amid NaN."""
    q, k, v = (tensor[0] for tensor in elements(float8, 3 * QUERIES, 98, 98))
    exponents = torch.full([9, 1, 64], 255)
    exponents[[6, 7, 4, 1, 2]] = 127 + (2 * randn(5, 1, 64)).long()
    options = {"cu_seqlens_q": offsets(*[QUERIES] * 3), "cu_seqlens_k": offsets(33, 1, 64)}
    options |= {"v_descale": as_mx(exponents), "v_descale_offsets": ints(6, 4, 1, 9)}
    return q, k, v, options


def test_packed_values_find_their_scales_by_the_offsets(own_mx):
    *rows, options = packed_mx_values(own_mx)
    check_rounded(*rows, **options)


def test_wrong_offsets_stay_inside_the_scales(own_mx):
    """The emulator stops any access outside a tensor."""
    *rows, options = packed_mx_values(own_mx)
    options["v_descale"] = as_mx(torch.full([9, 1, 64], 127))
    right, _ = run(*rows, **options)
    wrong, _ = run(*rows, **options | {"v_descale_offsets": ints(-(2**31), 2**31 - 1, 8, 0)})
    assert torch.equal(wrong, right)


@pytest.mark.parametrize("exponents", [(0, 254, 127), (254, 0, 127), (127, 127, 9), (1, 1, 240)])
def test_extreme_mx_scales(exponents, own_mx):
    q, k, v = elements(own_mx, QUERIES, 300, 300)
    shapes = {"q": (1, QUERIES, 1, 2), "k": (1, 300, 1, 2), "v": (1, 10, 1, 64)}
    options = {
        f"{name}_descale": as_mx(torch.full(shape, exponent))
        for (name, shape), exponent in zip(shapes.items(), exponents, strict=True)
    }
    out, lse = run(q, k, v, **options)
    del options["v_descale"]
    assert_matches_model(out * 2.0 ** (127 - exponents[2]), q, k, v, **options)
    assert_lse_matches(lse, q, k, v, **options)


@pytest.mark.parametrize("name", "qkv")
def test_a_nan_scale_spoils_what_depends_on_it_and_no_more(name, own_mx):
    rows = elements(own_mx, QUERIES, QUERIES, QUERIES)
    exponents = torch.full((1, 5, 1, 64) if name == "v" else (1, QUERIES, 1, 2), 127)
    exponents[0, 3, 0, 1] = 255
    options = {f"{name}_descale": as_mx(exponents), "causal": name != "v"}
    out, _ = run(*rows, **options)
    assert out.isnan().any()
    assert torch.equal(out.isnan(), attention_reference(*rows, **options)[0].isnan())


def assert_widened(q, k, v, **options):
    """The call keeps the usual tolerance."""
    _, multiplied = launching(lambda: check(q, k, v, **options))
    assert not multiplied


@pytest.mark.parametrize("float8", FORMATS)
def test_no_other_format_reaches_the_unit(float8, own):
    *rows, options = problem(Case(QUERIES, 70), float8)
    if float8 == own:
        check_rounded(*rows, **options)
    else:
        assert_widened(*rows, **options)


@pytest.mark.parametrize("float8", FORMATS)
def test_naming_the_kernel_admits_no_other_format(float8, own):
    rows = dict(zip("qkv", elements(float8, QUERIES, 70, 70), strict=True))
    placed = {name: tensor.to(DEVICE) for name, tensor in rows.items()}
    call = functools.partial(dispatch.attend, placed, Options(kernel="fwd_f8_d64"))
    if float8 == own:
        assert_matches_model(call()[0].cpu(), *rows.values())
    else:
        with pytest.raises(NotImplementedError, match="this problem takes"):
            call()


@pytest.mark.parametrize(
    "case",
    [
        Case(QUERIES, 70, softcap=5.0),
        Case(QUERIES, 70, mask="qk"),
        Case(QUERIES, 70, page_size=16),
        Case(QUERIES, 200, descales="mmm", window_size=(9, 0)),
        Case(QUERIES, 200, descales="mmm", trimmed=True),
    ],
    ids=str,
)
def test_what_the_unit_lacks_is_widened(case, own):
    *rows, options = problem(case, own)
    assert_widened(*rows, **options)


def test_mx_scales_reach_only_a_unit_that_applies_them(own, chip):
    *rows, options = problem(Case(QUERIES, 70, descales="hmh"), own)
    (check_rounded if chip.mx_scales else assert_widened)(*rows, **options)


@pytest.mark.skipif(DEVICE == "cuda", reason="Only the emulator counts this.")
@pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
def test_the_modelled_time_is_well_below_that_of_bf16(causal, own, chip):
    """One head of 2,048 on one unit. With `-s`, this prints the ratios that the docs give."""
    card = card_of(chip.name).with_units(1)

    def microseconds(*rows, **options):
        call = functools.partial(rocm_fa.attention, *rows, causal=causal, num_splits=1, **options)
        return estimate(call, card=card).microseconds

    rows = elements(own, 2048, 2048, 2048, dim=128)
    times = {"fp8": microseconds(*rows)}
    if chip.mx_scales:
        columns, keys = (as_mx(torch.full(s, 127)) for s in [(1, 2048, 1, 4), (1, 64, 1, 128)])
        times["mx"] = microseconds(*rows, q_descale=columns, k_descale=columns, v_descale=keys)
    bf16 = microseconds(*(tensor.bfloat16() for tensor in rows))
    print({name: f"{time / bf16:.3f} of {bf16:.0f} us" for name, time in times.items()})
    assert max(times.values()) <= MOST_TIME * bf16
