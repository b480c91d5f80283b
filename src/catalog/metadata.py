"""The gate on a compiled kernel's metadata: fails on what must not ship."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Expected:
    symbol: str
    threads: int
    wave_size: int
    lds_bytes: int
    # Scalar registers spill to lanes of a vector register, not to memory. That is cheap enough
    # for a general instance, with its many arguments.
    scalar_spills: bool = False


class _MissingField(Exception):
    pass


def find_faults(listing: str, expected: Expected) -> list[str]:
    """What is wrong with the one kernel in an assembly listing."""
    block = re.search(r"\.amdgpu_metadata\b(.*)\.end_amdgpu_metadata", listing, re.DOTALL)
    fields = re.findall(r"^[ -]*\.(\w+): +(\S+)", block[1] if block else "", re.MULTILINE)
    symbols = [value.removesuffix(".kd") for key, value in fields if key == "symbol"]
    if symbols != [expected.symbol]:
        return [f"defines the kernels {symbols}, but must define {expected.symbol} alone."]
    try:
        return _check_fields(fields, expected)
    except _MissingField as missing:
        return [f"has no `{missing}` in its metadata, so it cannot be checked. Use a newer clang."]


def _check_fields(fields: list[tuple[str, str]], expected: Expected) -> list[str]:
    values = dict(fields)

    def field(key: str) -> str:
        if key not in values:
            raise _MissingField(key)
        return values[key]

    faults = []
    if scratch := int(field("private_segment_fixed_size")):
        faults.append(
            f"uses {scratch} bytes of scratch memory for each lane, and may use none. "
            "Index private arrays by constants only, or choose a smaller tile."
        )
    if field("uses_dynamic_stack") != "false":
        faults.append("uses a dynamic stack, which is scratch memory. Inline every call.")
    for kind in ["vgpr"] if expected.scalar_spills else ["vgpr", "sgpr"]:
        if spills := int(field(f"{kind}_spill_count")):
            faults.append(
                f"spills {spills} {kind.upper()}s, and may spill none. "
                "Keep fewer values live, or choose a smaller tile."
            )
    hidden = [value for key, value in fields if key == "value_kind" and value.startswith("hidden")]
    if hidden:
        faults.append(
            f"takes hidden arguments, such as {hidden[0]}, and may take none. "
            "Pass block and grid sizes in the argument struct."
        )
    if (lds := int(field("group_segment_fixed_size"))) > expected.lds_bytes:
        faults.append(
            f"uses {lds} bytes of LDS, over the target's limit of {expected.lds_bytes}. "
            "Choose a smaller tile."
        )
    if (wave_size := int(field("wavefront_size"))) != expected.wave_size:
        faults.append(f"has waves of {wave_size} lanes, but the catalog has {expected.wave_size}.")
    if (threads := int(field("max_flat_workgroup_size"))) < expected.threads:
        faults.append(f"allows {threads} threads, but is launched with {expected.threads}.")
    return faults
