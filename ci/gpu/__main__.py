"""Builds one file that tests a real GPU, on a machine with PyTorch and pytest and no network.

By default it is for the NVIDIA H100 test target. With --wheel it is for that wheel's AMD GPUs.
"""

import argparse
import sys
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock

from ci import ROOT, flash_attn_project
from ci.console import StepError, UsageError, run_command
from ci.gpu import nvidia
from ci.installs import flash_attn_wheel
from ci.settings import parse_jobs

_DIRECTORY = ROOT / "build/gpu"
_MAX_BYTES = 50_000_000
# The kernel tests import the emulator's Python handle, even where they do not use it. They ask the
# catalog what a chip has.
_TEST_FILES = (
    "src/catalog/*.py",
    "src/catalog/*.toml",
    "emulator/**/*.py",
    "examples/attention.py",
    "tests/__init__.py",
    "tests/support/*.py",
    "tests/conformance/*.py",
    "tests/flash_attn_wheel/*.py",
    "tests/interfaces/pytorch/*.py",
    "tests/kernels/*.py",
    "tests/gpu/**/*.py",
)


def _read_wheel(wheel: Path, needed: str) -> dict[str, bytes]:
    remedy = "Give a Linux wheel from `nox -s build-wheels`."
    if not zipfile.is_zipfile(wheel):
        raise UsageError(f"{wheel} is not a wheel. {remedy}")
    with zipfile.ZipFile(wheel) as archive:
        if needed not in archive.namelist():
            raise UsageError(f"{wheel} holds no {Path(needed).name}. {remedy}")
        return {name: archive.read(name) for name in archive.namelist()}


def _sort_wheels(given: Sequence[Path]) -> tuple[Path | None, Path | None]:
    """The wheel of kernels and the flash_attn wheel. `wheelhouse/*.whl` names both."""
    names = [file for file in given if file.name.startswith(f"{flash_attn_project.NAME}-")]
    kernels = [file for file in given if file not in names]
    if given and (len(kernels) != 1 or len(names) > 1):
        raise UsageError(
            f"--wheel names {', '.join(file.name for file in given)}. Give one wheel of kernels, "
            "and at most one of flash_attn."
        )
    return next(iter(kernels), None), next(iter(names), None)


def _read_files(files: dict[str, Path]) -> dict[str, bytes]:
    return {name: file.read_bytes() for name, file in files.items()}


def _write_bundle(package: dict[str, bytes], output: Path) -> None:
    found = (file for pattern in _TEST_FILES for file in ROOT.glob(pattern))
    tests = {file.relative_to(ROOT).as_posix().removeprefix("src/"): file for file in found}
    tests["__main__.py"] = ROOT / "tests/gpu/runner.py"
    tests["pytest.ini"] = ROOT / "tests/gpu/bundle.ini"

    output.parent.mkdir(parents=True, exist_ok=True)
    partial = output.with_name(f"{output.name}.partial")
    try:
        with zipfile.ZipFile(partial, "w") as archive:
            for name, content in sorted((package | _read_files(tests)).items()):
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        if (size := partial.stat().st_size) > _MAX_BYTES:
            raise StepError(
                f"The bundle has {size} bytes, but may have {_MAX_BYTES}. Use one target's wheel."
            )
        partial.replace(output)
    finally:
        partial.unlink(missing_ok=True)


def main(words: Sequence[str] | None = None, extra: Callable[[], dict[str, bytes]] = dict) -> int:
    """`extra` gives more files for the bundle."""
    parser = argparse.ArgumentParser(prog="nox -s gpu-test --", description=__doc__)
    add = parser.add_argument
    add("--wheel", type=Path, nargs="+", metavar="FILE", help="test this wheel, on an AMD GPU")
    add("--output", type=Path, metavar="FILE", help="the bundle (default: build/gpu-tests.pyz)")
    add("-j", "--jobs", metavar="N", help="compilers to run at once (default: the cores)")
    arguments = parser.parse_args(words)
    kernels, names = _sort_wheels(arguments.wheel or ())
    jobs = parse_jobs(arguments.jobs)
    output = arguments.output or ROOT / "build/gpu-tests.pyz"
    if output.is_dir():
        raise UsageError(f"--output is the directory {output}. Name a file, such as tests.pyz.")
    if not kernels and sys.platform != "linux":
        raise UsageError("The NVIDIA test target builds only on Linux.")

    _DIRECTORY.mkdir(parents=True, exist_ok=True)
    with FileLock(_DIRECTORY / "lock"):
        if kernels:
            package = _read_wheel(kernels, "rocm_fa/lib/librocm_fa.so")
        else:
            package = _read_files(nvidia.build(_DIRECTORY, jobs))
        package |= _read_wheel(names or flash_attn_wheel(), "flash_attn/flash_attn_interface.py")
        _write_bundle(package | extra(), output)
    print(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB).")
    print(f"On the GPU's machine, run: python {output.name}")
    return 0


if __name__ == "__main__":
    run_command(main)
