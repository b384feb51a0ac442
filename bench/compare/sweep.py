"""Reduces the sweep of limits: by trace, and to one row a limit and contender."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from .measure import LAST_PASS, SWEEP_PERCENTS
from .results import Grid, Results

ROOMIEST_PERCENT = max(SWEEP_PERCENTS)


def limit_name(percent: int) -> str:
    return f"{percent / 100:g}x"


def steady_nanoseconds(results: Results, percent: int) -> Grid:
    return results.nanoseconds(f"steady_{percent}")


def last_pass_calls(results: Results, percent: int) -> Grid:
    return results.counted(f"passes_{percent}", "driver_calls", LAST_PASS)


def slowdown(results: Results, percent: int) -> Grid:
    """Each trace's time at a limit, over its own time at the roomiest."""
    roomy = steady_nanoseconds(results, ROOMIEST_PERCENT)
    return {
        name: {
            trace: None if time is None or (base := roomy[name][trace]) is None else time / base
            for trace, time in column.items()
        }
        for name, column in steady_nanoseconds(results, percent).items()
    }


@dataclass(frozen=True)
class SweepRow:
    """Medians and totals over the traces that complete every pass; None if there are none."""

    percent: int
    name: str
    completed: int
    nanoseconds: float | None
    slowdown: float | None
    first_pass_calls: float | None
    last_pass_calls: float | None
    settled: int
    """The traces whose last pass makes no driver call."""
    host_waits: float | None
    """In the last pass, with work that completes late."""


def _row(results: Results, percent: int, name: str) -> SweepRow:
    last_calls = last_pass_calls(results, percent)
    completed = [trace for trace, calls in last_calls[name].items() if calls is not None]

    def figures(grid: Grid) -> list[float]:
        return [value for trace in completed if (value := grid[name][trace]) is not None]

    def middle(grid: Grid) -> float | None:
        return median(values) if (values := figures(grid)) else None

    def total(grid: Grid) -> float | None:
        return sum(values) if (values := figures(grid)) else None

    return SweepRow(
        percent,
        name,
        completed=len(completed),
        nanoseconds=middle(steady_nanoseconds(results, percent)),
        slowdown=middle(slowdown(results, percent)),
        first_pass_calls=total(results.counted(f"passes_{percent}", "driver_calls")),
        last_pass_calls=total(last_calls),
        settled=figures(last_calls).count(0),
        host_waits=total(results.counted(f"lag_{percent}", "host_waits", LAST_PASS)),
    )


def sweep_rows(results: Results) -> Iterator[SweepRow]:
    for percent in SWEEP_PERCENTS:
        for name in last_pass_calls(results, percent):
            yield _row(results, percent, name)
