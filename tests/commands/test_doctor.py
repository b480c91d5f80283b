"""`doctor` on machines that are broken in one way each."""

import shlex
import shutil
import sys

import pytest

from rocm_fa._cli.doctor import _default_device_problems
from tests.host.abi import LIBRARY

CRASH = "import os; os.abort()"


def problem_with(report, words):
    (problem,) = (text for text in report["problems"] if words in text)
    return problem


def dist_info(machine, package):
    (folder,) = machine.packages.glob(f"{package}*.dist-info")
    return folder


def test_a_sound_machine_has_no_problems(machine, target):
    status, report = machine.report("doctor")
    assert (status, report["can_run"], report["runs_on"], report["problems"]) == (0, True, [0], [])
    assert [entry["name"] for entry in report["installs"]] == [f"rocm-fa-{target}", "flash-attn"]
    assert report["runtime"]["origin"] == "ROCM_FA_HIP_LIBRARY"
    assert not (machine.folder / "tuning").exists()


def test_the_text_has_the_machine_and_each_fix(bare, target):
    bare.variables["HSA_OVERRIDE_GFX_VERSION"] = "junk \N{SNOWMAN}"
    bare.variables["PYTHONIOENCODING"] = "ascii"
    result = bare.command("doctor")
    assert result.returncode == 1 and result.stdout.endswith("Attention cannot run.\n")
    for words in (f"for {target}", 'HSA_OVERRIDE_GFX_VERSION="junk \\u2603"', "No module named"):
        assert words in result.stdout
    assert "-m pip uninstall -y torch" in result.stdout and "Importing PyTorch" in result.stderr


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("print('noise'); raise OSError('libamdhip64.so.7 is missing')", "so.7 is missing"),
        (CRASH, "while importing PyTorch"),
        ("raise SystemExit(3)", "ended with status 3"),
        ("import time; time.sleep(60)", "hung for 4 s"),
    ],
)
def test_the_gpus_are_found_though_pytorch_is_broken(bare, target, source, words):
    bare.write("torch/__init__.py", source)
    status, report = bare.report("doctor", "--timeout", "4" if "sleep" in source else "60")
    assert status == 1 and "uninstall -y torch" in problem_with(report, words)
    assert [device["target"] for device in report["devices"]] == [target]


@pytest.mark.parametrize(("cuda", "words"), [(None, "CPUs only"), ("13.0", "NVIDIA GPUs")])
def test_a_pytorch_for_other_hardware_is_named(bare, cuda, words):
    bare.write("torch.py", f"__version__ = '2.9'\nclass version: hip, cuda = None, {cuda!r}")
    bare.devices = None
    status, report = bare.report("doctor")
    assert status == 1 and "https://" in problem_with(report, f"2.9 is built for {words}")


