"""A run as Markdown tables, which also read well in a terminal.

Each function gives a list of paragraphs, which is empty if the run has no figures for it.
"""

import math
from collections.abc import Mapping, Sequence

from tabulate import tabulate

from . import metrics
from .checks import checks
from .contenders import BARE, BFC_GROW, DEVICE_SHARE, EXPANDABLE, MOVING, SNUGFIT, TORCH
from .losses import Loss, losses
from .markdown import plain
from .measure import KEPT_PERCENTS, LADDER_PERCENTS, LAG, TIMED_PERCENTS
from .metric import COUNT, GROWTH, RAN_OUT, RATIO, TIME, Metric, Style
from .results import Results
from .scaling import growths
from .summary import summary
from .sweep import limit_name, steady_nanoseconds, sweep_rows

Column = tuple[Mapping[str, float | None], Style]

PLACE_LABELS = {"room": "with room", "limit": "at the limit"}


def _table(header: Sequence[str], rows: list[list[str]], words: Sequence[int] = (0,)) -> list[str]:
    """The columns at `words` are aligned left, and the figures right."""
    if not rows:
        return []
    alignment = ["left" if index in words else "right" for index in range(len(header))]
    return [str(tabulate(rows, header, "pipe", disable_numparse=True, colalign=alignment))]


def _by_case(corner: str, columns: Mapping[str, Column]) -> list[str]:
    columns = {name: column for name, column in columns.items() if column[0]}
    cases = dict.fromkeys(case for values, _ in columns.values() for case in values)
    rows = [
        [plain(case), *(style.show(values[case]) for values, style in columns.values())]
        for case in cases
    ]
    return _table([corner, *columns], rows)


def _metric_by_case(corner: str, metric: Metric, names: Sequence[str]) -> list[str]:
    return _by_case(corner, {name: (metric.by_case(name), metric.style) for name in names})


def _is_measured(metric: Metric, names: Sequence[str]) -> bool:
    return any(not math.isnan(metric.of(name)) for name in names)


def _row_with_best(metric: Metric, names: Sequence[str]) -> list[str]:
    figures = [figure for name in names if math.isfinite(figure := metric.of(name))]
    best = metric.style.show(min(figures)) if len(figures) > 1 else None
    cells = [metric.shown(name) for name in names]
    return [metric.label, *(f"**{cell}**" if cell == best else cell for cell in cells)]


def _grouped(groups: Mapping[str, list[Metric]], names: Sequence[str]) -> list[str]:
    every = [metric for group in groups.values() for metric in group]
    names = [name for name in names if any(_is_measured(metric, [name]) for metric in every)]
    rows = []
    for title, group in groups.items():
        if measured := [metric for metric in group if _is_measured(metric, names)]:
            rows.append([f"*{title}*", *[""] * len(names)])
            rows += [_row_with_best(metric, names) for metric in measured]
    return _table(["", *names], rows)


def summary_table(results: Results) -> list[str]:
    return _grouped({group.title: group.rows for group in summary(results)}, metrics.COMPARED)


def headline_table(results: Results) -> list[str]:
    """BFC is there in TensorFlow's default mode alone."""
    names = [name for name in metrics.COMPARED if name != BFC_GROW.name]
    return _grouped({group.title: group.headlines for group in summary(results)}, names)


def _loss_row(loss: Loss) -> list[str]:
    metric, widest = loss.metric, loss.cases[0]
    ours, theirs = (metric.on([widest]).shown(name) for name in (SNUGFIT.name, loss.winner))
    cases = len(metric.by_case(SNUGFIT.name))
    where = [f"{len(loss.cases)} of {cases}", plain(widest)] if cases > 1 else ["", ""]
    return [metric.name, *where, ours, theirs, loss.winner]


def loss_table(results: Results) -> list[str]:
    header = ["", "Traces", "Widest gap", "snugfit", "Best", "Who is best"]
    return _table(header, [_loss_row(loss) for loss in losses(results)], words=(0, 2, 5))


def capacity_table(results: Results) -> list[str]:
    return _metric_by_case("Memory needed", metrics.capacity(results), metrics.COMPARED)


def sweep_table(results: Results) -> list[str]:
    def cell(value: float | None, style: Style) -> str:
        return "" if value is None else style.show(value)

    rows = [
        [
            limit_name(row.percent),
            row.name,
            str(row.completed),
            str(row.settled),
            cell(row.nanoseconds, TIME),
            cell(row.first_pass_calls, COUNT),
            cell(row.later_calls, COUNT),
            cell(row.host_waits, COUNT),
        ]
        for row in sweep_rows(results)
    ]
    counts = ["Calls, first pass", "Calls, later", "Host waits, later"]
    return _table(["Limit", "", "Complete", "Settled", "ns", *counts], rows, words=(0, 1))


