"""Builds, runs the steps, and prints a table of how they ended."""

import argparse
import os
import signal
import sys
import textwrap
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

from gpu_check import ROOT, card, machine, source
from gpu_check.builds import Builds
from gpu_check.record import Record
from gpu_check.results import Results, StepResult
from gpu_check.runner import Runner
from gpu_check.step import Step, choose, with_prerequisites
from gpu_check.steps import Plan

# Nine minutes, less the time to stop a step. Fewer cores build more slowly, and get longer.
TOTAL_SECONDS = 530
USUAL_CORES = 16
# These would change what the steps measure, or make each build a part of the calling make.
IGNORED_SETTINGS = (
    *("SNUGFIT_CONF", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"),
    *("MAKEFLAGS", "MAKELEVEL"),
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-check")
    parser.add_argument("--rehearsal", action="store_true")
    parser.add_argument("--results", default="")
    parser.add_argument("--steps", default="")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    return parser.parse_args()


def empty_results(steps: Sequence[Step]) -> Results:
    commit, modified = source.identify(machine.KIT)
    return Results(
        on_hardware=False,
        card=None,
        driver=None,
        commit=commit,
        modified=modified,
        started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        versions=machine.versions(),
        steps=[StepResult(step.name) for step in steps],
    )


def note_the_card(record: Record, result: StepResult, rehearsal: bool) -> None:
    (row,) = result.figures[card.TABLE]
    with record.change():
        record.results.card, record.results.driver = str(row["card"]), str(row["driver"])
        record.results.on_hardware = not rehearsal and row["card"] != card.STAND_IN_NAME


def closing_table(record: Record, chosen: Sequence[Step]) -> str:
    results, names = record.results, {step.name for step in chosen}
    # Of the builds, only those that went wrong: a skipped one shows in the steps that needed it.
    quiet = ("passed", "skipped", "not_run")
    shown = [step for step in results.steps if step.name in names or step.outcome not in quiet]
    width = max(len(step.name) for step in shown)
    lines = [
        f"{step.name:{width}}  {step.outcome:10} {step.seconds:5.0f} s  "
        + textwrap.shorten(step.note, 110, placeholder=" ...")
        for step in shown
    ]
    where = f"On {results.card}" if results.on_hardware else "Not a run on a GPU"
    return "\n".join(["", f"{where}. Figures and log: {record.folder}", *map(str.rstrip, lines)])


def main() -> int:
    arguments = parse_arguments()
    rehearsal = arguments.rehearsal
    for name in IGNORED_SETTINGS:
        os.environ.pop(name, None)
    sys.path.insert(0, str(machine.KIT_PACKAGES))

    slowness = max(1, USUAL_CORES / min(arguments.jobs, len(os.sched_getaffinity(0))))
    folder = ROOT / "build" / ("gpu-check-rehearsal" if rehearsal else "gpu-check")
    builds = Builds(folder, rehearsal, arguments.jobs, slowness)
    plan = Plan(builds, rehearsal)
    try:
        chosen = choose(plan.steps(), arguments.steps)
        needed = with_prerequisites(chosen)
        first = [*builds.driver, plan.card]
        lanes = [[step for step in lane if step in needed] for lane in builds.lanes]
        everything = [step for lane in (first, *lanes, chosen) for step in lane]
        results_folder = Path(arguments.results or folder / "results").expanduser().absolute()
        record = Record(results_folder, empty_results(everything))
    except (ValueError, OSError) as error:
        sys.exit(f"gpu-check: {error}")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    runner = Runner(record, TOTAL_SECONDS * slowness)
    try:
        runner.run(first)
        if runner.result_of(plan.card).outcome != "passed":
            record.say(closing_table(record, first))
            return 1
        note_the_card(record, runner.result_of(plan.card), rehearsal)
        runner.run_side_by_side(lanes)
        runner.run(chosen)
    except KeyboardInterrupt:
        with record.change():  # Held to the end, so that no build's thread prints after the table.
            record.say(closing_table(record, chosen))
            os._exit(1)
    record.say(closing_table(record, chosen))
    return int(any(step.outcome not in ("passed", "skipped") for step in record.results.steps))


if __name__ == "__main__":
    sys.exit(main())
