"""The forward kernels that widen 8-bit inputs, in every format on every chip."""

import dataclasses
import math

import pytest
import torch

from rocm_fa._native import library
from tests.kernels.cases import ELEMENTS, FORMATS, PREFILL, Case, attend, check

DIM = 64
ROWS = PREFILL + 2
CODES = torch.arange(256, dtype=torch.uint8)
needs_mx = pytest.mark.skipif(not hasattr(torch, "float8_e8m0fnu"), reason="PyTorch has no E8M0")


@pytest.fixture(params=FORMATS)
def float8(request):
    return FORMATS[request.param]


@pytest.fixture(autouse=True)
def widening_kernels_attend():
    before = library.launch_counts()
    yield
    symbols = library.launch_counts() - before
    attending = {symbol for symbol in symbols if symbol.startswith(("fwd", "decode"))}
    assert any(symbol.startswith(("fwd_f16_f8", "fwd_bf16_f8")) for symbol in attending)
    assert not any(symbol.startswith("fwd_f8") for symbol in attending)


def to_one_key(q, k, v, scale=1.0, **options):
    """Attend from (rows, heads, dim) to (heads, dim), in a page whose other keys hold any codes.

    The output is then v, and the log-sum-exp is the score.
    """

    def page(key):
        rows = CODES.repeat(16 * key.numel() // 256).view(1, 16, *key.shape).flip(1)
        rows[0, 0] = key.view(torch.uint8)
        return rows.view(key.dtype)

    one = torch.ones(1, dtype=torch.int32)
    options |= {"block_table": one[None] - 1, "seqused_k": one, "softmax_scale": scale}
    out, lse = attend(q[None], page(k), page(v), **options)
    return out[0], lse[0].T


def as_multiplied(values, dtype, target):
    """The matrix unit of gfx90a reads subnormal fp16 as zero."""
    flushes = target.startswith("gfx90a") and dtype == torch.float16
    return values.masked_fill(values.abs() < 2**-14, 0) if flushes else values


@pytest.mark.parametrize("shift", range(2), ids=["even", "odd"])
def test_every_code_of_v_is_read_exactly(float8, dtype, shift, target):
    v = CODES.roll(shift).view(float8).view(-1, DIM)
    out, _ = to_one_key(torch.zeros(ROWS, *v.shape, dtype=dtype), torch.zeros_like(v), v)
    expected = as_multiplied(v.float(), dtype, target).expand_as(out)
    torch.testing.assert_close(out.float(), expected, rtol=0, atol=0, equal_nan=True)


# The large scale shows the smallest codes. Where bf16 passes as fp16, it is also too large to.
@pytest.mark.parametrize("scale", [1.0, 2.0**17])
def test_every_finite_code_of_k_is_read_exactly(float8, dtype, scale, target):
    finite = CODES.masked_fill(~CODES.view(float8).float().isfinite(), 0)
    k = finite.view(float8).view(-1, DIM)
    q = torch.eye(ROWS, DIM, dtype=dtype)[:, None].expand(-1, len(k), -1)
    _, lse = to_one_key(q, k, k, scale)
    expected = as_multiplied(k.float(), dtype, target).T * scale
    torch.testing.assert_close(lse[:DIM], expected, rtol=1e-5, atol=1e-5)


def test_the_other_codes_of_k_reach_the_score(float8, dtype):
    codes = CODES[~CODES.view(float8).float().isfinite()].repeat(4)[:8]
    k = (torch.eye(len(codes), DIM).byte() * codes[:, None]).view(float8)
    out, lse = to_one_key(torch.ones(ROWS, *k.shape, dtype=dtype), k, torch.zeros_like(k))
    assert not lse.isfinite().any()
    assert out[:, codes.view(float8).float().isnan()].isnan().all()


def test_every_code_of_q_is_read_exactly(float8, dtype, target):
    q = (torch.eye(DIM).byte().repeat(4, 1) * CODES[:, None]).view(float8)[:, None]
    k = torch.ones(1, DIM).to(float8)
    out, lse = to_one_key(q, k, k, 2.0**17, out_dtype=dtype)
    values = as_multiplied(CODES.view(float8).float(), dtype, target)
    finite = values.isfinite()
    torch.testing.assert_close(lse[finite, 0], values[finite] * 2**17, rtol=1e-5, atol=1e-5)
    assert not lse[~finite].isfinite().any()
    assert out[values.isnan()].isnan().all()
    assert (out[finite] == 1).all()


GROUPED = {"batch": 2, "heads": 4, "kv_heads": 2}
PACKED = {"batch": 4, "packed": "qk"}
CASES = [
    Case(130, 330, causal=True, page_size=16, float8="e4m3"),
    Case(130, 75, **GROUPED, float8="e4m3fnuz"),
    Case(130, 300, page_size=48, window_size=(70, 0), float8="e5m2", descales="ttt"),
    Case(130, 100, page_size=32, trimmed=True, batch=2, causal=True, float8="e5m2fnuz"),
    Case(600, 100, **PACKED, causal=True, float8="e4m3", descales="---"),
    Case(130, 200, num_splits=3, sinks=True, softmax_scale=-0.1, float8="e4m3fnuz"),
    Case(130, 90, page_size=16, alibi="h", bias="qk", softcap=5.0, float8="e4m3"),
    Case(130, 90, mask="qk", dropout_p=0.2, shuffled=True, value_dim=48, float8="e5m2"),
    Case(130, 75, **GROUPED, float8="e5m2", float8_q=True),
    Case(130, 200, page_size=16, num_splits=2, softmax_scale=-0.1, float8="e4m3", float8_q=True),
    Case(130, 70, softcap=5.0, causal=True, float8="e4m3fnuz", float8_q=True),
    Case(1, 70, **GROUPED, page_size=16, float8="e4m3", float8_q=True),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_case(case, dtype, head_dim):
    case.check(dtype, head_dim)


@pytest.mark.parametrize("head_dim", [16, 80, 192, 256])
def test_other_head_dims(dtype, head_dim):
    Case(130, 45, causal=True, float8="e5m2fnuz", float8_q=head_dim < 256).check(dtype, head_dim)


def test_the_flavour_of_another_chip(dtype, target):
    foreign = "e4m3" if target.startswith("gfx942") else "e4m3fnuz"
    Case(130, 70, float8=foreign, float8_q=True).check(dtype, DIM)


@pytest.mark.parametrize("float8_q", [False, True])
def test_a_block_mask(dtype, float8_q):
    q, k, v, options = Case(130, 200, float8="e4m3", float8_q=float8_q).problem(dtype, DIM)
    blocks = torch.tensor([[0, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0]], dtype=torch.bool)
    check(q, k, v, block_mask=blocks, block_size=(64, 64), **options)


@pytest.mark.parametrize("softcap", [0.0, 30.0])
def test_descales_of_any_sign(dtype, softcap):
    case = Case(130, 70, heads=4, kv_heads=4, softcap=softcap, float8="e4m3")
    q, k, v, options = case.problem(dtype, DIM)
    options["k_descale"] = options["k_descale"] * torch.tensor([-1, 0, 1e-30, 1])
    options["v_descale"] = options["v_descale"] * torch.tensor([1, -1, 1, 0])
    check(q, k, v, **options)


def test_a_descale_of_nan_spoils_only_its_head(dtype):
    q, k, v, options = Case(130, 70, heads=3, kv_heads=3, float8="e4m3").problem(dtype, DIM)
    before, _ = attend(q, k, v, **options)
    options["k_descale"][0, 0] = options["v_descale"][0, 1] = math.nan
    out, _ = attend(q, k, v, **options)
    assert out[:, :, :2].isnan().all()
    assert torch.equal(out[:, :, 2], before[:, :, 2])


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_bf16_queries_keep_their_range(size):
    q, k, v, options = Case(130, 70, float8="e4m3").problem(torch.bfloat16, DIM)
    check(q * size, k, v, **options | {"k_descale": options["k_descale"] / size})


def test_a_huge_query_leaves_its_neighbours_right(head_dim):
    q, k, v, options = Case(130, 70, float8="e5m2").problem(torch.bfloat16, head_dim)
    q[:, 0] *= 1e20
    check(q, k, v, **options)


def test_a_batch_of_long_and_short_sequences(dtype):
    case = Case(150, 200, batch=3, heads=2, causal=True, page_size=16, float8="e4m3")
    q, k, v, options = case.problem(dtype, DIM)
    offsets = torch.tensor([0, 1, 141, 150], dtype=torch.int32)
    check(q[0], k, v, cu_seqlens_q=offsets, **options)


# An 8-bit q in a chip's own e4m3 has a score term, or it might take 8-bit products.
MX = {"float8_q": True, "descales": "mmm"}
MX_CASES = [
    Case(130, 77, **GROUPED, causal=True, float8="e5m2", **MX),
    Case(600, 70, **PACKED, alibi="h", float8="e4m3", **MX),
    Case(130, 230, window_size=(40, 3), trimmed=True, batch=2, float8="e5m2fnuz", **MX),
    Case(130, 150, num_splits=2, shuffled=True, mask="k", value_dim=48, float8="e4m3fnuz", **MX),
    Case(130, 45, bias="qk", bias_type=torch.float16, float8="e4m3", **MX),
    Case(3, 45, heads=2, float8="e4m3", descales="-mm"),
    Case(130, 45, float8="e5m2", float8_q=True, descales="mhm"),
    Case(130, 45, float8="e5m2", float8_q=True, descales="hmt"),
]


@needs_mx
@pytest.mark.parametrize("case", MX_CASES, ids=str)
def test_mx_scales(case, head_dim):
    case.check(torch.bfloat16, head_dim)


@needs_mx
@pytest.mark.parametrize("head_dim", [48, 256])
def test_mx_scales_at_other_head_dims(head_dim):
    Case(130, 45, float8="e5m2", **MX).check(torch.bfloat16, head_dim)


@needs_mx
@pytest.mark.parametrize("splits", [1, 2])
def test_mx_scales_give_one_result_in_either_type(splits):
    case = dataclasses.replace(MX_CASES[0], num_splits=splits)
    q, k, v, options = case.problem(torch.bfloat16, DIM)
    coarse, _ = check(q, k, v, **options)
    fine, _ = attend(q, k, v, **options | {"out_dtype": ELEMENTS["f16"]})
    assert fine.dtype == torch.float16
    torch.testing.assert_close(fine.float(), coarse.float(), rtol=2**-8 + 2**-11, atol=2**-24)


def scales(exponents):
    return exponents.to(torch.uint8).view(torch.float8_e8m0fnu)


def powers(exponents):
    return (2 ** (exponents.double() - 127)).masked_fill(exponents == 255, math.nan)


def filled(value, *shape):
    return torch.full(shape, float(value)).to(torch.float8_e5m2)


@needs_mx
def test_every_mx_scale_of_v():
    exponents = torch.arange(256).view(1, 1, -1, DIM)
    elements = torch.where(exponents < 127, 2.0, -0.5)  # so that every product is normal
    q, v = filled(0, 1, ROWS, 4, DIM), elements.to(torch.float8_e5m2)
    out, _ = attend(q, v, v, v_descale=scales(exponents))
    expected = (elements * powers(exponents)).expand_as(out)
    torch.testing.assert_close(out.double(), expected, rtol=0, atol=0, equal_nan=True)


@needs_mx
@pytest.mark.parametrize(("of_q", "of_k"), [(0, 254), (254, 0), (1, 253), (255, 127), (127, 255)])
def test_the_extreme_mx_scales_of_q_and_k(of_q, of_k):
    def side(exponent, rows):
        exponents = torch.tensor([exponent, 127]).expand(1, rows, 1, -1)
        return filled(4 if exponent < 127 else 0.25, 1, rows, 1, DIM), scales(exponents)

    (q, q_descale), (k, k_descale) = side(of_q, ROWS), side(of_k, 1)
    out, lse = attend(q, k, k, q_descale=q_descale, k_descale=k_descale, softmax_scale=1.0)
    if 255 in (of_q, of_k):
        assert lse.isnan().all()
        assert out.isnan().all()
    else:
        torch.testing.assert_close(lse, torch.full_like(lse, DIM))
        assert torch.equal(out.float(), k.float().expand_as(out))


@needs_mx
def test_wrong_offsets_of_v_stay_inside_its_scales():
    """The emulator refuses any load outside the tensors."""
    q, k, v, options = MX_CASES[1].problem(torch.bfloat16, DIM)
    offsets = torch.tensor([-(2**31), 2**31 - 1, -1, 10**6, 0], dtype=torch.int32)
    out, _ = attend(q, k, v, v_descale_offsets=offsets, **options)
    assert out.shape == q.shape
