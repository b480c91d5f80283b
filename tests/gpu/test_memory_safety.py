"""What compute-sanitizer watches. Without it, only an access far outside a tensor faults."""

import pytest
import torch

from tests.kernels import test_combinations, test_wrong_indices
from tests.kernels.cases import Case


def test_every_kernel_is_right():
    test_combinations.check_every_kernel()


def test_exactly_sized_tensors_in_every_kernel(exactly_sized):
    """Here memcheck sees an access one element past any tensor."""
    test_combinations.check_every_kernel()


@pytest.mark.parametrize("head_dim", [40, 120, 200])
def test_exactly_sized_tensors_with_short_rows(head_dim, exactly_sized):
    """A kernel's tile is wider than these rows, so it hangs over the end of the last one."""
    Case(3, 150, heads=4, num_splits=2).check(torch.float16, head_dim)
    for case in (Case(150, 170, packed="qk", batch=2), Case(150, 170, bias="qk", mask="qk")):
        case.check(torch.float16, head_dim)
        case.check_gradients(torch.float16, head_dim)


@pytest.fixture
def emulator(exactly_sized):
    """The two tests below ask for this, but here the GPU is what stops a stray access."""


test_attention_with_wrong_indices = test_wrong_indices.test_attention
test_appending_with_wrong_indices = test_wrong_indices.test_appending
