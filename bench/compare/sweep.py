"""Reduces the sweep of limits: by trace, and to one row a limit and contender."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import median

from .measure import LAG, LAGS, TIMED_PERCENTS, VIEWS_ON_AND_OFF, counted_part
from .results import Grid, Results

ROOMIEST_PERCENT = max(TIMED_PERCENTS)


def limit_name(percent: float) -> str:
    return f"{percent / 100:g}x"


def steady_nanoseconds(results: Results, percent: int) -> Grid:
    return results.nanoseconds(f"steady_{percent}")


def later_calls(results: Results, percent: float) -> Grid:
    """In all passes after the first, with work that finishes at once."""
    return results.after_first(counted_part("passes", percent, 0), "driver_calls")


def later_totals(results: Results, percents: Iterable[float], counter: str, lag: int) -> Grid:
    """A total over the traces and their later passes, with the limits' names for cases."""
    totals: Grid = {}
    for percent in percents:
        grid = results.after_first(counted_part("passes", percent, lag), counter)
        for name, column in grid.items():
            counts = [count for count in column.values() if count is not None]
            total = sum(counts) if len(counts) == len(column) else None
            totals.setdefault(name, {})[limit_name(percent)] = total
    return totals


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
        slowdown=middle(slowdown(results, percent)),
        first_pass_calls=total(results.counted(counted_part("passes", percent, 0), "driver_calls")),
        later_calls=total(later),
        settled=figures(later).count(0),
        host_waits=total(results.after_first(counted_part("passes", percent, LAG), "host_waits")),
    )


def sweep_rows(results: Results) -> Iterator[SweepRow]:
    for percent in TIMED_PERCENTS:
        for name in later_calls(results, percent):
            yield _row(results, percent, name)


@dataclass(frozen=True)
class LaterRow:
    """Totals of the later passes, one a lag, over the traces that complete at every lag."""

    percent: float
    name: str
    completed: int
    calls: list[float]
    host_waits: list[float]


def _later_row(results: Results, job: str, percent: float, name: str) -> LaterRow:
    calls, waits = (
        [results.after_first(counted_part(job, percent, lag), counter)[name] for lag in LAGS]
        for counter in ("driver_calls", "host_waits")
    )
    completed = [trace for trace in calls[0] if all(each[trace] is not None for each in calls)]

    def totals(columns: list[dict[str, float | None]]) -> list[float]:
        return [sum(column[trace] or 0 for trace in completed) for column in columns]

    return LaterRow(percent, name, len(completed), totals(calls), totals(waits))


def later_rows(results: Results, job: str, percents: Iterable[float]) -> Iterator[LaterRow]:
    for percent in percents:
        measured = results.after_first(counted_part(job, percent, 0), "driver_calls")
        for each in VIEWS_ON_AND_OFF:
            if each.name in measured:
                yield _later_row(results, job, percent, each.name)
