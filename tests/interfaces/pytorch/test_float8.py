"""FP8 tensors through each interface: what they mean, what is refused, and who leaves them."""

import pytest
import torch
from torch.nn import functional

import rocm_fa
from rocm_fa import quantize, sdpa_routing, why_not_sdpa
from rocm_fa._launch import passes
from rocm_fa._torch import replay
from rocm_fa.xformers import memory_efficient_attention
from tests.interfaces.pytorch.support import (
    DEVICE,
    assert_same,
    compiled,
    inputs,
    ints,
    launching,
    offsets,
    randn,
)
from tests.support.reference import assert_matches
from tests.support.tensors import needs_mx

F16, BF16 = torch.float16, torch.bfloat16
# No matrix unit is used with this format, so the usual tolerance holds on every target.
FORMAT = torch.float8_e5m2
MX = pytest.param("mx", marks=needs_mx)


def problem(narrowed="qkv", scaling="head", batch=2, keys=40, dim=64):
    """The arguments of `attention`. Descales differ widely, so that a wrong one shows."""
    given = dict(zip("qkv", inputs(batch, 3, keys, dim=dim, dtype=BF16), strict=True))
    for name in narrowed:
        rows, own = given[name], "mx_keys" if (name, scaling) == ("v", "mx") else scaling
        rows = rows * randn(batch, 1, rows.shape[2], 1, seed=ord(name)).float().mul(0.7).exp()
        given[name], given[f"{name}_descale"] = quantize(rows, FORMAT, own, kv_heads=2)
    return given


def as_varlen(q, k, v, **options):
    """MX scales are packed like their tensors, and v's offsets are left to be worked out."""
    starts = [torch.arange(len(q) + 1, device=q.device).int() * x.shape[1] for x in (q, k)]
    rows = [x.flatten(0, 1) for x in (q, k, v)]
    packed = {
        name: x.flatten(0, 1) if torch.is_tensor(x) and x.ndim == 4 else x
        for name, x in options.items()
    }
    out = rocm_fa.flash_attn_varlen_func(*rows, *starts, None, None, **packed)
    return out.unflatten(0, q.shape[:2])


def as_cache(q, k, v, **options):
    return rocm_fa.flash_attn_with_kvcache(q, k, v, **options)


