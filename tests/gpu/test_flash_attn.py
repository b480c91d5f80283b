"""The flash_attn wheel's operators on the device, and its rotary embedding past a grid's limit."""

import pytest
import torch

from flash_attn.ops.triton.rotary import apply_rotary
from tests.flash_attn_wheel.test_operators import (
    test_opcheck,
    test_rotary_attention_and_padding_compile_whole_with_gradients,
    test_the_private_functions_compile_whole,
    test_two_compiled_calls_that_are_alike_draw_their_own_dropout,
)
from tests.flash_attn_wheel.test_rotary import assert_rounded_once, exact

__all__ = [
    "test_opcheck",
    "test_rotary_attention_and_padding_compile_whole_with_gradients",
    "test_the_private_functions_compile_whole",
    "test_two_compiled_calls_that_are_alike_draw_their_own_dropout",
]

TOKENS = 589_824


@pytest.fixture
def device():
    return "cuda"


@pytest.mark.needs_gib(6)
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("is_packed", [False, True])
def test_rotary_embedding_of_589824_tokens(device, is_packed, interleaved):
    torch.manual_seed(0)
    x = torch.randn(1, TOKENS, 2, 40, dtype=torch.bfloat16, device=device)
    angles = 3 * torch.randn(TOKENS, 20, device=device)
    cos, sin = angles.cos().bfloat16(), angles.sin().bfloat16()
    if is_packed:
        # 73,728 sequences of 8, each going on from where the last one ended.
        ends = torch.arange(0, TOKENS + 1, 8, dtype=torch.int32, device=device)
        out = apply_rotary(x[0], cos, sin, ends[:-1], ends, 8, interleaved)[None]
    else:
        out = apply_rotary(x, cos, sin, interleaved=interleaved)
    assert_rounded_once(out, exact(x, cos, sin, interleaved))
