"""Runs a seeded sample of upstream flash-attn's tests, unedited, on each back end's emulator.

With --bundle, it builds gpu-test's bundle instead, with a larger sample as one more step.
"""

import argparse
from pathlib import Path

from ci.conformance import upstream
from ci.console import StepError, UsageError, format_table, report, run_command
from ci.gpu import __main__ as gpu_test
from ci.installs import Install, emulator_runtime, scratch_directory
from ci.parallel import run_all
from ci.run_tests import choose_targets, install_target
from ci.settings import parse_jobs
from ci.suites import TESTS, Outcome, run_pytest, summarize

_PLUGIN = ("-p", "tests.conformance.plugin", "--import-mode=prepend", "-p", "no:cacheprovider")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nox -s conformance --",
        description=__doc__,
        epilog="Other arguments go to pytest (--seed N, -k, -x), or with --bundle to gpu-test.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--target", action="append", help="emulate this, and not the usual four")
    add("-j", "--jobs", metavar="N", help="processes to run at once (default: the cores)")
    add("--bundle", action="store_true", help="build the bundle for a real GPU")
    return parser


def _emulate(targets: tuple[str, ...], jobs: int, options: list[str], scratch: Path) -> int:
    for name, content in upstream.read_tests().items():
        (scratch / name).write_bytes(content)
    emulator_runtime()
    alone = jobs == 1 or len(targets) == 1 or "--pdb" in options

    def run(target: str) -> Outcome:
        report(f"Running upstream's tests on {target}")
        outcome = install_target(target, scratch)
        if isinstance(outcome, Install):
            arguments = [*_PLUGIN, f"--emulated={target}", "-q", *options]
            test_file = scratch / upstream.TEST_FILE
            outcome = run_pytest(outcome, target, [*arguments, test_file], alone=alone)
        if outcome.output:
            print(f"\n{target}\n{outcome.output}")
        return outcome

    outcomes = list(map(run, targets)) if alone else run_all(run, targets, jobs)
    rows = [
        [target, summarize([outcome]), f"{outcome.seconds:.0f} s"]
        for target, outcome in zip(targets, outcomes, strict=True)
    ]
    print(f"\n{format_table(['Target', 'Result', 'Time'], rows)}\n\n{summarize(outcomes)}")
    if all(outcome.counts["empty"] for outcome in outcomes):
        raise StepError("The arguments select no case of the sample.")
    return int(any(outcome.failed for outcome in outcomes))


def _bundled_files() -> dict[str, bytes]:
    settings = (TESTS / "conformance/bundle.ini").read_bytes()
    files = {**upstream.read_tests(), "pytest.ini": settings}
    return {f"upstream/{name}": content for name, content in files.items()}


def main() -> int:
    arguments, rest = _parser().parse_known_args()
    jobs = parse_jobs(arguments.jobs)
    if arguments.bundle:
        if arguments.target:
            raise UsageError(
                "--target is for the emulator. Give a bundle its GPU with --wheel FILE."
            )
        return gpu_test.main([*rest, f"--jobs={jobs}"], _bundled_files)
    targets = choose_targets(arguments.target)
    with scratch_directory() as scratch:
        return _emulate(targets, jobs, rest, Path(scratch))


if __name__ == "__main__":
    run_command(main)
