"""`tune`: times the kernels that can serve each problem, and saves the fastest that is right."""

from argparse import Namespace
from collections.abc import Iterator

from rocm_fa._cli import child, races, workloads
from rocm_fa._cli.console import Record, new_report, show


def main(options: Namespace) -> int:
    items = workloads.chosen(options)
    report = new_report("tune", workloads=[], file=None, stopped=None)
    settings = {"device": options.device, "seconds": options.seconds, "saves": not options.dry_run}
    try:
        for event in child.events("time_tiles", options.timeout, items=items, **settings):
            races.collect(report, event)
    except child.StoppedError as error:
        races.stop(report, error)
    show(report, options.json, _render)
    return races.status(report)


def _render(report: Record) -> Iterator[str]:
    yield from races.render(report, lambda race: race.get("choice") and f"Chose {race['choice']}")
    yield f"\nSaved in {report['file']}" if report["file"] else "\nNothing was saved."
