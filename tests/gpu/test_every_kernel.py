"""The calls that the sanitizers watch reach every kernel."""

import pytest
from torch.profiler import ProfilerActivity, profile

import rocm_fa
from tests.kernels.test_combinations import check_every_kernel


@pytest.mark.parametrize("exact", [False, True], ids=["surrounded", "exactly_sized"])
def test_every_kernel_runs_on_the_gpu(target, exact, request):
    if exact:
        request.getfixturevalue("exactly_sized")
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        check_every_kernel()
    executed = {event.name.removesuffix(".kd") for event in trace.events()}
    assert set(rocm_fa.diagnose()["kernels"][target]) - executed == set()
