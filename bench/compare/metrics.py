"""What a run is compared by, with one definition of each."""

from collections.abc import Iterable
from dataclasses import replace

from .contenders import BFC_GROW, BFC_PREALLOCATE, EXPANDABLE, MOVING, SNUGFIT, TORCH, VMA
from .measure import (
    CHURN_LARGEST_BYTES,
    FAIRNESS_THREADS,
    LAG,
    LAGS,
    ROOMY_PERCENT,
    TIGHT_PERCENT,
    counted_part,
)
from .metric import COUNT, NOT_MEASURED, RATIO, TIME, Metric, Style
from .results import Grid, Results
from .sweep import ROOMIEST_PERCENT, limit_name, steady_nanoseconds

COMPARED = [each.name for each in (SNUGFIT, TORCH, EXPANDABLE, BFC_PREALLOCATE, BFC_GROW, VMA)]
VIEWS = [SNUGFIT.name, MOVING.name]
TIGHT, ROOMY = limit_name(TIGHT_PERCENT), limit_name(ROOMY_PERCENT)
LATER_COUNTERS = {"driver_calls": "Driver calls", "host_waits": "Host waits"}
THREAD_NAMES = {
    "alone": "one thread",
    "own": "two threads on a stream each",
    "shared": "two threads on one stream",
}


def capacity(results: Results) -> Metric:
    return Metric("Memory needed over live bytes", results.capacity(), RATIO, "median")


def tight_first_calls(results: Results) -> Metric:
    grid = results.counted("tight", "driver_calls")
    return Metric(f"Driver calls at {TIGHT}, first pass", grid, COUNT)


def tight_later_calls(results: Results) -> Metric:
    grid = results.after_first("tight", "driver_calls")
    return Metric(f"Driver calls at {TIGHT}, later passes", grid, COUNT)


def tight_host_waits(results: Results) -> Metric:
    grid = results.after_first(counted_part("passes", TIGHT_PERCENT, LAG), "host_waits")
    return Metric(f"Host waits at {TIGHT}, later passes", grid, COUNT)


def tight_time(results: Results) -> Metric:
    grid = steady_nanoseconds(results, TIGHT_PERCENT)
    return Metric(f"Nanoseconds an operation at {TIGHT}", grid, TIME, "median")


def tight_time_beside_room(results: Results) -> Metric:
    tight = tight_time(results).among([SNUGFIT.name])
    roomy = steady_nanoseconds(results, ROOMIEST_PERCENT).get(SNUGFIT.name, {})
    return replace(tight, grid=tight.grid | {f"snugfit at {limit_name(ROOMIEST_PERCENT)}": roomy})


def tight_failures(results: Results) -> Metric:
    grid: Grid = {
        name: {trace: int(calls is None) for trace, calls in column.items()}
        for name, column in tight_later_calls(results).grid.items()
    }
    return Metric(f"Traces that run out at {TIGHT}, of {len(results.traces)}", grid, COUNT)


def shared_traces(results: Results) -> list[str]:
    """Those that the closest peer completes near the limit, so that totals cover the same work."""
    failed = tight_failures(results).by_case(EXPANDABLE.name)
    return [trace for trace in results.traces if not failed.get(trace)]


def later_passes(results: Results, job: str, percents: Iterable[float], counter: str) -> Metric:
    """Has a case for each trace and limit, with the count at its worse lag."""
    by_limit = {
        limit_name(percent): _at_worse_lag(results, job, percent, counter) for percent in percents
    }
    grid: Grid = {
        name: {
            f"{trace} at {limit}": counts.get(name, {}).get(trace, NOT_MEASURED)
            for limit, counts in by_limit.items()
            for trace in results.traces
        }
        for name in VIEWS
    }
    return Metric(LATER_COUNTERS[counter], grid, COUNT)


def _at_worse_lag(results: Results, job: str, percent: float, counter: str) -> Grid:
    """The total after the first line of each trace. Empty unless every lag was counted."""
    grids = [results.after_first(counted_part(job, percent, lag), counter) for lag in LAGS]

    def worse(name: str, trace: str) -> float | None:
        counts = [count for grid in grids if (count := grid[name][trace]) is not None]
        return max(counts) if len(counts) == len(grids) else None

    names = [name for name in VIEWS if all(name in grid for grid in grids)]
    return {name: {trace: worse(name, trace) for trace in grids[0][name]} for name in names}


def kept_calls_beside_emptied(results: Results) -> Metric:
    kept, emptied = (
        _at_worse_lag(results, job, TIGHT_PERCENT, "driver_calls").get(SNUGFIT.name, {})
        for job in ("kept", "passes")
    )
    name = f"Driver calls at {TIGHT}, later passes, while a block stays live"
    return Metric(name, {SNUGFIT.name: kept, "snugfit with no such block": emptied}, COUNT)


def roomy_time(results: Results) -> Metric:
    return Metric("Nanoseconds an operation with room", results.nanoseconds("time"), TIME, "median")


def bare_time(results: Results, column: dict[str, float | None]) -> Metric:
    """Beside the peers that have a driver."""
    peers = roomy_time(results).among([name for name in COMPARED if name != VMA.name])
    name = "Nanoseconds an operation on bare handles"
    return replace(peers, name=name, grid=peers.grid | {SNUGFIT.name: column})


def held(results: Results) -> Metric:
    return Metric(f"Memory held over live bytes at {ROOMY}", results.held(), RATIO, "median")


def roomy_first_calls(results: Results) -> Metric:
    grid = results.counted("roomy", "driver_calls")
    return Metric(f"Driver calls at {ROOMY}, first pass", grid, COUNT)


def block_times(results: Results) -> list[Metric]:
    return _by_block_count("Nanoseconds", results.nanoseconds("blocks"), TIME)


def block_bytes(results: Results) -> list[Metric]:
    return _by_block_count("Host bytes a block", results.book_bytes(), COUNT)


def _by_block_count(name: str, grid: Grid, style: Style) -> list[Metric]:
    return [
        Metric(f"{name} with {count:,} live blocks", grid, style).on([str(count)])
        for count in CHURN_LARGEST_BYTES
    ]


def thread_time(results: Results, case: str) -> Metric:
    name = f"Nanoseconds with {THREAD_NAMES[case]}"
    return Metric(name, results.nanoseconds("threads"), TIME).on([case])


def longest_wait(results: Results) -> Metric:
    grid: Grid = {
        name: {case: None if wait is None else wait / 1e6 for case, wait in column.items()}
        for name, column in results.nanoseconds("fairness").items()
    }
    return Metric(f"Longest wait among {FAIRNESS_THREADS} threads, ms", grid, TIME)


def long_capacity(results: Results) -> Metric:
    return Metric("Long jobs: memory needed", results.capacity("long_capacity"), RATIO, "worst")


def second_half(results: Results, counter: str) -> Metric:
    name = f"Long jobs: {LATER_COUNTERS[counter].lower()} at {TIGHT}, second half"
    return Metric(name, _at_worse_lag(results, "halves", TIGHT_PERCENT, counter), COUNT)
