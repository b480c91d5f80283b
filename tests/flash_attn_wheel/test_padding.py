"""bert_padding packs and restores tokens, with their gradients."""

import sys
from types import SimpleNamespace

import pytest
import torch

from flash_attn import bert_padding
from tests.flash_attn_wheel.calls import normal

MASK = torch.tensor([[1, 1, 0, 0], [0, 0, 0, 0], [0, 1, 1, 1]])


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float16])
@pytest.mark.parametrize("trailing", [(), (2, 3)])
def test_a_round_trip_keeps_the_tokens_and_their_gradients(dtype, trailing):
    x = normal(3, 4, *trailing).requires_grad_()
    tokens, indices, offsets, longest, used = bert_padding.unpad_input(x, MASK.to(dtype))
    assert torch.equal(tokens, x[MASK.bool()]) and indices.tolist() == [0, 1, 9, 10, 11]
    assert (offsets.tolist(), longest, used.tolist()) == ([0, 2, 2, 5], 3, [2, 0, 3])
    assert offsets.dtype == used.dtype == torch.int32 and type(longest) is int

    kept = MASK.view(3, 4, *[1] * len(trailing)).half()
    restored = bert_padding.pad_input(tokens, indices, 3, 4)
    restored.backward(x.detach() + 1)
    assert torch.equal(restored, x * kept) and torch.equal(x.grad, (x + 1) * kept)


def test_unused_tokens_are_packed_but_not_counted_as_used():
    unused = torch.tensor([[0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 0]])
    _, indices, offsets, _, used = bert_padding.unpad_input(normal(3, 4), MASK, unused)
    assert indices.tolist() == [0, 1, 2, 4, 9, 10, 11]
    assert (offsets.tolist(), used.tolist()) == ([0, 3, 4, 7], [2, 0, 3])


def test_rows_of_several_sequences():
    unpad = bert_padding.unpad_input_for_concatenated_sequences
    x, lengths = normal(2, 4, 8), torch.tensor([[1, 2, 0, 0], [4, 0, 0, 0]])
    tokens, indices, offsets, longest = unpad(x, lengths)
    assert torch.equal(tokens, x.flatten(0, 1)[[0, 1, 2, 4, 5, 6, 7]]) and len(indices) == 7
    assert (offsets.tolist(), longest) == ([0, 1, 3, 7], 4)
    with pytest.raises(ValueError, match="sums to 8, but hidden_states has only 4"):
        unpad(x, 2 * lengths)


def test_the_names_of_upstreams_autograd_functions():
    x, indices = normal(3, 2), torch.tensor([2, 0])
    rows, whole = bert_padding.IndexFirstAxisResidual.apply(x, indices)
    assert torch.equal(rows, x[indices]) and torch.equal(whole, x)
    assert torch.equal(bert_padding.IndexFirstAxis.apply(x, indices), rows)
    restored = bert_padding.IndexPutFirstAxis.apply(rows, indices, 3)
    assert torch.equal(restored, x * torch.tensor([[1], [0], [1]]))


def test_a_mask_of_another_shape_is_refused():
    with pytest.raises(ValueError, match=r"has shape \(4, 3\), but it must be \(3, 4\)"):
        bert_padding.unpad_input(normal(3, 4, 8), MASK.T)


def test_it_hands_on_two_functions_of_einops_or_says_to_install_that(monkeypatch):
    monkeypatch.setitem(sys.modules, "einops", SimpleNamespace(rearrange=1, repeat=2, reduce=3))
    from flash_attn.bert_padding import rearrange, repeat

    assert (rearrange, repeat) == (1, 2) and not hasattr(bert_padding, "reduce")
    monkeypatch.setitem(sys.modules, "einops", None)
    with pytest.raises(ModuleNotFoundError, match="pip install einops"):
        from flash_attn.bert_padding import rearrange
