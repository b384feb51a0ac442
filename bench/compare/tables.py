"""A run as Markdown tables, which also read well in a terminal."""

import re
from collections.abc import Callable, Iterator, Mapping
from statistics import median

from tabulate import tabulate

from .contenders import SNUGFIT
from .measure import FAIRNESS_THREADS, LAG, SWEEP_PERCENTS, thread_trace
from .results import Grid, Results
from .scaling import growths, longest_waits_ms
from .sweep import last_pass_calls, limit_name, steady_nanoseconds, sweep_rows
from .targets import judge

Summary = tuple[str, Callable[[list[float]], float]]

MEDIAN: Summary = ("Median", median)
TOTAL: Summary = ("Total", sum)
PLACE_LABELS = {"room": "with room", "limit": "at the limit"}
THREAD_LABELS = {"alone": "One thread", "own": "Two, own streams", "shared": "Two, one stream"}


def plain(text: str) -> str:
    """Keeps a file's name from acting as markup or as terminal commands."""
    printable = "".join(each if each.isprintable() else "?" for each in text)
    return re.sub(r"([\\`*_|<>\[\]&$~])", r"\\\1", printable)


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


def _snugfit_by_limit(results: Results, figures: Callable[[Results, int], Grid]) -> Grid:
    grids = {limit_name(percent): figures(results, percent) for percent in SWEEP_PERCENTS}
    return {limit: grid[SNUGFIT.name] for limit, grid in grids.items() if SNUGFIT.name in grid}


def sweep_tables(results: Results) -> Iterator[str]:
    count = "{:,.0f}"
    rows = [
        [
            f"{limit_name(row.percent)} live: {row.name}",
            f"{row.completed} of {len(results.traces)}",
            _cell(row.nanoseconds, "{:.1f}"),
            _cell(row.slowdown, "{:.2f}x"),
            _cell(row.first_pass_calls, count),
            _cell(row.last_pass_calls, count),
            str(row.settled),
            _cell(row.host_waits, count),
        ]
        for row in sweep_rows(results)
    ]
    if rows:
        header = ["", "Completed", "ns", "Over 2x", "Calls, pass 1", "Calls, pass 6", "Settled"]
        yield "### Six passes at each limit\n\n" + _table([*header, "Host waits"], rows, "right")
    times = _snugfit_by_limit(results, steady_nanoseconds)
    yield from _grid_table("snugfit's nanoseconds an operation, by limit", times, "{:.1f}", MEDIAN)
    calls = _snugfit_by_limit(results, last_pass_calls)
    yield from _grid_table(
        "snugfit's driver calls in the sixth pass, by limit", calls, count, TOTAL
    )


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