@pytest.mark.parametrize("damage", ["missing", "cut short", "one bit"])
def test_a_damaged_library_is_not_loaded(bare, target, damage):
    library = bare.packages / "rocm_fa/lib" / LIBRARY.name
    content = bytearray(library.read_bytes())
    content[len(content) // 2] ^= 1
    library.unlink()
    if damage != "missing":
        library.write_bytes(content[:9000] if damage == "cut short" else content)
    status, report = bare.report("doctor")
    assert (status, report["version"]) == (1, None)
    assert problem_with(report, LIBRARY.name).endswith(f"FOLDER_OF_WHEELS rocm-fa-{target}")


def test_a_library_that_crashes_the_loader_is_survived(bare):
    (dist_info(bare, "rocm_fa") / "RECORD").unlink()
    library = bare.packages / "rocm_fa/lib" / LIBRARY.name
    library.write_bytes(library.read_bytes()[:9000])
    status, report = bare.report("doctor")
    assert status == 1 and "Reinstall" in problem_with(report, "native library")


@pytest.mark.parametrize(
    ("devices", "words"), [(["gfx908"], "build-wheels -- gfx908"), ([], "sees no AMD GPU")]
)
def test_a_missing_or_foreign_gpu_is_explained(bare, devices, words):
    bare.devices = devices
    status, report = bare.report("doctor")
    assert status == 1 and problem_with(report, words)


def test_an_unusable_first_gpu_is_to_be_hidden(machine, target):
    machine.devices = ["gfx1036", target]
    machine.in_children("""
        import ctypes, os
        ctypes.CDLL(os.environ["ROCM_FA_HIP_LIBRARY"]).standInPlaceTensors(1, None)
    """)
    status, report = machine.report("doctor")
    assert (status, report["runs_on"]) == (0, [1])
    assert problem_with(report, "set HIP_VISIBLE_DEVICES=1.")


def test_the_gpu_to_keep_is_named_as_the_machine_numbers_it():
    report = {"runs_on": [1], "environment": {"CUDA_VISIBLE_DEVICES": "2, 5"}}
    assert next(_default_device_problems(report)).endswith("HIP_VISIBLE_DEVICES=5.")
    report["environment"]["HIP_VISIBLE_DEVICES"] = "3,4"
    assert next(_default_device_problems(report)).endswith("HIP_VISIBLE_DEVICES=4.")


def test_a_crash_on_one_gpu_does_not_condemn_the_next(machine, target):
    machine.devices = [target, target]
    machine.in_children("""
        import os
        from rocm_fa._cli.gpu import probe
        def attend(findings, ordinal, real=probe._try_attention):
            real(findings, ordinal) if ordinal else os._exit(134)
        probe._try_attention = attend
    """)
    status, report = machine.report("doctor")
    assert (status, report["runs_on"]) == (0, [1])
    assert "driver" in problem_with(report, "while trying attention on GPU 0")
    assert problem_with(report, "set HIP_VISIBLE_DEVICES=1.")


def test_a_wrong_result_means_that_attention_cannot_run(machine):
    machine.spoil("decode_f16_d64", r"v_exp_f32", "v_log_f32")
    status, report = machine.report("doctor")
    assert status == 1 and problem_with(report, "gave wrong values")


def test_overlapping_wheels_are_all_to_be_removed(bare, target):
    other = bare.packages / "rocm_fa_gfx906-0.0.9.dist-info"
    shutil.copytree(dist_info(bare, "rocm_fa"), other)
    (other / "RECORD").write_text(f"rocm_fa/lib/{LIBRARY.name},sha256=overwritten,1\n")
    _, report = bare.report("doctor")
    _, removal, installation = problem_with(report, "2 rocm-fa wheels").split("\n")
    assert {f"rocm-fa-{target}", "rocm-fa-gfx906"} < set(removal.split())
    assert installation.endswith(f" rocm-fa-{target}") and report["version"]
    if sys.platform != "win32":
        assert shlex.split(removal)[0] == str(bare.install.python)


def test_a_project_of_a_like_name_is_left_alone(bare):
    bare.write("rocm_faiss-1.0.dist-info/METADATA", "")
    assert "faiss" not in bare.command("doctor").stdout


def test_an_egg_of_upstream_is_known_for_what_it_is(bare):
    shutil.rmtree(dist_info(bare, "flash_attn"))
    egg = bare.packages / "flash_attn-2.7.4-py3.11-linux-x86_64.egg"
    egg.mkdir()
    (bare.packages / "flash_attn").rename(egg / "flash_attn")
    bare.write("easy-install.pth", egg.name)
    assert "2.7.4 in" in problem_with(bare.report("doctor")[1], "is not rocm-fa's flash_attn")


@pytest.mark.parametrize("package", ["rocm_fa", "flash_attn"])
def test_a_copy_that_hides_the_wheel_is_named(bare, package):
    shutil.copytree(bare.packages / package, bare.folder / "copy" / package)
    bare.variables["PYTHONPATH"] = str(bare.folder / "copy")
    problem = problem_with(bare.report("doctor")[1], "which hides")
    assert f"imports {package} from" in problem and "PYTHONPATH" in problem


@pytest.mark.parametrize(
    ("versions", "words"),
    [
        (["2.8.3"], "is not rocm-fa's flash_attn wheel"),
        (["2.8.3+rocmfa.0.0.1"], "does not belong with rocm-fa"),
        (["2.7.4", "2.8.3+rocmfa.0.1.0"], "2 flash_attn packages"),
        ([], "no distribution owns it"),
    ],
)
def test_another_flash_attn_is_named_without_importing_it(bare, versions, words):
    shutil.rmtree(dist_info(bare, "flash_attn"))
    bare.write("flash_attn/__init__.py", CRASH)
    for name in [*(f"flash_attn-{version}" for version in versions), "flash_attn_3-3.0"]:
        bare.write(f"{name}.dist-info/METADATA", "")
    assert problem_with(bare.report("doctor")[1], words).endswith("FOLDER_OF_WHEELS flash-attn")
