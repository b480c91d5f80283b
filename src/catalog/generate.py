"""Writes the catalog out as sources. They hold data only, and are rewritten only on a change."""

import dataclasses
import hashlib
import json
from pathlib import Path

from . import packs
from .elements import ELEMENTS, Elements
from .features import FEATURES
from .gate import EXPECTED_FILE
from .kernels import Instance
from .metadata import Expected
from .passes import SOURCES
from .reading import CatalogError
from .targets import Catalog, Target

MANIFEST_FORMAT = 1

_NOTICE = "Generated from src/catalog. Edits here are overwritten."
_TRIPLE = "amdgcn-amd-amdhsa--"  # A listing names its chip only after this.


def write_stubs(instances: list[Instance], directory: Path) -> None:
    """One target's stubs, the list of them for cmake/kernels, and what the gate holds each to."""
    _write_declarations(directory)
    for instance in instances:
        _write_if_changed(directory / f"{instance.symbol}.hip", _stub(instance))
    _write_symbols(instances, directory)
    kernels = [dataclasses.asdict(_expected(instance)) for instance in instances]
    record = {"target": instances[0].target.name, "kernels": kernels}
    _write_if_changed(directory / EXPECTED_FILE, [json.dumps(record, indent=1)])


def write_shared_listings(
    instances: list[Instance], originals: list[Instance], source: Path, directory: Path
) -> None:
    """One target's listings, from those in `source` of a chip with the same instructions."""
    target, original = instances[0].target.name, originals[0].target.name
    if list(map(_stub, instances)) != list(map(_stub, originals)):
        raise CatalogError(
            f"{target} is compiled as {original}, but the catalog gives them different kernels. "
            f"Give them the same, or remove `compiled_as` from {target} in targets.toml."
        )
    for instance in instances:
        listing = (source / f"{instance.symbol}.s").read_text(encoding="utf-8")
        renamed = listing.replace(f"{_TRIPLE}{original}", f"{_TRIPLE}{target}")
        _write_if_changed(directory / f"{instance.symbol}.s", [renamed.removesuffix("\n")])
    _write_symbols(instances, directory)


