"""Runs a sample of upstream's tests, unedited, on a GPU or on the emulator.

The sample replaces each function's parameters before pytest expands them, which for all of them
would take minutes and gigabytes.
"""

import os

import pytest
import torch
from torch.overrides import TorchFunctionMode

from tests.conformance import sample

# Most of it is for the fp32 references of the largest cases.
_BYTES_FOR_A_WORKER = 14 * 2**30


class _CpuForCuda(TorchFunctionMode):
    """Upstream makes its tensors on "cuda". On the emulator, CPU tensors stand for those."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = dict(options or {})
        if options.get("device") == "cuda":
            options["device"] = "cpu"
        return function(*arguments, **options)


def pytest_addoption(parser):
    parser.addoption("--seed", default="0", help="choose another sample of upstream's cases")
    parser.addoption("--emulated", default="", metavar="TARGET", help="the GPU that is emulated")


def pytest_sessionstart(session):
    if session.config.getoption("emulated"):
        # Upstream's helpers ask this on import, for tests of NVIDIA's cards that are not run.
        patch = pytest.MonkeyPatch()
        patch.setattr(torch.cuda, "get_device_capability", lambda device=None: (0, 0))
        session.config.add_cleanup(patch.undo)
    elif not torch.cuda.is_available():
        pytest.exit(f"PyTorch {torch.__version__} sees no GPU. Use a build for this one.", 1)
    elif workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
        # At its limit PyTorch empties its own pool. It could not empty another worker's.
        torch.cuda.set_per_process_memory_fraction(0.9 / int(workers))


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers():
    memory = torch.cuda.get_device_properties(0).total_memory if torch.cuda.is_available() else 0
    return max(1, min(os.cpu_count() or 1, memory // _BYTES_FOR_A_WORKER))


def _choices(mark):
    names, values = mark.args
    names = [name.strip() for name in names.split(",")]
    return [dict(zip(names, row if len(names) > 1 else [row], strict=True)) for row in values]


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    function, marks = metafunc.definition.name, metafunc.definition.own_markers
    if function not in sample.SHARES:
        pytest.fail(f"{function} has no share in tests/conformance/sample.py.", pytrace=False)
    axes = [_choices(mark) for mark in marks if mark.name == "parametrize"]
    marks[:] = [mark for mark in marks if mark.name != "parametrize"]
    target = metafunc.config.getoption("emulated")
    seed = f"{metafunc.config.getoption('seed')} {target}"
    cases = sample.draw(function, axes, seed, emulated=bool(target))
    labels = ["-".join(f"{name}:{value}" for name, value in case.items()) for case in cases]
    metafunc.parametrize(list(cases[0]), [list(case.values()) for case in cases], ids=labels)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        if not item.config.getoption("emulated"):
            return (yield)
        with _CpuForCuda():
            return (yield)
    except pytest.skip.Exception:
        pytest.fail("Upstream skips this case. Write the reason in tests/conformance/sample.py.")


def pytest_terminal_summary(terminalreporter, config):
    emulated = bool(config.getoption("emulated"))
    reasons = (reason for name in sample.SHARES for reason in sample.reasons_for(name, emulated))
    terminalreporter.write_line(f"Drawn with --seed {config.getoption('seed')}, leaving out:")
    for reason in dict.fromkeys(reasons):
        terminalreporter.write_line(f"  {reason}")
