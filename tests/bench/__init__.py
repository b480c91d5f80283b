"""The modelled cost of the kernels, on the emulator. See docs/performance.md."""

import ci  # noqa: F401  (it makes `catalog` importable)
