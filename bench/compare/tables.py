"""A run as Markdown tables, which also read well in a terminal."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from statistics import median

from tabulate import tabulate

from .contenders import EXPANDABLE, MOVING, SNUGFIT, Contender
from .long_jobs import capacity_over_expandable, long_capacity, second_half
from .markdown import plain
from .measure import (
    FAIRNESS_THREADS,
    KEPT_PERCENTS,
    LADDER_PERCENTS,
    LAG,
    LAGS,
    TIGHT_PERCENT,
    TIMED_PERCENTS,
    VIEWS_ON_AND_OFF,
    counted_part,
    thread_trace,
)
from .results import Grid, Results
from .scaling import growths, longest_waits_ms
from .sweep import later_calls, later_rows, limit_name, steady_nanoseconds, sweep_rows
from .targets import judge

Summary = tuple[str, Callable[[list[float]], float]]

MEDIAN: Summary = ("Median", median)
TOTAL: Summary = ("Total", sum)
PLACE_LABELS = {"room": "with room", "limit": "at the limit"}
THREAD_LABELS = {"alone": "One thread", "own": "Two, own streams", "shared": "Two, one stream"}


def _table(header: list[str], rows: list[list[str]], align: str) -> str:
    alignment = ["left"] + [align] * (len(header) - 1)
    return str(tabulate(rows, header, "pipe", disable_numparse=True, colalign=alignment))


def target_table(results: Results) -> str:
    rows = [target.row() for target in judge(results) if target.verdict != "not measured"]
    header = ["Measure", "snugfit", "Peer", "Figure", "Target", "Verdict"]
    return _table(header, rows, "left") if rows else "This run measured no target."


def _grid_table(
    title: str,
    grid: Grid,
    style: str,
    summary: Summary | None = None,
    labels: Mapping[str, str] | None = None,
) -> Iterator[str]:
    if not grid:
        return
    rows = []
    for case in next(iter(grid.values())):
        values = [column[case] for column in grid.values()]
        cells = ["OOM" if value is None else style.format(value) for value in values]
        rows.append([labels[case] if labels else plain(case), *cells])
    if summary:
        row = [f"**{summary[0]}**"]
        for column in grid.values():
            whole = [value for value in column.values() if value is not None]
            row.append(style.format(summary[1](whole)) if len(whole) == len(column) else "-")
        rows.append(row)
    yield f"### {title}\n\n" + _table(["", *grid], rows, "right")


def _stream_table(results: Results) -> Iterator[str]:
    cases = {
        "1.5x live, lag 0": "roomy",
        "1.03x live, lag 0": "tight",
        f"1.5x live, lag {LAG}": "lag_roomy",
        f"1.03x live, lag {LAG}": "lag_tight",
    }
    counters = ("operations", "driver_calls", "event_calls", "host_waits")
    rows = []
    for label, part in cases.items():
        grids = [results.counted(part, counter) for counter in counters]
        for name in grids[0]:
            if name.startswith("BFC"):  # It ignores streams.
                continue
            columns = [[n for n in grid[name].values() if n is not None] for grid in grids]
            completed = f"{len(columns[0])} of {len(results.traces)}"
            rows.append([f"{label}: {name}", completed, *(f"{sum(each):,}" for each in columns)])
    if rows:
        header = ["", "Traces completed", "Operations", "Driver calls", "Event calls", "Host waits"]
        yield "### Event calls and host waits, first pass\n\n" + _table(header, rows, "right")


def _cell(value: float | None, style: str) -> str:
    return "-" if value is None else style.format(value)


def _by_limit(results: Results, who: Contender, figures: Callable[[Results, int], Grid]) -> Grid:
    grids = {limit_name(percent): figures(results, percent) for percent in TIMED_PERCENTS}
    return {limit: grid[who.name] for limit, grid in grids.items() if who.name in grid}


def _later_table(
    title: str, results: Results, job: str, percents: Iterable[float]
) -> Iterator[str]:
    rows = [
        [
            f"{limit_name(row.percent)} live: {row.name}",
            f"{row.completed} of {len(results.traces)}",
            *(f"{total:,}" if row.completed else "-" for total in row.calls + row.host_waits),
        ]
        for row in later_rows(results, job, percents)
    ]
    if rows:
        counts = [f"{what}, lag {lag}" for what in ("Calls", "Host waits") for lag in LAGS]
        yield f"### {title}\n\n" + _table(["", "Completed", *counts], rows, "right")


def _kept_tables(results: Results) -> Iterator[str]:
    title = "Later passes while one small block stays live"
    yield from _later_table(title, results, "kept", KEPT_PERCENTS)
    by_trace = {
        f"{limit_name(percent)}, lag {lag}": grid[SNUGFIT.name]
        for percent in KEPT_PERCENTS
        for lag in LAGS
        if (grid := results.after_first(counted_part("kept", percent, lag), "driver_calls"))
    }
    yield from _grid_table("snugfit's driver calls in those passes", by_trace, "{:,.0f}", TOTAL)


def sweep_tables(results: Results) -> Iterator[str]:
    count = "{:,.0f}"
    rows = [
        [
            f"{limit_name(row.percent)} live: {row.name}",
            f"{row.completed} of {len(results.traces)}",
            _cell(row.nanoseconds, "{:.1f}"),
            _cell(row.slowdown, "{:.2f}x"),
            _cell(row.first_pass_calls, count),
            _cell(row.later_calls, count),
            str(row.settled),
            _cell(row.host_waits, count),
        ]
        for row in sweep_rows(results)
    ]
    if rows:
        header = ["", "Completed", "ns", "Over 2x", "Calls, pass 1", "Calls, later", "Settled"]
        yield "### Six passes at each limit\n\n" + _table([*header, "Host waits"], rows, "right")
    times = _by_limit(results, SNUGFIT, steady_nanoseconds)
    yield from _grid_table("snugfit's nanoseconds an operation, by limit", times, "{:.1f}", MEDIAN)
    for title, who in (
        ("snugfit's driver calls after the first pass, by limit", SNUGFIT),
        ("The same with views off", MOVING),
    ):
        yield from _grid_table(title, _by_limit(results, who, later_calls), count, TOTAL)
    yield from _later_table("Later passes at finer limits", results, "passes", LADDER_PERCENTS)
    yield from _kept_tables(results)


def long_tables(results: Results) -> Iterator[str]:
    capacity = long_capacity(results)
    if ratios := capacity_over_expandable(results):
        capacity[f"Over {EXPANDABLE.name}"] = dict(ratios)
    yield from _grid_table("Capacity over one pass", capacity, "{:.3f}")
    for what, counter in (("Driver calls", "driver_calls"), ("Host waits", "host_waits")):
        columns = {
            f"{who.name}, lag {lag}": grid[who.name]
            for who in VIEWS_ON_AND_OFF
            for lag in LAGS
            if (grid := second_half(results, counter, lag))
        }
        title = f"{what} in the second half, at {limit_name(TIGHT_PERCENT)} live"
        yield from _grid_table(title, columns, "{:,.0f}")


def scaling_tables(results: Results) -> Iterator[str]:
    rows = [
        [
            f"{each.case}, {PLACE_LABELS[each.place]}",
            f"{each.count:,}",
            f"{each.few_ms:,.1f}",
            f"{each.many_ms:,.1f}",
            "OOM" if each.ratio is None else f"{each.ratio:.1f}x",
        ]
        for each in growths(results)
    ]
    if rows:
        header = ["", "N", "ms at N", "ms at 10N", "Ratio"]
        yield "### Time for ten times as many\n\n" + _table(header, rows, "right")
    waits: Grid = {
        name: {f"{FAIRNESS_THREADS} threads": wait}
        for name, wait in longest_waits_ms(results).items()
    }
    yield from _grid_table("Longest wait, ms", waits, "{:,.0f}")


def detail_tables(results: Results) -> Iterator[str]:
    blocks = {case: f"{int(case):,} blocks" for case in results.data["figures"].get("blocks", {})}
    time, count, ratio = "{:.1f}", "{:,.0f}", "{:.3f}"
    yield from _grid_table("Nanoseconds an operation", results.nanoseconds("time"), time, MEDIAN)
    yield from _grid_table(
        "Nanoseconds with many live blocks", results.nanoseconds("blocks"), time, labels=blocks
    )
    yield from _grid_table(
        f"Nanoseconds with threads, on {plain(thread_trace(results.traces))}",
        results.nanoseconds("threads"),
        time,
        labels=THREAD_LABELS,
    )
    yield from _grid_table("Host bytes a block", results.book_bytes(), count, labels=blocks)
    yield from _grid_table("Capacity", results.capacity(), ratio, MEDIAN)
    yield from _grid_table("Held at 1.5x live", results.held(), ratio, MEDIAN)
    for title, part, index in (
        ("Driver calls at 1.5x live, first pass", "roomy", 0),
        ("Driver calls at 1.5x live, second pass", "roomy", 1),
        ("Driver calls at 1.03x live, first pass", "tight", 0),
        ("Driver calls at 1.03x live, second pass", "tight", 1),
    ):
        yield from _grid_table(title, results.counted(part, "driver_calls", index), count, TOTAL)
    yield from _stream_table(results)
