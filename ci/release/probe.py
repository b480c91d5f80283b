"""Runs beside an installed wheel, on the emulator: `probe.py DISTRIBUTION TARGET...`.

The machine has one GPU for each target. This prints what ran, as JSON.
"""

import ctypes
import importlib.metadata
import json
import re
import sys
from ctypes import byref, c_void_p
from pathlib import Path

import torch

import rocm_fa
from ci.accuracy import check_results
from emulator import control
from rocm_fa._native import library
from rocm_fa._problem.elements import BY_CODE

# Neither length is a multiple of a tile, the keys fill several tiles, and there are too many
# queries for the decode kernels.
_QUERIES, _KEYS = 135, 150


def _load(emulator: control.Emulator, name: str, image: bytes) -> None:
    hip, module, function = emulator.library, c_void_p(), c_void_p()
    status = hip.hipModuleLoadData(byref(module), ctypes.c_char_p(image))
    status = status or hip.hipModuleGetFunction(
        byref(function), module, ctypes.c_char_p(name.encode())
    )
    if status or hip.hipModuleUnload(module):
        sys.exit(f"{name} does not load: {emulator.message}")


def _attend(dtype: torch.dtype, head_dim: int, stored: torch.dtype) -> None:
    """Keys and values have the type `stored`, each of whose values is one of `dtype`."""
    generator = torch.Generator().manual_seed(head_dim)
    q, k, v = (
        torch.randn(1, length, heads, head_dim, generator=generator).to(own)
        for length, heads, own in ((_QUERIES, 2, dtype), (_KEYS, 1, stored), (_KEYS, 1, stored))
    )
    attend = rocm_fa.attention if dtype == torch.float32 else rocm_fa.flash_attn_func
    check_results({"out": attend(q, k, v, causal=True)}, q, k.to(dtype), v.to(dtype), causal=True)


def main(distribution: str, *targets: str) -> None:
    if not Path(rocm_fa.__file__).resolve().is_relative_to(Path(sys.prefix).resolve()):
        sys.exit(f"{rocm_fa.__file__} was imported in place of the installed wheel.")
    version = importlib.metadata.version(distribution)
    if rocm_fa.__version__ != version.partition("+")[0]:
        sys.exit(f"The library is version {rocm_fa.__version__}, but the wheel is {version}.")

    emulator, loaded = control.attach(), 0
    for device, target in enumerate(targets):
        kernels = [kernel for kernel in library.kernels() if kernel.target.decode() == target]
        emulator.current_device = device
        emulator.place_tensors(device)
        for name, image in library.images(target).items():
            _load(emulator, name, image)
        loaded += len(kernels)
        forward = [kernel for kernel in kernels if re.match(rb"fwd_b?f(16|32)_d", kernel.name)]
        for type_, head_dim in sorted({(kernel.type, kernel.head_dim) for kernel in forward}):
            dtype = BY_CODE[type_].dtype
            _attend(dtype, head_dim, stored=dtype)
        _attend(torch.float16, 64, stored=torch.float8_e4m3fn)

    launched = {(launch.device, launch.symbol) for launch in emulator.launches()}
    if {device for device, _ in launched} != set(range(len(targets))):
        sys.exit(f"No kernel ran on some of {', '.join(targets)}.")
    print(json.dumps({"loaded": loaded, "executed": len(launched)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
