"""`nox -s build-wheels` on Windows, with no Visual Studio or HIP SDK, gives the same wheel."""

import hashlib
import shutil
import zipfile
from pathlib import PureWindowsPath

import pytest

from ci import ROOT
from ci.installs import flash_attn_wheel
from ci.suites import COMMON_TARGET
from tests.windows.installs import MAX_PATH, awkward_directory, longest_path

CHECKOUT_LENGTH = 80
CMD_LINE_LIMIT = 8191
NOT_SOURCES = {"build", "dist", "wheelhouse", "tests"}


def ignore(directory, names):
    if directory != str(ROOT):
        return ["__pycache__"]
    return [name for name in names if name.startswith(".") or name in NOT_SOURCES]


@pytest.fixture(scope="module")
def checkout(windows):
    directory = awkward_directory(windows, "checkout", CHECKOUT_LENGTH)
    return shutil.copytree(ROOT, directory, ignore=ignore)


@pytest.fixture(scope="module")
def build(windows, build_tools, checkout):
    """Runs the user's command, with a directory of wheels in the place of the package index."""
    python = windows.create_environment(awkward_directory(windows, "nox", CHECKOUT_LENGTH))
    windows.pip_install(python, "--find-links", build_tools, "nox")
    # pip splits this variable at spaces, so it holds a URL.
    links = PureWindowsPath(windows.spell(build_tools)).as_uri()
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": links, "PIP_ONLY_BINARY": ":all:"}

    def run():
        command = ["-m", "nox", "-s", "build-wheels", "--", COMMON_TARGET]
        windows.run(python, *command, cwd=checkout, env=offline)
        (wheel,) = (checkout / "wheelhouse").glob("rocm_fa*.whl")
        return wheel

    return run


@pytest.fixture(scope="module")
def native_wheel(build):
    return build()


def digests(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: hashlib.sha256(archive.read(name)).hexdigest() for name in archive.namelist()}


def test_wheels_hold_the_same_files(native_wheel, wheel):
    assert native_wheel.name == wheel.name
    assert "rocm_fa/lib/rocm_fa.dll" in digests(native_wheel)
    assert digests(native_wheel) == digests(wheel)
    names = flash_attn_wheel()
    assert digests(native_wheel.with_name(names.name)) == digests(names)


@pytest.mark.usefixtures("native_wheel")
def test_build_needs_no_long_paths(windows, checkout):
    assert len(longest_path(windows, checkout / "build")) < MAX_PATH


@pytest.mark.usefixtures("native_wheel")
def test_commands_fit_in_cmd(windows, checkout):
    (ninja,) = checkout.glob(".nox/**/Scripts/ninja.exe")
    trees = [file.parent for file in (checkout / "build").rglob("build.ninja")]
    listed = (windows.run(ninja, "-t", "commands", cwd=tree) for tree in trees)
    assert max(len(line) for text in listed for line in text.splitlines()) <= CMD_LINE_LIMIT
    # CMake moves a long command to a batch file, which cmd.exe reads in the console's code page.
    assert not list((checkout / "build").rglob("*.bat"))


def test_second_build_compiles_nothing(build, native_wheel, checkout):
    def products():
        files = (
            file for suffix in ("s", "o") for file in checkout.glob(f"build/*/*/**/*.{suffix}")
        )
        return {file: file.stat().st_mtime_ns for file in files}

    before, content = products(), native_wheel.read_bytes()
    assert before
    assert build().read_bytes() == content
    assert products() == before