def time_by_limit_table(results: Results) -> list[str]:
    columns = {
        limit_name(percent): (steady_nanoseconds(results, percent).get(SNUGFIT.name, {}), TIME)
        for percent in TIMED_PERCENTS
    }
    return _by_case("Nanoseconds", columns)


def later_passes_table(results: Results) -> list[str]:
    ends = f"{limit_name(LADDER_PERCENTS[0])} to {limit_name(LADDER_PERCENTS[-1])}"
    settings: dict[str, tuple[str, Sequence[float]]] = {
        f"{len(LADDER_PERCENTS)} limits from {ends}": ("passes", LADDER_PERCENTS),
        **{f"{limit_name(each)}, a block stays live": ("kept", [each]) for each in KEPT_PERCENTS},
    }
    rows = []
    for label, setting in settings.items():
        both = [metrics.later_passes(results, *setting, each) for each in metrics.LATER_COUNTERS]
        if _is_measured(both[0], metrics.VIEWS):
            rows.append([label, *(each.shown(name) for each in both for name in metrics.VIEWS)])
    return _table(["Later passes", "Calls", "Calls, moving", "Host waits", "Waits, moving"], rows)


def roomy_time_table(results: Results) -> list[str]:
    names = [SNUGFIT.name, BARE.name, DEVICE_SHARE.name, *metrics.COMPARED[1:]]
    return _metric_by_case("Nanoseconds", metrics.roomy_time(results), names)


def event_table(results: Results) -> list[str]:
    parts = {
        metrics.ROOMY: "roomy",
        f"{metrics.ROOMY}, lag {LAG}": "lag_roomy",
        metrics.TIGHT: "tight",
        f"{metrics.TIGHT}, lag {LAG}": "lag_tight",
    }
    names = [each.name for each in (SNUGFIT, BARE, TORCH, EXPANDABLE)]
    rows = []
    for label, part in parts.items():
        events, operations = (
            Metric(label, results.counted(part, counter), COUNT)
            for counter in ("event_calls", "operations")
        )
        if _is_measured(events, names):
            totals = [(events.of(name), operations.of(name)) for name in names]
            shares = [calls if calls == RAN_OUT else 1000 * calls / of for calls, of in totals]
            rows.append([label, *map(Style("{:,.1f}").show, shares)])
    return _table(["Event calls in 1,000 operations", *names], rows)


def long_table(results: Results) -> list[str]:
    capacity = metrics.long_capacity(results)
    calls, waits = (metrics.second_half(results, each) for each in metrics.LATER_COUNTERS)
    columns = {
        "Memory needed": (capacity.by_case(SNUGFIT.name), RATIO),
        f"By {EXPANDABLE.name}": (capacity.by_case(EXPANDABLE.name), RATIO),
        "Calls": (calls.by_case(SNUGFIT.name), COUNT),
        "Calls, moving": (calls.by_case(MOVING.name), COUNT),
        "Host waits": (waits.by_case(SNUGFIT.name), COUNT),
        "Waits, moving": (waits.by_case(MOVING.name), COUNT),
    }
    return _by_case("", columns)


def scaling_table(results: Results) -> list[str]:
    rows = [
        [
            f"{each.case}, {PLACE_LABELS[each.place]}",
            f"{each.count:,}",
            TIME.show(each.few_ms),
            TIME.show(each.many_ms),
            GROWTH.show(each.ratio),
        ]
        for each in growths(results)
    ]
    return _table(["", "N", "ms at N", "ms at 10N", "Ratio"], rows)


def wait_table(results: Results) -> list[str]:
    wait = metrics.longest_wait(results)
    rows = [[wait.name, *map(wait.shown, wait.grid)]] if wait.grid else []
    return _table(["", *wait.grid], rows)


def check_table(results: Results) -> list[str]:
    rows = []
    for check in checks(results):
        metric, rival = check.metric, check.rival
        style = RATIO if check.relative else metric.style
        rows.append(
            [
                metric.label,
                metric.shown(SNUGFIT.name),
                f"{rival} {metric.shown(rival)}" if rival else "",
                style.show(check.figure) if rival else "",
                style.show(check.bound),
                "ok" if check.holds else "EXCEEDED",
            ]
        )
    return _table(["", "snugfit", "Beside", "Ratio", "At most", ""], rows, words=(0, 2, 5))
