"""Real wheels pass the audit, and every check fails on a wheel that is damaged in its own way."""

import json
import random
import sys
import zipfile

import pytest

from catalog.packs import MARK
from ci import ROOT, metadata
from ci.console import StepError, UsageError
from ci.installs import flash_attn_wheel
from ci.release.artifacts import (
    KERNEL_LIST,
    LIBRARIES,
    PROVIDERS,
    Wheel,
    find_wheels,
    project,
    wheel_name,
)
from ci.release.audit import CHECKS, audit, run_check
from ci.release.evidence import Status, Verdict, require
from ci.wheels import IMAGE_MAGIC, embedded_images
from tests.release.damage import damaged

SO, DLL = LIBRARIES["linux"], LIBRARIES["windows"]
PROVIDER_SO, PROVIDER_DLL = PROVIDERS["linux"], PROVIDERS["windows"]
RELEASE = (b"ReleaseEpFactory\0", b"ReleaseEpFactorX\0")
NOTE = "rocm_fa/lib/note"
FORWARD = (b"rocm_fa_forward\0", b"rocm_fa_forwarX\0")
NEW_GLIBC = (b"GLIBC_2.2.5\0", b"GLIBC_2.34\0\0")

# The check, the damage, and words of the finding. Damage to a DLL is done to the Windows wheel.
DAMAGE = [
    ("archive", {"../escape.py": b""}, "not a plain relative path"),
    ("archive", {"rocm_fa/__INIT__.py": b""}, "ignoring case"),
    ("tags", {"WHEEL": (b"py3-none", b"cp311-cp311")}, "WHEEL has Tag"),
    ("tags", {"WHEEL": (b"Purelib: false", b"Purelib: true")}, "Root-Is-Purelib"),
    ("metadata", {"METADATA": (b"Name: rocm-fa-gfx1100", b"Name: rocm-fa-gfx906")}, "has name"),
    ("metadata", {"METADATA": (b"\nVersion: ", b"\nVersion: 9")}, "has version"),
    ("metadata", {"METADATA": (b"\nVersion: ", b"\nVersion: x")}, "invalid"),
    ("metadata", {"METADATA": (b"\nSummary", b"\nRequires-Dist: torch\nSummary")}, "install alone"),
    ("metadata", {"METADATA": (b"GPUs: gfx1100", b"GPUs: gfx1101")}, "has summary"),
    ("sbom", {"cdx.json": (b"kernels-gfx1100", b"kernels-gfx906")}, "does not describe"),
    ("sbom", {"cdx.json": None}, "is missing"),
    ("size", {NOTE: bytes(2_000_000)}, "over its budget of 2000000"),
    ("record", {"__init__.py": b"pass\n"}, "wrong hash"),
    ("record", {NOTE: b""}, "does not list"),
    ("record", {"py.typed": None}, "more often"),
    ("licence", {"LICENSE": None}, "is missing"),
    ("licence", {"LICENSE": (b"BSD", b"MIT")}, "differs"),
    ("licence", {"METADATA": (b"Expression: BSD-3-Clause", b"Expression: MIT")}, "'MIT'"),
    ("contents", {"rocm_fa/__init__.py": b"pass\n"}, "differs"),
    ("contents", {"rocm_fa.h": None}, "is missing"),
    ("contents", {"startup.pth": b""}, "does not belong"),
    ("contents", {"rocm_fa/lib/libamdhip64.so": b"\x7fELF"}, "does not belong"),
    ("contents", {"rocm_fa/lib/cmake/rocm_fa/rocm_faConfig.cmake": b""}, "does not belong"),
    ("contents", {"rocm_fa-config.cmake": b"return()\n"}, "differs"),
    ("contents", {"rocm_fa-config-version.cmake": None}, "is missing"),
    ("contents", {PROVIDER_DLL: None}, "is missing"),
    ("exports", {PROVIDER_SO: RELEASE}, "calls ReleaseEpFactory,"),
    ("exports", {PROVIDER_DLL: RELEASE}, "provider exports ReleaseEpFactorX"),
    ("exports", {SO: FORWARD}, "declares rocm_fa_forward,"),
    ("exports", {DLL: FORWARD}, "exports rocm_fa_forwarX"),
    ("exports", {DLL: b"MZ"}, "cannot be read"),
    ("imports", {SO: (b"libc.so.6\0", b"libhip.so\0")}, "needs libhip.so"),
    ("imports", {DLL: (b"msvcrt.dll\0", b"libgcc.dll\0")}, "needs libgcc.dll"),
    ("imports", {PROVIDER_SO: (b"$ORIGIN\0", b"/opt/fa\0")}, "must search just $ORIGIN"),
    ("imports", {PROVIDER_DLL: (b"msvcrt.dll\0", b"libgcc.dll\0")}, "provider needs libgcc.dll"),
    ("auditwheel", {PROVIDER_SO: NEW_GLIBC}, "manylinux_2_34_x86_64 at best"),
    ("auditwheel", {SO: NEW_GLIBC}, "manylinux_2_34_x86_64 at best"),
    ("kernels", {SO: (IMAGE_MAGIC, bytes(len(IMAGE_MAGIC)))}, "the library lacks it"),
    ("kernels", {SO: (MARK, MARK + b"\3")}, "the library lacks it"),
    ("kernels", {DLL: (b"amdhsa--gfx1100", b"amdhsa--gfx1101")}, "the library lacks it"),
    ("kernels", {SO: (b"fwd_f16_d128.kd", b"fwd_f16_d129.kd")}, "beyond what the name promises"),
    ("kernels", {"kernels.json": (b'"sha256": "', b'"sha256": "0')}, "disagree"),
    ("compiler", {"kernels.json": (b"clang version ", b"clang version 1")}, "pinned compiler"),
    ("paths", {NOTE: b"\0/home/runner/x\0"}, "/home/runner/x"),
    ("paths", {NOTE: b"-I/srv/ci/src/host/api.cpp"}, "/srv/ci/src/host/api.cpp"),
    ("paths", {NOTE: "D:\\a\\out\\rocm_fa.pdb".encode("utf-16-le")}, "rocm_fa.pdb"),
    ("paths", {NOTE: b"prefix=" + bytes(ROOT / "build/x")}, "holds the build path"),
    ("paths", {SO: (b"hipModuleLaunchKernel", b"/tmp/pip-build/kernel")}, "/tmp/pip-build"),
    ("paths", {SO: (b"amdhsa.kernels", b"\0/tmp/in-image")}, "/tmp/in-image"),
]


