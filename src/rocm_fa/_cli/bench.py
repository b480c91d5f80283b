"""`bench`: the forward pass at real shapes, beside the other kernels that are installed."""

from argparse import Namespace
from collections.abc import Iterator

from rocm_fa._cli import child, races, workloads
from rocm_fa._cli.console import Record, new_report, progress, show


def main(options: Namespace) -> int:
    waiting = workloads.chosen(options)
    report = new_report("bench", workloads=[], stopped=None)
    crashed: dict[str, str] = {}
    while waiting and not report["stopped"]:
        rival = None
        settings = {"device": options.device, "seconds": options.seconds, "crashed": crashed}
        try:
            for event in child.events("time_rivals", options.timeout, items=waiting, **settings):
                rival = event.pop("rival", None)
                if races.collect(report, event):
                    waiting = waiting[1:]
        except child.StoppedError as error:
            if not rival:
                races.stop(report, error)
                continue
            # On a card that it does not support, another's kernel may abort. Go on without it.
            crashed[rival] = str(error)
            progress(f"{error} Leaving it out.")
    show(report, options.json, _render)
    return races.status(report, judged=1)


def _render(report: Record) -> Iterator[str]:
    yield from races.render(
        report, lambda race: f"rocm-fa launched {' and '.join(race['kernels']) or 'nothing'}"
    )
    yield "\nA speed-up above 1 means that rocm-fa is faster than that row."
