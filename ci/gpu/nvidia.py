"""Builds the package for the NVIDIA test target.

The target exists only here. The catalog's files do not name it, so no wheel can carry it.
"""

import dataclasses
import hashlib
import sys
from pathlib import Path

import tomlkit
import ziglang  # type: ignore[import-untyped]

from catalog.generate import write_stubs, write_table
from catalog.kernels import KERNELS_FILE, Instance, instances, load_passes
from catalog.targets import Catalog, Target, load_catalog
from ci import ROOT
from ci.console import StepError, report
from ci.parallel import run_all
from ci.processes import run_quietly

TARGET = Target(
    name="sm90",
    family="nvidia",
    wave_size=32,
    lds_bytes=227 * 1024,
    products="mma.sync",
    windows_runtime=False,
    series=(),
    cards=(),
    overrides=(),
    hardware=(),
)

_TILES_FILE = ROOT / "ci/gpu/tiles.toml"
_KERNEL_SOURCES = ROOT / "src/kernels"
_ZIG = Path(ziglang.__file__).with_name("zig")
_FLAGS = (
    *("--no-default-config", "-x", "cuda", "--target=x86_64-unknown-linux-gnu"),
    *("--cuda-device-only", "-nogpuinc", "-nogpulib", "-nostdlibinc", "-fuse-cuid=none"),
    # Unlike sm_90, sm_90a allows static shared memory past 48 KiB.
    *("--cuda-gpu-arch=sm_90a", "--cuda-feature=+ptx80", "-Wno-unknown-cuda-version"),
    # Compiler: clang inlines every call for AMD targets. These make it do the same for NVIDIA's.
    *("-fgpu-inline-threshold=100000", "-mllvm", "-inline-cold-callsite-threshold=100000"),
    *("-std=c++20", "-O3", "-Wall", "-Wextra", "-Werror", "-S"),
)


def build(directory: Path, jobs: int) -> dict[str, Path]:
    """Builds what is stale. Gives the files of the bundle, by their names in it."""
    table = directory / "table"
    images = table / TARGET.name
    images.mkdir(parents=True, exist_ok=True)
    catalog = dataclasses.replace(
        load_catalog(), targets={TARGET.name: TARGET}, families={TARGET.family: (TARGET.name,)}
    )
    kernels = _instances(catalog, directory)
    write_stubs(kernels, images)

    compiler = run_quietly([_ZIG, "clang", "--version"]).splitlines()[0]
    included = [*_KERNEL_SOURCES.rglob("*.hpp"), *images.glob("*.inc")]
    headers = [file.read_bytes() for file in sorted(included)]
    common = b"\0".join([compiler.encode(), *map(str.encode, _FLAGS), *headers])
    report(f"Updating {len(kernels)} kernels for {TARGET.name}")
    listings = run_all(lambda item: _compile(images / f"{item.symbol}.hip", common), kernels, jobs)
    write_table(catalog, kernels, table, compiler)
    report("Updating the host library")
    _build_libraries(directory, jobs)

    package = ROOT / "src/rocm_fa"
    return {
        **{f"rocm_fa/{file.relative_to(package)}": file for file in package.rglob("*.py")},
        "rocm_fa/lib/librocm_fa.so": directory / "librocm_fa.so",
        "rocm_fa/lib/librocm_fa_onnxruntime.so": directory / "librocm_fa_onnxruntime.so",
        "rocm_fa/lib/kernels.json": table / "kernels.json",
        "nvidia/libhip_over_cuda.so": directory / "libhip_over_cuda.so",
        **{f"nvidia/{listing.name}": listing for listing in listings},
    }


def _instances(catalog: Catalog, directory: Path) -> list[Instance]:
    """The instances that every AMD target has, with this target's tiles."""
    passes = tomlkit.parse(KERNELS_FILE.read_bytes()).unwrap()
    tiles = tomlkit.parse(_TILES_FILE.read_bytes()).unwrap()
    for name, entries in passes.items():
        entries.pop("tiles", None)
        entries.pop("exclusions", None)
        entries.update(tiles.pop(name, {}))
    merged = directory / _TILES_FILE.name
    merged.write_text(tomlkit.dumps(passes | tiles), encoding="utf-8")
    return instances(load_passes(catalog, merged), TARGET)


def _compile(stub: Path, common: bytes) -> Path:
    listing, stamp = stub.with_suffix(".ptx"), stub.with_suffix(".sha256")
    digest = hashlib.sha256(common + stub.read_bytes()).hexdigest().encode()
    if not stamp.exists() or stamp.read_bytes() != digest:
        stamp.unlink(missing_ok=True)
        includes: list[str | Path] = ["-I", _KERNEL_SOURCES, "-I", stub.parent]
        run_quietly([_ZIG, "clang", *_FLAGS, *includes, stub, "-o", listing])
        # Compiler: clang can only bound a workgroup's size. Given the exact one, the assembler
        # knows that a wave's lanes agree on its number, and that branches on it do not diverge.
        text = listing.read_bytes().replace(b".maxntid", b".reqntid")
        listing.write_bytes(text)
        if b".func" in text:
            raise StepError(
                f"{listing} calls a function, which puts its operands in local memory. "
                "Mark that lambda FA_INLINE."
            )
        # The table embeds images under this suffix, and the driver reads PTX as a C string.
        stub.with_suffix(".hsaco").write_bytes(text + b"\0")
        stamp.write_bytes(digest)
    return listing


def _build_libraries(directory: Path, jobs: int) -> None:
    tools = Path(sys.executable).parent
    project = tomlkit.parse((ROOT / "pyproject.toml").read_bytes()).unwrap()["project"]
    settings = {
        "CMAKE_MAKE_PROGRAM": tools / "ninja",
        "ROCM_FA_PYTHON": sys.executable,
        "ROCM_FA_ZIG": _ZIG,
        "SKBUILD_PROJECT_VERSION_FULL": project["version"],
    }
    defines = [f"-D{name}={value}" for name, value in settings.items()]
    source = Path(__file__).parent
    run_quietly([tools / "cmake", "--fresh", "-GNinja", "-S", source, "-B", directory, *defines])
    run_quietly([tools / "cmake", "--build", directory, "--parallel", str(jobs)])
