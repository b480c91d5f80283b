"""The gate on compiled kernels: reads a listing, and fails on what must not ship.

This runs once for each kernel, on a Python without packages, so it and its checks import only the
standard library.
"""

import argparse
import sys
from pathlib import Path

from catalog import barriers, metadata


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("listing", type=Path, help="named after its kernel")
    parser.add_argument("--target", required=True)
    for limit in ("--threads", "--wave-size", "--lds-bytes"):
        parser.add_argument(limit, type=int, required=True)
    parser.add_argument("--scalar-spills", action="store_true", help="allow them")
    arguments = parser.parse_args()

    symbol = arguments.listing.stem
    expected = metadata.Expected(
        symbol, arguments.threads, arguments.wave_size, arguments.lds_bytes, arguments.scalar_spills
    )
    listing = arguments.listing.read_text(encoding="utf-8")
    faults = metadata.find_faults(listing, expected)
    if not faults and (fault := barriers.find_fault(listing)):
        faults = [fault]
    if faults:
        sys.exit("\n".join(f"error: {symbol} for {arguments.target} {fault}" for fault in faults))


if __name__ == "__main__":
    main()
