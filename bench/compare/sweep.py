"""Reduces the sweep of limits: by trace, and to one row a limit and contender."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from .measure import LAG, TIMED_PERCENTS, counted_part
from .results import Grid, Results

ROOMIEST_PERCENT = max(TIMED_PERCENTS)


def limit_name(percent: float) -> str:
    return f"{percent / 100:g}x"


def steady_nanoseconds(results: Results, percent: int) -> Grid:
    return results.nanoseconds(f"steady_{percent}")


def later_calls(results: Results, percent: float) -> Grid:
    """In all passes after the first, with work that finishes at once."""
    return results.after_first(counted_part("passes", percent, 0), "driver_calls")


@dataclass(frozen=True)
class SweepRow:
    """Medians and totals over the traces that complete every pass; None if there are none."""

    percent: int
    name: str
    completed: int
    nanoseconds: float | None
    first_pass_calls: float | None
    later_calls: float | None
    settled: int
    """The traces whose later passes make no driver call."""
    host_waits: float | None
    """In the later passes, with work that completes late."""


def _row(results: Results, percent: int, name: str) -> SweepRow:
    later = later_calls(results, percent)
    completed = [trace for trace, calls in later[name].items() if calls is not None]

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
        first_pass_calls=total(results.counted(counted_part("passes", percent, 0), "driver_calls")),
        later_calls=total(later),
        settled=figures(later).count(0),
        host_waits=total(results.after_first(counted_part("passes", percent, LAG), "host_waits")),
    )


def sweep_rows(results: Results) -> Iterator[SweepRow]:
    for percent in TIMED_PERCENTS:
        for name in later_calls(results, percent):
            yield _row(results, percent, name)
