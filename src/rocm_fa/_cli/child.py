"""Runs a generator in another process, so that a crash or a hang still ends in a report.

A damaged library, a mismatched driver or a faulting kernel stops a process without an exception.
"""

import importlib
import json
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import IO

from rocm_fa._cli.console import CommandError, Record, progress

# Libraries print too, on either stream. Only the text after this mark is an event.
_MARK = "\x1erocm-fa\x1e"
_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as child; child.serve()"
_KEPT_LINES = 20


class StoppedError(CommandError):
    """The child crashed, hung or raised an unexpected exception."""

    def __init__(self, how: str, step: str, output: list[str]) -> None:
        super().__init__(f"Python {how} while {step}.")
        self.output = output


def events(job: str, patience: float, **arguments: object) -> Iterator[Record]:
    """Yield what `work(**arguments)` yields, in the module `job` of the `gpu` package.

    An event's "step" tells what the child does next. It is shown as progress, and named in the
    error if the child dies, or sends nothing for `patience` seconds.
    """
    request = json.dumps([job, arguments])
    process = subprocess.Popen(
        [sys.executable, "-X", "faulthandler", "-c", _BOOTSTRAP, request, *sys.path],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    received: queue.SimpleQueue[Record | None] = queue.SimpleQueue()
    output: list[str] = []
    threading.Thread(target=_read, args=(process.stdout, received, output), daemon=True).start()
    step = "starting"
    try:
        while (event := received.get(timeout=patience)) is not None:
            if "refusal" in event:
                raise CommandError(event["refusal"])
            if "exception" in event:
                raise StoppedError(f"raised {event['exception']}", step, output[:_KEPT_LINES])
            if "finished" in event:
                return
            if "step" in event:
                step = event.pop("step")
                progress(f"{step[0].upper()}{step[1:]}")
            yield event
        raise StoppedError(_death(process.wait(patience)), step, output[:_KEPT_LINES])
    except (queue.Empty, subprocess.TimeoutExpired):
        how = f"hung for {patience:g} s (--timeout sets that limit)"
        raise StoppedError(how, step, output[:_KEPT_LINES]) from None
    finally:
        process.kill()
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            progress(f"Process {process.pid} does not end. The GPU's driver may have hung.")


def _read(stream: IO[bytes], received: queue.SimpleQueue[Record | None], output: list[str]) -> None:
    """`output` collects what the child has printed in its current step."""
    with stream:
        for line in stream:
            text, _, data = line.decode(errors="replace").rstrip("\r\n").partition(_MARK)
            if text.strip():
                output.append(text)
                progress(text)
            if data:
                event = json.loads(data)
                if "step" in event:
                    output.clear()
                received.put(event)
    received.put(None)


def _death(status: int) -> str:
    if -status in list(signal.Signals):
        return f"was killed by {signal.Signals(-status).name}"
    return f"ended with status {status if status < 256 else hex(status)}"  # Windows' are in hex


def serve() -> None:
    """The child's side."""

    def send(event: Record) -> None:
        print(f"{_MARK}{json.dumps(event)}", flush=True)

    job, arguments = json.loads(sys.argv[1])
    try:
        for event in importlib.import_module(f"{__package__}.gpu.{job}").work(**arguments):
            send(event)
    except CommandError as error:
        send({"refusal": str(error)})
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            send({"refusal": "This command needs PyTorch. Run `python -m rocm_fa doctor`."})
            return
        traceback.print_exc()
        send({"exception": f"{type(error).__name__} ({error})"})
    else:
        send({"finished": True})
