"""The gate passes a sound kernel, and fails really compiled ones that break a rule."""

import dataclasses

import pytest

from catalog.metadata import Expected, find_faults
from tests.catalog.probes import compile_kernel

WAVE_SIZES = {"gfx906": 64, "gfx942": 64, "gfx950": 64, "gfx1100": 32}


def faults(macro, target, **changes):
    expected = Expected("probe", threads=64, wave_size=WAVE_SIZES[target], lds_bytes=65536)
    listing = compile_kernel(macro, target)
    return " ".join(find_faults(listing, dataclasses.replace(expected, **changes)))


@pytest.mark.parametrize("target", WAVE_SIZES)
@pytest.mark.parametrize("macro", ["SOUND", "LDS_BYTES=65536"])
def test_a_sound_kernel_passes(macro, target):
    assert faults(macro, target) == ""


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
@pytest.mark.parametrize(
    ("macro", "message"),
    [
        ("SCRATCH", "bytes of scratch memory"),
        ("VECTOR_SPILLS", "VGPRs, and may spill none"),
        ("SCALAR_SPILLS", "SGPRs, and may spill none"),
        ("DYNAMIC_STACK", "dynamic stack"),
        ("HIDDEN_ARGUMENTS", "hidden arguments"),
    ],
)
def test_a_faulty_kernel_fails(macro, message, target):
    assert message in faults(macro, target)


def test_the_limit_on_lds_is_the_one_given():
    assert "65540 bytes of LDS, over the target's limit" in faults("LDS_BYTES=65540", "gfx950")
    assert faults("LDS_BYTES=65540", "gfx950", lds_bytes=160 * 1024) == ""


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"symbol": "other"}, "must define other alone"),
        ({"wave_size": 64}, "waves of 32 lanes"),
        ({"threads": 128}, "allows 64 threads"),
    ],
)
def test_a_kernel_that_differs_from_its_record_fails(changes, message):
    assert message in faults("SOUND", "gfx1100", **changes)


def test_what_cannot_be_checked_does_not_pass():
    expected = Expected("probe", threads=64, wave_size=32, lds_bytes=65536)
    listing = compile_kernel("SOUND", "gfx1100").replace(".vgpr_spill_count", ".renamed")
    assert "no `vgpr_spill_count`" in find_faults(listing, expected)[0]
    assert "must define probe" in find_faults("", expected)[0]
