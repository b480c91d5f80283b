"""A call that resembles an earlier one takes a short cut, which must never show."""

import weakref
from unittest import mock

import pytest
import torch

from rocm_fa import attention, flash_attn_with_kvcache, scaled_dot_product_attention
from rocm_fa._torch import replay
from tests.support.reference import assert_gradients_match, assert_matches
from tests.support.tensors import inputs, ints, learning, offsets, randn


def shifted(tensor):
    memory = tensor.new_empty(tensor.numel() + 1)
    return memory[1:].view(tensor.shape).copy_(tensor)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda x: x.flip(1), id="values"),
        pytest.param(lambda x: x[:, :4], id="shape"),
        pytest.param(lambda x: x.transpose(1, 2).contiguous().transpose(1, 2), id="strides"),
        pytest.param(lambda x: x.bfloat16(), id="dtype"),
        pytest.param(shifted, id="alignment"),
        pytest.param(torch._neg_view, id="negation"),
    ],
)
def test_each_difference_in_the_tensors_counts(change):
    first = inputs()
    second = [change(tensor) for tensor in first]
    calls = [first, second, first, second]
    for out, tensors in zip([attention(*tensors) for tensors in calls], calls, strict=True):
        assert_matches(out, *tensors)


def test_each_difference_in_the_options_counts():
    q, k, v = inputs()
    for options in 2 * [{}, {"causal": True}, {"seqused_k": ints(3, 4)}, {"leftpad_k": ints(3, 4)}]:
        assert_matches(attention(q, k, v, **options), q, k, v, **options)
    with pytest.raises(ValueError, match="leftpad_k is on meta"):
        attention(q, k, v, leftpad_k=ints(3, 4).to("meta"))


def test_unused_rows_are_zero_every_time():
    q, k, v = (tensor[0] for tensor in inputs())
    for length in (5, 3):
        cu = {"cu_seqlens_q": offsets(length), "cu_seqlens_k": offsets(9)}
        out, lse = attention(q, k, v, **cu, return_lse=True)
        assert_matches(out, q, k, v, **cu)
        assert lse[:, :length].all() and not lse[:, length:].any()


def test_every_append_is_made_and_announced():
    q, k_cache, v_cache = inputs(queries=1)
    for step in range(3):
        version, new = k_cache._version, randn(2, 1, 2, 64, seed=10 + step)
        out = flash_attn_with_kvcache(q, k_cache, v_cache, new, new, None, None, step, num_splits=2)
        assert k_cache._version > version and torch.equal(k_cache[:, step], new[:, 0])
        assert_matches(out, q, k_cache[:, : step + 1], v_cache[:, : step + 1])


def test_no_tensor_is_kept_alive():
    tensors = inputs(queries=6, keys=7)
    references = [weakref.ref(tensor) for tensor in (*tensors, attention(*tensors))]
    del tensors
    assert all(reference() is None for reference in references)


def in_other_memory(tensor):
    return tensor.transpose(1, 2).contiguous().transpose(1, 2)


@pytest.mark.parametrize("change", [shifted, in_other_memory, lambda x: torch._neg_view(-x)])
def test_each_difference_in_what_the_backward_pass_is_given_counts(change):
    q, k, v = leaves = learning(*inputs())
    dout = randn(*q.shape, seed=5)

    def gradients(dout, unpack=lambda tensor: tensor):
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor.detach(), unpack):
            return torch.autograd.grad(attention(q, k, v), leaves, dout)

    expected = gradients(dout)
    with mock.patch.object(replay, "run", wraps=replay.run) as run:
        found = [gradients(dout)]
    assert not run.called
    found += gradients(change(dout)), gradients(dout, change)
    torch.testing.assert_close(found, [expected] * 3, rtol=0, atol=0)


def test_a_repeated_backward_pass_gives_each_gradient_to_its_own_tensor():
    q, k, v = inputs()
    sinks, dout = randn(q.shape[2]).float(), randn(*q.shape, seed=5)
    for learns in ((q, sinks), (k, v), (q, k, v, sinks)):
        for tensor in (q, k, v, sinks):
            tensor.requires_grad_(any(tensor is each for each in learns))
        found = [torch.autograd.grad(attention(q, k, v, s_aux=sinks), learns, dout) for _ in "ab"]
        torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize("is_deterministic", [False, True])
def test_a_repeated_calls_results_are_tensors_like_the_first(is_deterministic):
    torch.use_deterministic_algorithms(is_deterministic)
    rows = [in_other_memory(tensor).transpose(1, 2) for tensor in inputs(heads=2, queries=3)]
    with torch.inference_mode():
        first, second = (scaled_dot_product_attention(*rows) for _ in "ab")
    assert torch.equal(first, second) and first.stride() == second.stride()
    assert second.is_inference() and not scaled_dot_product_attention(*rows).is_inference()


@pytest.mark.parametrize("learns", ["qkv", "q", "kv", "qb"])
@pytest.mark.parametrize("layout", [torch.clone, in_other_memory])
def test_a_repeated_training_step_with_heads_first_makes_no_views(layout, learns, monkeypatch):
    monkeypatch.setattr(replay, "_recordings", {})
    rows = [layout(tensor) for tensor in inputs(heads=2, queries=2)]  # so shapes hide a mix-up
    bias, dout = randn(2, 9, seed=4), randn(*rows[0].shape, seed=5)
    given = dict(zip("qkvb", [*(tensor.transpose(1, 2) for tensor in rows), bias], strict=True))
    leaves = [given[name].requires_grad_() for name in learns]

    def step():
        out = scaled_dot_product_attention(*given.values())
        before = [node for node, _ in out.grad_fn.next_functions if node]
        assert [id(node.variable) for node in before] == [*map(id, leaves)]
        return out, *torch.autograd.grad(out, leaves, dout.transpose(1, 2))

    first = step()
    with mock.patch.object(replay, "run", wraps=replay.run) as run:
        second = step()
    assert not run.called
    torch.testing.assert_close(second, first, rtol=0, atol=0, check_stride=True)
    out, *gradients = second
    assert_matches(out.transpose(1, 2), *rows, bias=bias)
    found = {
        name.replace("b", "bias"): gradient if name == "b" else gradient.transpose(1, 2)
        for name, gradient in zip(learns, gradients, strict=True)
    }
    assert_gradients_match(found, dout, *rows, bias=bias)


def test_the_third_call_is_not_described_and_the_next_difference_still_counts(monkeypatch):
    monkeypatch.setattr(replay, "_recordings", {})
    q, k, v = inputs()
    expected, _ = attention(q, k, v), attention(q, k, v)
    with mock.patch.object(replay, "_sign", side_effect=AssertionError):
        assert torch.equal(attention(q, k, v), expected)
    for change in (shifted, in_other_memory, lambda x: torch._neg_view(-x)):
        assert torch.equal(attention(q, change(k), v), expected)
    with pytest.raises(TypeError, match="must have one dtype"):
        attention(q, k.bfloat16(), v)


def test_a_repeated_call_still_refuses_a_gradient_that_it_cannot_give():
    q, k, v = learning(*inputs())
    slopes = torch.ones(q.shape[2])
    for _ in range(2):
        attention(q, k, v, alibi_slopes=slopes).sum().backward()
    with pytest.raises(NotImplementedError, match="alibi_slopes requires grad"):
        attention(q, k, v, alibi_slopes=slopes.requires_grad_()).sum().backward()