def write_table(
    catalog: Catalog, instances: list[Instance], directory: Path, compiler: str
) -> None:
    """The records that kernel_table.cpp compiles, and the manifest that the wheel carries.

    The images lie in `directory`, in a folder for each target.
    """
    records = [f"// {_NOTICE}"]
    kernels = []
    contents: dict[str, bytearray] = {}
    for instance in instances:
        target, symbol = instance.target.name, instance.symbol
        image = (directory / target / f"{symbol}.hsaco").read_bytes()
        digest = hashlib.sha256(image).hexdigest()
        kernels.append({"target": target, "symbol": symbol, "sha256": digest})
        content = contents.setdefault(target, bytearray())
        place = [str(len(content)), str(len(image))]
        content += image + bytes(-len(image) % packs.ALIGNMENT)
        host_pass = SOURCES[instance.pass_name].serves_as or instance.pass_name
        fields = [target, symbol, *place, host_pass, _c_types(instance.types)]
        fields += [*_shape(instance).values(), json.dumps(instance.alternative)]
        fields.append(str(instance.threads // instance.target.wave_size))
        records.append(f"ROCM_FA_KERNEL({', '.join(fields)})")
    known = [_target_record(target) for target in catalog.targets.values()]
    known += [
        f"ROCM_FA_REFUSED({name}, {json.dumps(entry.reason)})"
        for entry in catalog.unsupported
        for name in entry.names
        if name.startswith("gfx")  # a runtime reports no product names
    ]
    manifest = {
        "format": MANIFEST_FORMAT,
        "compiler": compiler,
        "targets": list(contents),
        "kernels": kernels,
    }
    _write_declarations(directory)
    images = [line for each in contents.items() for line in _write_pack(*each, directory)]
    _write_if_changed(directory / "images.inc", [f"// {_NOTICE}", *images])
    _write_if_changed(directory / "kernels.inc", records)
    _write_if_changed(directory / "targets.inc", [f"// {_NOTICE}", *known])
    _write_if_changed(directory / "kernels.json", [json.dumps(manifest, indent=1)])


def _write_pack(target: str, content: bytearray, directory: Path) -> list[str]:
    """Returns the lines that embed it. Checking an earlier one is far quicker than packing."""
    file = directory / f"{target}.pack"
    if not file.exists() or list(packs.unpack_all(file.read_bytes())) != [content]:
        file.write_bytes(packs.pack(bytes(content)))
    # With the digest in them, they change whenever an image does.
    return [
        f"ROCM_FA_PACK_BYTES({target}){{  // {hashlib.sha256(content).hexdigest()}",
        f'#embed "{file.name}"',
        "};",
        f"ROCM_FA_PACK({target}, {len(packs.MARK)}, {len(content)})",
    ]


def _write_symbols(instances: list[Instance], directory: Path) -> None:
    lines = [f"list(APPEND symbols {instance.symbol})" for instance in instances]
    lines += [
        f"set(header_of_{instance.symbol} {SOURCES[instance.pass_name].header})"
        for instance in instances
        if instance.tile  # the other passes have too few kernels to precompile for
    ]
    _write_if_changed(directory / "instances.cmake", [f"# {_NOTICE}", *lines])


def _expected(instance: Instance) -> Expected:
    target = instance.target
    return Expected(
        instance.symbol,
        instance.threads,
        target.wave_size,
        target.lds_bytes,
        scalar_spills=instance.variant != "lean",
    )


def _write_declarations(directory: Path) -> None:
    """The records that the host's and the kernels' own sources include."""
    features = [
        f"ROCM_FA_FEATURE({name}, {json.dumps(feature.is_score_term)})"
        for name, feature in FEATURES.items()
    ]
    _write_if_changed(directory / "features.inc", [f"// {_NOTICE}", *features])
    elements = [f"ROCM_FA_ELEMENTS({_c_types(types)})" for types in ELEMENTS.values()]
    _write_if_changed(directory / "elements.inc", [f"// {_NOTICE}", *elements])


def _c_types(types: Elements) -> str:
    return ", ".join(f"ROCM_FA_TYPE_{name.upper()}" for name in types)


def _target_record(target: Target) -> str:
    facts = [" ".join(target.overrides), target.units_per_processor, target.several_dies]
    facts += [target.display_gflops, target.mx_scales]
    fields = [*map(json.dumps, facts), f"ROCM_FA_TYPE_{target.float8 or 'NONE'}"]
    return f"ROCM_FA_TARGET({target.name}, {target.family}, {', '.join(fields)})"


def _shape(instance: Instance) -> dict[str, str]:
    """The fields that a `Shape` in src/kernels/tile/shape.hpp shares with the host's `Kernel`."""
    features = ", ".join(f"Feature::{name}" for name in instance.features)
    return {
        "head_dim": str(instance.head_dim),
        "features": f"Features::of({features})",
        "threads": str(instance.threads),
        "query_tile": str(instance.tile.query_tile if instance.tile else 0),
        "key_tile": str(instance.tile.key_tile if instance.tile else 0),
        "value_dim": str(instance.value_dim),
    }


def _stub(instance: Instance) -> list[str]:
    source = SOURCES[instance.pass_name]
    options = instance.tile.options if instance.tile else {}
    fields = _shape(instance) | {"shared_bytes": str(instance.target.lds_bytes)}
    fields |= {name: json.dumps(value) for name, value in options.items()}
    arguments = [instance.symbol, source.function, source.arguments, *instance.types]
    arguments += [f".{name} = {value}" for name, value in fields.items()]
    return [
        '#include "instance.hpp"',
        f'#include "{source.header}"',
        f"ROCM_FA_INSTANCE({', '.join(arguments)})",
    ]


def _write_if_changed(path: Path, lines: list[str]) -> None:
    content = "".join(f"{line}\n" for line in lines).encode()
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