FUNCTIONS = {
    "attention": rocm_fa.attention,
    "flash_attn_func": rocm_fa.flash_attn_func,
    "flash_attn_varlen_func": as_varlen,
    "flash_attn_with_kvcache": as_cache,
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


def check(out, given):
    assert_matches(out.cpu(), **{n: x.cpu() if torch.is_tensor(x) else x for n, x in given.items()})


@each_function
@pytest.mark.parametrize("scaling", ["tensor", "head", MX])
@pytest.mark.parametrize("narrowed", ["kv", "qkv"])
def test_each_function_takes_the_descales(function, scaling, narrowed):
    given = problem(narrowed, scaling)
    out = function(**given)
    check(out, given)
    assert_same(function(**given), out)


@each_function
@pytest.mark.parametrize("scaling", ["head", MX])
def test_out_dtype_and_out_choose_the_type_of_the_result(function, scaling):
    given = problem(scaling=scaling)
    assert function(**given).dtype == function(**given, out_dtype=BF16).dtype == BF16
    wanted = function(**given, out_dtype=F16)
    check(wanted, given | {"out_dtype": F16})
    out = torch.empty_like(wanted)
    function(**given, out=out)
    assert_same(out, wanted)


@pytest.mark.parametrize(
    ("function", "scaling", "keyword"),
    [
        (rocm_fa.attention, "head", "out"),
        (rocm_fa.flash_attn_func, "tensor", "out_dtype"),
        pytest.param(as_varlen, "mx", "out_dtype", marks=needs_mx),
        pytest.param(as_cache, "mx", "out", marks=needs_mx),
    ],
)
def test_a_compiled_call_gives_the_same_bits(function, scaling, keyword):
    given = problem(scaling=scaling)
    more = {keyword: randn(2, 3, 4, 64) if keyword == "out" else F16}
    found = compiled(lambda given: function(**given))(given | more)
    assert_same(more.get("out", found), function(**given, out_dtype=F16))


@pytest.mark.parametrize("dropout_p", [0.0, 0.5])
def test_out_dtype_holds_beside_the_other_results(dropout_p):
    given = problem() | {"dropout_p": dropout_p, "out_dtype": F16}
    for keyword in ("return_attn_probs", "return_softmax_lse"):
        out, lse, *_ = rocm_fa.flash_attn_func(**given, **{keyword: True})
        assert (out.dtype, lse.dtype) == (F16, torch.float32)


@pytest.mark.parametrize("scaling", ["head", MX])
def test_a_recorded_call_is_fitted_to_other_sizes(scaling, monkeypatch):
    monkeypatch.setattr(replay, "_recordings", {})
    rocm_fa.attention(**problem(scaling=scaling))
    monkeypatch.setattr(passes, "launch", lambda *_: pytest.fail("It was described anew."))
    given = problem(scaling=scaling, batch=3, keys=70)
    check(rocm_fa.attention(**given), given)
    with pytest.raises(ValueError, match="v_descale has shape"):
        rocm_fa.attention(**given | {"v_descale": given["v_descale"][:2]})


@pytest.mark.parametrize("scaling", ["head", MX])
@pytest.mark.parametrize("dim", [24, 64])
def test_head_dims_and_strides_that_the_library_refuses_are_copied(scaling, dim):
    def spaced(tensor):
        bits = tensor.view(torch.uint8) if tensor.itemsize == 1 else tensor
        return bits.repeat_interleave(2, -1)[..., ::2].view(tensor.dtype)

    given = problem(scaling=scaling, dim=dim)
    check(out := rocm_fa.attention(**given), given)
    assert_same(rocm_fa.attention(**{name: spaced(x) for name, x in given.items()}), out)


@needs_mx
def test_a_cache_and_its_mx_scales_may_have_spare_batches():
    given = problem("kv", "mx", batch=3)
    check(as_cache(**given | {"q": given["q"][:2]}), {name: x[:2] for name, x in given.items()})


@pytest.mark.parametrize(("dim", "is_compiled"), [(24, False), (64, False), (64, True)])
def test_appended_rows_are_divided_by_the_descales(is_compiled, dim):
    given = problem("kv", dim=dim) | {"seqused_k": ints(8, 40)}
    descales = {"k_descale": 2.0 ** ints([-14, -13], [-12, -11])}
    descales["v_descale"] = descales["k_descale"][1]
    caches, new = [given["k"].clone(), given["v"].clone()], randn(2, 2, 1, 2, dim, dtype=BF16)
    for name, rows in zip("kv", new, strict=True):
        narrow = (rows[:, 0] / descales[f"{name}_descale"][..., None]).to(FORMAT)
        given[name].view(torch.uint8)[[0, 1], [7, 39]] = narrow.view(torch.uint8)

    def step(q, caches, new, lengths, descales):
        return rocm_fa.flash_attn_with_kvcache(q, *caches, *new, cache_seqlens=lengths, **descales)

    out = (compiled(step) if is_compiled else step)(given["q"], caches, new, ints(7, 39), descales)
    assert_same([cache.float() for cache in caches], [given["k"].float(), given["v"].float()])
    check(out, given | descales)


def test_autocast_narrows_float32_queries_and_leaves_the_rest():
    given = problem("kv")
    with torch.autocast(DEVICE, BF16):
        out = rocm_fa.attention(**given | {"q": given["q"].float()})
    assert_same(out, rocm_fa.attention(**given))


@pytest.mark.parametrize(
    ("learning", "is_compiled"), [("q", False), ("k_descale", False), ("v", False), ("v", True)]
)
def test_the_forward_pass_runs_and_the_backward_pass_says_why_it_cannot(learning, is_compiled):
    def model(given):
        return rocm_fa.attention(**given)

    given = problem("kv")
    expected = model(given)
    given[learning].requires_grad_()
    for _ in range(2):
        out = (compiled(model) if is_compiled else model)(given)
        assert_same(out.detach(), expected)
        with pytest.raises(NotImplementedError, match="FP8 tensors and their descales have no"):
            out.sum().backward()


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_layer_that_quantises_does_not_silently_lose_its_gradients(is_compiled):
    def model(x):
        rows, descale = quantize(x, FORMAT)
        return x + rocm_fa.attention(x.detach(), rows, rows, k_descale=descale, v_descale=descale)

    x = randn(1, 3, 2, 64, dtype=BF16)
    expected = model(x)
    out = (compiled(model) if is_compiled else model)(x.requires_grad_())
    assert_same(out.detach(), expected)
    with pytest.raises(NotImplementedError, match="no backward pass"):
        out.sum().backward()


def test_a_stack_has_no_descales_and_no_gradients():
    q, k, _ = inputs(dtype=BF16)
    kv = randn(2, 9, 2, 2, 64).float().to(FORMAT)
    out = rocm_fa.flash_attn_kvpacked_func(q.requires_grad_(), kv)
    check(out, {"q": q, "k": kv[:, :, 0], "v": kv[:, :, 1]})
    with pytest.raises(NotImplementedError, match=r"kv is torch\.float8_e5m2, but FP8"):
        out.sum().backward()
    with pytest.raises(NotImplementedError, match="k_descale is given"):
        rocm_fa.flash_attn_kvpacked_func(q, kv, k_descale=k.new_ones(()).float())


def test_the_backward_pass_alone_is_refused():
    q, k, v = (problem("kv")[name] for name in "qkv")
    out, lse = rocm_fa.attention(q, k, v, return_lse=True)
    with launching(False), pytest.raises(NotImplementedError, match="have no backward pass"):
        rocm_fa.attention_backward(out, q, k, v, out, lse)
    with launching(False), pytest.raises(NotImplementedError, match=r"return_saved .* FP8"):
        rocm_fa.attention(q, k, v, return_saved=True)


def other_format(tensor):
    return tensor.view(torch.float8_e4m3fnuz)


def as_bytes(tensor):
    return tensor.view(torch.uint8)


def assert_refused(function, given, changes, error, words):
    """A change is a value, or a function of the old one."""
    changed = {name: new(given[name]) if callable(new) else new for name, new in changes.items()}
    with launching(False), pytest.raises(error, match=words):
        function(**given | changed)


@each_function
@pytest.mark.parametrize(
    ("narrowed", "changes", "error", "words"),
    [
        ("qkv", {"q": other_format}, TypeError, "e4m3fnuz, .* one FP8 format"),
        ("kv", {"v": other_format}, TypeError, "e5m2 and torch.float8_e4m3fnuz, but"),
        ("q", {}, TypeError, "one FP8 format"),
        ("k", {}, TypeError, "one FP8 format"),
        ("kv", {"k": as_bytes, "v": as_bytes}, TypeError, r"\.view\(torch\.float8_e4m3fn\)"),
        ("kv", {"q": torch.Tensor.float}, TypeError, "q is torch.float32"),
        ("kv", {"q_descale": ints(1).float()}, ValueError, "q_descale is given, but q is torch.bf"),
        ("", {"v_descale": ints(1).float()}, ValueError, "Only FP8 tensors have descales"),
        ("kv", {"k_descale": 0.5}, TypeError, "k_descale is a float"),
        ("kv", {"k_descale": torch.Tensor.half}, TypeError, r"k_descale\.to\(torch\.float32\)"),
        ("kv", {"k_descale": torch.Tensor.byte}, TypeError, r"\.view\(torch\.float8_e8m0fnu\)"),
        ("kv", {"v_descale": lambda x: x.to("meta")}, ValueError, "v_descale is on meta"),
        ("kv", {"v_descale": lambda x: x[None]}, ValueError, r"v_descale has shape \(1, 2, 2\)"),
        ("qkv", {"q_descale": randn(2, 4).float()}, ValueError, r"kv_heads\), which is \(2, 2\)"),
        ("qkv", {"out_dtype": torch.float32}, TypeError, "must be torch.float16 or torch.bfloat16"),
        ("kv", {"out_dtype": F16}, TypeError, "with a q of torch.bfloat16 it must be"),
        ("qkv", {"out": randn(2, 3, 4, 64), "out_dtype": BF16}, TypeError, "Pass one of them"),
        ("qkv", {"out": randn(2, 3, 4, 64).float()}, TypeError, "out is torch.float32"),
    ],
)
def test_bad_input_is_refused(function, narrowed, changes, error, words):
    assert_refused(function, problem(narrowed), changes, error, words)


@pytest.mark.parametrize(("narrowed", "most"), [("kv", 576), ("qkv", 256)])
def test_a_head_dim_past_the_limit_is_refused(narrowed, most):
    given = problem(narrowed, dim=most + 16)
    assert_refused(rocm_fa.attention, given, {}, NotImplementedError, f"{most + 16}, .* to {most}")


@needs_mx
@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"k_descale": lambda x: x[..., :1]}, ValueError, r"\(2, 40, 2, 2\): like k, .* columns"),
        ({"v_descale": lambda x: x[:, :1]}, ValueError, r"\(2, 2, 2, 64\): like v, .* 32 keys"),
        ({"v_descale": lambda x: x[0]}, ValueError, r"v_descale has shape \(2, 2, 64\)"),
        ({"q": torch.Tensor.half}, NotImplementedError, r"q\.to\(torch\.bfloat16\)"),
        ({"block_table": ints([0], [1])}, NotImplementedError, "paged or appended to"),
        ({"v_descale_offsets": offsets(2, 2)}, ValueError, "keys that cu_seqlens_k packs"),
        ({"k": as_bytes, "v": as_bytes}, NotImplementedError, "MXFP4 is not supported"),
    ],
)
def test_bad_input_with_mx_scales_is_refused(changes, error, words):
    assert_refused(rocm_fa.attention, problem("kv", "mx"), changes, error, words)