@pytest.mark.parametrize("system", LIBRARIES)
def test_a_real_wheel_passes_every_check(built, system):
    verdicts = audit(built("gfx1100", system))
    expected = dict.fromkeys(CHECKS, Status.PASSED)
    if system == "windows":
        del expected["auditwheel"]
    elif sys.platform != "linux":
        expected["auditwheel"] = Status.NOT_RUN
    assert {name: verdict.status for name, verdict in verdicts.items()} == expected, verdicts


def test_the_flash_attn_wheel_passes_every_check_of_a_package():
    verdicts = audit(flash_attn_wheel())
    expected = ["archive", "tags", "metadata", "sbom", "size", "record", "licence"]
    expected += ["contents", "paths"]
    assert verdicts == dict.fromkeys(expected, Verdict(Status.PASSED))


@pytest.mark.parametrize(
    ("check", "changes", "words"),
    [
        ("tags", {"WHEEL": (b"none-any", b"none-win_amd64")}, "WHEEL has Tag"),
        ("metadata", {"METADATA": (b"+rocmfa", b"+other")}, "has version"),
        ("metadata", {"METADATA": (b"Classifier: Private :: Do Not Upload\n", b"")}, "classifiers"),
        ("metadata", {"METADATA": (b"Not the upstream", b"The upstream")}, "has summary"),
        ("contents", {"top_level.txt": None}, "is missing"),
        ("contents", {"bert_padding.py": b"pass\n"}, "differs"),
        ("contents", {"flash_attn_2_cuda/__init__.py": None}, "is missing"),
        ("contents", {"flash_attn_2_cuda.py": b""}, "does not belong"),
    ],
)
def test_damage_to_the_flash_attn_wheel_is_found(tmp_path, check, changes, words):
    verdict = audit(damaged(flash_attn_wheel(), tmp_path, changes))[check]
    assert verdict.status is Status.FAILED and words in verdict.detail


def test_every_check_has_a_damaged_wheel():
    assert {check for check, _, _ in DAMAGE} == set(CHECKS)


