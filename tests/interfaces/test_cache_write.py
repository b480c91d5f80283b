"""What `write_kv_cache` accepts and refuses, and how PyTorch sees it."""

import pytest
import torch

import rocm_fa
from tests.interfaces.pytorch.support import needs_compiler
from tests.support.tensors import needs_mx


def arguments(rows=3, dim=16, **changes):
    torch.manual_seed(0)
    k, v = torch.randn(2, rows, 2, dim).half()
    k_cache, v_cache = torch.zeros(2, 4, 2, 2, dim).half()
    slots = torch.tensor([7, -1, 2])[:rows]
    return {"k": k, "v": v, "k_cache": k_cache, "v_cache": v_cache, "slots": slots} | changes


def assert_written(given):
    for name in "kv":
        expected = torch.zeros_like(given[f"{name}_cache"])
        expected[3, 1], expected[1, 0] = given[name][0], given[name][2]
        assert torch.equal(given[f"{name}_cache"], expected)


def half(*shape):
    return torch.zeros(shape, dtype=torch.float16)


@pytest.mark.parametrize(
    ("changes", "error", "text"),
    [
        ({"k_descale": torch.ones(1)}, ValueError, "k_descale is given, but k and the"),
        ({"v_descale": torch.ones(1)}, ValueError, "v_descale is given, but k and the"),
        ({"k_cache": half(4, 2, 2, 16).to(torch.float8_e5m2)}, TypeError, "v_cache is .*e5m2"),
        ({"v": torch.zeros(3, 2, 16)}, TypeError, "v is torch.float32, but it must be"),
        ({"k_cache": half(4, 2, 2, 16).float()}, TypeError, "float32, but .* Convert k and v"),
        (
            {"k_cache": half(4, 2, 2, 16).byte()},
            TypeError,
            r"k_cache\.view\(torch\.float8_e4m3fn\)",
        ),
        ({"slots": [0, 1, 2]}, TypeError, "slots is a list"),
        ({"slots": torch.zeros(3)}, TypeError, "must be torch.int64 or torch.int32"),
        ({"slots": torch.arange(4)}, ValueError, "one for each row of k"),
        ({"slots": torch.arange(3, device="meta")}, ValueError, "slots is on meta, but k is on"),
        ({"k": half(1, 3, 2, 16)}, ValueError, r"must be \(total, heads, head_dim\)"),
        ({"v": half(2, 2, 16)}, ValueError, "the rows and heads of k"),
        ({"k_cache": half(4, 2, 1, 16)}, ValueError, "the heads and dim of k"),
        ({"v_cache": half(3, 2, 2, 16)}, ValueError, "the pages of k_cache"),
        ({"v_cache": half(4, 2, 16, 2).mT}, ValueError, "each row must be contiguous"),
        ({"dim": 12}, ValueError, "end at multiples of 16 bytes"),
        ({"k_cache": half(1, 2, 2, 16).expand(4, -1, -1, -1)}, ValueError, "overlaps itself"),
    ],
)
def test_bad_input_is_refused_before_any_launch(changes, error, text, emulator):
    with pytest.raises(error, match=text):
        rocm_fa.write_kv_cache(**arguments(**changes))
    assert not emulator.launches()


def float8_caches():
    return {name: half(4, 2, 2, 16).to(torch.float8_e4m3fn) for name in ("k_cache", "v_cache")}


@pytest.mark.parametrize(
    ("changes", "error", "text"),
    [
        ({"k_descale": 0.5}, TypeError, "k_descale is a float"),
        ({"k_descale": half(2)}, TypeError, r"k_descale\.to\(torch\.float32\)"),
        ({"v_descale": torch.ones(3)}, ValueError, r"broadcast to \(kv_heads,\), which is \(2,\)"),
        ({"v_descale": torch.ones(2, 2)}, ValueError, r"v_descale has shape \(2, 2\)"),
        ({"v_descale": torch.ones(2, device="meta")}, ValueError, "v_descale is on meta"),
        ({"k": half(3, 2, 16).to(torch.float8_e4m3fn)}, TypeError, "v is torch.float16"),
        ({"v_cache": half(4, 2, 2, 16).to(torch.float8_e5m2)}, TypeError, "be torch.float8_e4m3fn"),
        (dict.fromkeys("kv", half(3, 2, 16).to(torch.float8_e4m3fnuz)), TypeError, "Convert k and"),
    ],
)
def test_bad_input_for_an_fp8_cache_is_refused(changes, error, text, emulator):
    with pytest.raises(error, match=text):
        rocm_fa.write_kv_cache(**arguments(**float8_caches() | changes))
    assert not emulator.launches()


@needs_mx
def test_mx_scales_are_refused():
    scales = torch.ones(3, 2, 1).to(torch.float8_e8m0fnu)
    with pytest.raises(NotImplementedError, match="k_descale holds MX scales"):
        rocm_fa.write_kv_cache(**arguments(**float8_caches()), k_descale=scales)


@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=needs_compiler)])
@pytest.mark.parametrize("name", "kv")
def test_rows_are_divided_by_their_own_descale(name, is_compiled):
    def write(given):
        rocm_fa.write_kv_cache(**given)

    if is_compiled:
        write = torch.compile(write, backend="aot_eager", fullgraph=True)
    given, descale = arguments(**float8_caches()), torch.tensor([0.25, 9, 4])[::2]
    write(given | {f"{name}_descale": descale})
    given[name] = given[name] / descale[:, None]
    rounded = {each: given[each].to(torch.float8_e4m3fn).float() for each in "kv"}
    assert_written(rounded | {each: given[each].float() for each in ("k_cache", "v_cache")})


def test_rows_may_have_any_strides_and_require_gradients(emulator):
    k = torch.randn(3, 16, 2).half().mT.requires_grad_()
    given = arguments(k=k, v=torch.randn(17).half()[1:].expand(3, 2, 16))
    rocm_fa.write_kv_cache(**given)
    assert_written(given)
    assert [launch.symbol for launch in emulator.launches()] == ["write_cache"]


def test_no_rows_or_no_pages_is_no_error():
    rocm_fa.write_kv_cache(**arguments(rows=0))
    rocm_fa.write_kv_cache(**arguments(k_cache=half(0, 2, 2, 16), v_cache=half(0, 2, 2, 16)))


def test_autograd_hears_that_a_saved_cache_has_changed():
    given = arguments()
    product = (torch.ones(16, requires_grad=True).half() * given["v_cache"]).sum()
    rocm_fa.write_kv_cache(**given)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


@needs_compiler
def test_it_compiles_with_caches_that_are_views_of_one_pool():
    @torch.compile(backend="aot_eager", fullgraph=True)
    def write(k, v, pool, slots):
        rocm_fa.write_kv_cache(k, v, *pool.chunk(2, -1), slots)

    given, pool = arguments(), half(4, 2, 2, 32)
    write(given["k"], given["v"], pool, given["slots"])
    assert_written(given | {"k_cache": pool[..., :16], "v_cache": pool[..., 16:]})