@needs_mx
def test_a_cache_with_mx_scales_cannot_be_appended_to():
    given, new = problem("kv", "mx"), randn(2, 1, 2, 64, dtype=BF16)
    rows = [given.pop(name) for name in "qkv"]
    with pytest.raises(NotImplementedError, match="k_descale holds MX scales"):
        rocm_fa.flash_attn_with_kvcache(*rows, new, new, cache_seqlens=3, **given)


@pytest.mark.parametrize(
    ("narrowed", "dtype", "words"),
    [("qkv", BF16, "dividing its values by any descale"), ("kv", torch.float8_e4m3fn, "multiply")],
)
def test_advice_to_convert_new_rows_minds_their_descale(narrowed, dtype, words):
    given, new = problem(narrowed), randn(2, 1, 2, 64).float().to(dtype)
    rows = [given.pop(name) for name in "qkv"]
    with launching(False), pytest.raises(TypeError, match=words):
        rocm_fa.flash_attn_with_kvcache(*rows, new, new, cache_seqlens=3, **given)


def test_rows_that_are_already_8_bit_are_not_rotated():
    given, angles = problem("kv"), randn(40, 8).float()
    q, k, v = (given.pop(name) for name in "qkv")
    with pytest.raises(NotImplementedError, match="rotary_cos turns only 16-bit rows"):
        rocm_fa.flash_attn_with_kvcache(q, k, v, k[:, :1], v[:, :1], angles, angles, 3, **given)


