"""The GPU that a command works on."""

from collections.abc import Generator

import torch

from rocm_fa import _pytorch_build, _stand_in, diagnose
from rocm_fa._cli.console import CommandError, Record
from rocm_fa._cli.machine import system

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16}


def place_of(ordinal: int) -> torch.device:
    return torch.device("cpu") if _stand_in.is_bound() else torch.device("cuda", ordinal)


def open_device(wanted: int | None) -> Generator[Record, None, int]:
    """Make a GPU current, by default the first usable one, and tell the parent of the machine."""
    yield {"step": "asking the HIP runtime for its GPUs"}
    machine = system() | diagnose()
    usable = [device["ordinal"] for device in machine["devices"] if device["usable"]]
    if not usable or _pytorch_build.complaint(torch):
        raise CommandError(f"{' '.join(machine['problems'])} Run `python -m rocm_fa doctor`.")
    ordinal = usable[0] if wanted is None else wanted
    if ordinal not in usable:
        raise CommandError(
            f"--device is {ordinal}, but the usable GPUs are {usable}. `python -m rocm_fa doctor` "
            "tells why."
        )
    machine["emulated"] = _stand_in.is_bound()
    yield {"machine": machine, "device": ordinal}
    if not machine["emulated"]:
        torch.cuda.set_device(ordinal)
    return ordinal


def first_line(error: Exception) -> str:
    """PyTorch's errors go on with advice on debugging."""
    return next(iter(str(error).splitlines()), type(error).__name__)
