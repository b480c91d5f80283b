"""A wheel installed for Windows Python, in the kind of folder that breaks other packages."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ci import ROOT
from ci.windows.system import Argument, Variables, Windows

MAX_PATH = 260  # with the terminating zero, unless long paths are turned on
PREFIX_LENGTH = 120

# No Windows code page holds all of these letters, and the punctuation means something to cmd.exe.
_AWKWARD_NAME = "Zoë & O'Łoś (Дом 模型)"


def awkward_directory(windows: Windows, label: str, length: int = 0) -> Path:
    """A new name with spaces and non-ASCII letters, padded so that the path has this length."""
    directory = windows.scratch / f"{_AWKWARD_NAME} {label}"
    return directory.with_name(directory.name + "_" * (length - len(windows.spell(directory))))


def longest_path(windows: Windows, directory: Path) -> str:
    return max(map(windows.spell, directory.rglob("*")), key=len)


@dataclass(frozen=True)
class WindowsInstall:
    windows: Windows
    python: Path
    variables: Variables  # those that every process here gets

    @property
    def prefix(self) -> Path:
        return self.python.parent.parent

    @property
    def site_packages(self) -> Path:
        return self.prefix / "Lib/site-packages"

    def probe(self, name: str, *arguments: Argument, **options: Any) -> Any:
        """Runs a module of tests/windows/probes."""
        return self.run_module(f"tests.windows.probes.{name}", *arguments, **options)

    def run_module(
        self,
        module: str,
        *arguments: Argument,
        packages: Path | None = None,
        cwd: Path | None = None,
        env: Variables | None = None,
    ) -> Any:
        """The module can import `packages`. It must succeed, and print JSON."""
        search = ";".join(self.windows.spell(path) for path in (ROOT, packages) if path)
        variables = {**self.variables, "PYTHONPATH": search, **(env or {})}
        output = self.windows.run(self.python, "-m", module, *arguments, cwd=cwd, env=variables)
        return json.loads(output)
