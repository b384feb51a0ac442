"""A run as one picture: a panel a metric, a row a contender."""

import math
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from . import metrics
from .contenders import SNUGFIT
from .metric import RAN_OUT, Metric
from .results import Results

OURS, THEIRS, INK = "#2a78d6", "#b4b8bf", "#33363b"

Panel = tuple[Metric, float]
"""With the value at which its bars start."""


def _panels(results: Results) -> list[Panel]:
    shared = metrics.shared_traces(results)
    panels = [
        (metrics.capacity(results), 1),
        (metrics.tight_later_calls(results).on(shared), 0),
        (metrics.tight_time(results).on(shared), 0),
        (metrics.roomy_time(results), 0),
        (metrics.held(results), 1),
        (metrics.roomy_first_calls(results), 0),
    ]
    return [(metric, start) for metric, start in panels if _names(metric)]


def _names(metric: Metric) -> list[str]:
    return [name for name in metrics.COMPARED if not math.isnan(metric.of(name))]


def _draw(axes: Axes, metric: Metric, start: float) -> None:
    names = _names(metric)
    ends = []
    for row, name in enumerate(names):
        figure = metric.of(name)
        if figure == RAN_OUT:
            ends.append((start, "out of memory on some traces"))
            continue
        colour = OURS if name == SNUGFIT.name else THEIRS
        axes.barh(row, figure - start, left=start, height=0.62, color=colour)
        dots = list(metric.by_case(name).values()) if metric.reduction == "median" else []
        axes.plot(dots, [row] * len(dots), ".", color=INK, markersize=3)
        ends.append((max([figure, *dots]), metric.shown(name)))
    width = max(end for end, _ in ends) - start or 1
    for row, (end, label) in enumerate(ends):
        axes.text(end + 0.03 * width, row, label, va="center", color=INK, size=9)
    axes.set_title(metric.label, loc="left", size=10, weight="bold", color=INK)
    axes.set(xlim=(start, start + 1.25 * width), ylim=(len(names) - 0.4, -0.6), xticks=[])
    axes.set_yticks(range(len(names)), names, size=9)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw_chart(results: Results, path: Path) -> bool:
    """Returns whether the run had anything to draw."""
    panels = _panels(results)
    if not panels:
        return False
    rows = (len(panels) + 1) // 2
    figure = Figure(figsize=(11, 0.5 + 2 * rows), layout="constrained")
    for index, panel in enumerate(panels):
        _draw(figure.add_subplot(rows, 2, index + 1), *panel)
    figure.suptitle(
        "Shorter is better. Where there are dots, each is a trace and the bar is their median. "
        "No GPU: driver calls are counted, not timed.",
        size=9,
        color=INK,
    )
    figure.savefig(path, dpi=110)
    return True