@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="This PyTorch has no MXFP4.")
@each_function
@pytest.mark.parametrize("narrowed", ["kv", "qkv"])
def test_mxfp4_is_refused_by_name(function, narrowed):
    changes = dict.fromkeys(narrowed, lambda x: x.view(torch.float4_e2m1fn_x2))
    assert_refused(function, problem(narrowed, "mx"), changes, NotImplementedError, "MXFP4")


@pytest.mark.parametrize("narrowed", ["kv", "qkv"])
def test_signatures_without_descales_refuse_it(narrowed):
    rows = [problem(narrowed)[name][:, :3, :2] for name in "qkv"]
    for function in rocm_fa.scaled_dot_product_attention, memory_efficient_attention:
        with launching(False), pytest.raises(NotImplementedError, match="FP8 is not supported"):
            function(*rows)


@pytest.mark.parametrize("narrow", [None, BF16], ids=str)
@pytest.mark.parametrize("narrowed", ["kv", "qkv"])
def test_the_switch_leaves_it_to_pytorch(narrowed, narrow):
    def outcome():
        """PyTorch may give a result or an error, by its release and its device."""
        try:
            out = functional.scaled_dot_product_attention(*rows)
        except RuntimeError as error:
            return type(error), str(error)
        return out.dtype, out.view(torch.uint8).tolist()

    rows = [problem(narrowed)[name][:, :3, :2] for name in "qkv"]
    expected = outcome()
    with sdpa_routing(narrow=narrow), launching(False):
        assert "float8_e5m2" in why_not_sdpa(*rows)
        assert outcome() == expected


def test_under_autocast_the_switch_widens_it_as_pytorch_does():
    rows = [x.float().to(FORMAT) for x in inputs(queries=2, keys=2)]
    with torch.autocast(DEVICE, BF16):
        expected = functional.scaled_dot_product_attention(rows[0][:, :, :2], *rows[1:])
        with sdpa_routing():
            found = functional.scaled_dot_product_attention(rows[0][:, :, :2], *rows[1:])
    torch.testing.assert_close(found, expected, atol=2e-2, rtol=0)
