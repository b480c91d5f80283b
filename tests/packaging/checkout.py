"""A copy of the project for tests that edit or break it. Its kernels are trivial, to be quick."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from catalog.targets import load_catalog
from ci import ROOT

AWKWARD_NAME = "Zoë's 构建 (copy)"

KERNEL = """\
#pragma once
#include "forward/answer.hpp"
#define ROCM_FA_INSTANCE(symbol, ...) \\
  extern "C" __attribute__((global)) void symbol(int* out) { *out = ANSWER; }
"""
ANSWER = "#define ANSWER 42\n"


@dataclass(frozen=True)
class Checkout:
    root: Path

    @classmethod
    def create(cls, root):
        for name in ("ci", "cmake", "emulator", "src"):
            shutil.copytree(ROOT / name, root / name, ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("pyproject.toml", "CMakeLists.txt", "README.md", "LICENSE", ".gitignore"):
            shutil.copy(ROOT / name, root)
        checkout = cls(root)
        checkout.write("src/kernels/instance.hpp", KERNEL)
        checkout.write("src/kernels/forward/kernel.hpp", "")
        checkout.reset()
        return checkout

    def reset(self):
        self.set_answer(ANSWER)
        self.set_head_dims([64])
        shutil.rmtree(self.root / "wheelhouse", ignore_errors=True)

    def write(self, name, text):
        (self.root / name).write_text(text, encoding="utf-8")

    def set_answer(self, text):
        """Rewrites a header that every kernel includes."""
        self.write("src/kernels/forward/answer.hpp", text)

    def set_head_dims(self, head_dims):
        families = list(load_catalog().families)
        tiles = [
            f"[[forward.tiles]]\non = {families}\nhead_dim = {head_dim}\n"
            'waves = 1\nquery_tile = 64\nkey_tile = 64\nreason = "A test."\n'
            for head_dim in head_dims
        ]
        header = f'[forward]\nelements = ["f16"]\nhead_dims = {list(head_dims)}\n'
        self.write("src/catalog/kernels.toml", header + "".join(tiles))

    def start(self, *arguments, env=None, **options):
        """Starts what `nox -s build-wheels` runs."""
        return subprocess.Popen(
            [sys.executable, self.root / "ci", "ci.build_wheels", *arguments],
            cwd=self.root,
            env={**os.environ, "PYTHONUTF8": "1", **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            **options,
        )

    def build(self, *arguments, status=0, env=None):
        with self.start(*arguments, env=env) as process:
            output, _ = process.communicate()
        assert process.returncode == status, output
        return output

    def wheels(self):
        """Everything in the wheelhouse, by the name of the distribution."""
        files = (self.root / "wheelhouse").glob("*")
        return {file.name.split("-")[0]: file.read_bytes() for file in files}
