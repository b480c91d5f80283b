"""What the commands share: errors, progress on standard error, and reports on standard output."""

import io
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

REPORT_FORMAT = 1
INTERRUPTED = 130  # the exit status that shells give to Ctrl-C

Record = dict[str, Any]  # data that JSON can hold


class CommandError(Exception):
    """The command cannot do its work. The message has the cause and the remedy."""

    status = 1


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def new_report(command: str, **fields: object) -> Record:
    return {"format": REPORT_FORMAT, "command": command, **fields}


def show(report: Record, as_json: bool, render: Callable[[Record], Iterable[str]]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A redirected stream on Windows cannot encode every path.
        sys.stdout.reconfigure(errors="backslashreplace")
    print(json.dumps(report, indent=2, allow_nan=False) if as_json else "\n".join(render(report)))


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align the columns. A row's last cell may be of any length, and may stand for several."""
    widths: dict[int, int] = {}
    for row in rows:
        for column, cell in enumerate(row[:-1]):
            widths[column] = max(widths.get(column, 0), len(cell))
    return [
        "  ".join(
            [*(cell.ljust(widths[column]) for column, cell in enumerate(row[:-1])), row[-1]]
        ).rstrip()
        for row in rows
    ]