@pytest.mark.parametrize(("check", "changes", "words"), DAMAGE)
def test_damage_is_found(built, tmp_path, check, changes, words):
    if check == "auditwheel" and sys.platform != "linux":
        pytest.skip("auditwheel runs only on Linux")
    good = built("gfx1100", "windows" if changes.keys() & {DLL, PROVIDER_DLL} else "linux")
    file = damaged(good, tmp_path, changes, mend_record=check != "record")
    verdict = run_check(check, Wheel(file))
    assert verdict.status is Status.FAILED
    assert words in verdict.detail


@pytest.mark.parametrize("suffix", ["gfx906", "gfx1101", "rdna3", "gfx9999"])
def test_a_wheel_renamed_throughout_is_betrayed_by_its_kernels(built, tmp_path, suffix):
    changes = {"METADATA": (b"Name: rocm-fa-gfx1100", f"Name: rocm-fa-{suffix}".encode())}
    name = wheel_name(f"rocm-fa-{suffix}", "windows")
    changes["cdx.json"] = metadata.sbom({**project(), "name": f"rocm-fa-{suffix}"}, ["gfx1100"])
    verdicts = audit(damaged(built("gfx1100", "windows"), tmp_path, changes, name))
    assert [name for name in verdicts if verdicts[name].status is not Status.PASSED] == ["kernels"]


@pytest.mark.parametrize(("targets", "budget"), [(1, 2_000_000), (3, 6_000_000), (31, 60_000_000)])
def test_a_wheel_may_have_2_mb_for_each_target_and_60_in_all(tmp_path, targets, budget):
    file = tmp_path / wheel_name("rocm-fa", "linux")
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(KERNEL_LIST, json.dumps({"targets": [f"gfx{i}" for i in range(targets)]}))
    content = file.read_bytes()
    for size, status in ((budget, Status.PASSED), (budget + 1, Status.FAILED)):
        file.write_bytes(content.rjust(size, b"\0"))  # a zip file is read from its end
        assert run_check("size", Wheel(file)).status is status


def test_a_file_name_with_other_tags_fails(built, tmp_path):
    good = built("gfx1100", "linux")
    file = damaged(good, tmp_path, {}, good.name.replace("manylinux_2_28", "manylinux_2_17"))
    assert f"must be named {good.name}" in run_check("tags", Wheel(file)).detail


def test_any_changed_bit_of_an_image_is_found(built, tmp_path):
    good, chance = built("gfx1100", "linux"), random.Random(0)
    for _ in range(5):
        image = chance.choice(list(embedded_images(Wheel(good).library)))
        changed = bytearray(image)
        changed[chance.randrange(len(image))] ^= 1 << chance.randrange(8)
        file = damaged(good, tmp_path, {SO: (image, bytes(changed))})
        assert run_check("kernels", Wheel(file)).status is Status.FAILED


def test_a_truncated_download_fails_without_a_traceback(built, tmp_path):
    good = built("gfx1100", "linux")
    (tmp_path / good.name).write_bytes(good.read_bytes()[:-100])
    assert [verdict.status for verdict in audit(tmp_path / good.name).values()] == [Status.FAILED]


def test_relative_and_system_paths_are_not_build_paths(built, tmp_path):
    text = b"./src/host/api.cpp\0${PREFIX}/include/rocm_fa.h\0/opt/rocm/lib/libamdhip64.so"
    file = damaged(built("gfx1100", "linux"), tmp_path, {NOTE: text})
    assert run_check("paths", Wheel(file)).status is Status.PASSED


def test_what_did_not_run_is_reported_and_stops_only_a_strict_release(capsys):
    subjects = {"a.whl": {"emulator": Verdict(Status.NOT_RUN, "No Wine.")}}
    require(subjects, strict=False)
    assert "a.whl: emulator: not run" in capsys.readouterr().err
    with pytest.raises(StepError, match="--strict"):
        require(subjects, strict=True)
    with pytest.raises(StepError):
        require({"a.whl": {"tags": Verdict(Status.FAILED)}}, strict=False)


def test_a_directory_without_wheels_is_not_a_pass(tmp_path):
    with pytest.raises(UsageError, match="not a wheel"):
        find_wheels([tmp_path])
