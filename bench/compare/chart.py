"""A run as one picture: a panel a measure, a row a contender."""

from pathlib import Path
from statistics import median

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .contenders import BARE, CONTENDERS, EXPANDABLE, SNUGFIT
from .results import Grid, Results

OURS, THEIRS, INK = "#2a78d6", "#b4b8bf", "#33363b"

Samples = dict[str, list[float]]
"""By contender's name; empty if it ran out of memory."""


def _samples(grid: Grid, cases: list[str], shift: float = 0, scale: float = 1) -> Samples:
    samples = {}
    for name, column in grid.items() if cases else ():
        values = [(value - shift) * scale for case in cases if (value := column[case]) is not None]
        samples[name] = values if len(values) == len(cases) else []
    return samples


def _totals(grid: Grid, traces: list[str]) -> Samples:
    """Over the traces that PyTorch's expandable segments complete, as in the targets."""
    traces = [trace for trace in traces if grid.get(EXPANDABLE.name, {}).get(trace, 0) is not None]
    return {name: each and [sum(each)] for name, each in _samples(grid, traces).items()}


def _panels(results: Results) -> list[tuple[str, str, Samples]]:
    traces = results.traces
    time, blocks, threads = map(results.nanoseconds, ("time", "blocks", "threads"))
    roomy, tight = (results.counted(part, "driver_calls") for part in ("roomy", "tight"))
    ns, percent, count = "{:,.0f}", "{:.1f}%", "{:,.0f}"
    panels = [
        ("Recorded traces, ns an operation", ns, _samples(time, results.recorded_traces)),
        ("1,000,000 live blocks, ns", ns, _samples(blocks, ["1000000"])),
        ("Two threads, own streams, ns", ns, _samples(threads, ["own"])),
        ("Two threads, one stream, ns", ns, _samples(threads, ["shared"])),
        ("Capacity above live bytes", percent, _samples(results.capacity(), traces, 1, 100)),
        ("Held above live bytes, at 1.5x", percent, _samples(results.held(), traces, 1, 100)),
        ("Driver calls at 1.5x live", count, _totals(roomy, traces)),
        ("Driver calls at 1.03x live", count, _totals(tight, traces)),
    ]
    return [panel for panel in panels if panel[2]]


def _label(values: list[float], style: str) -> str:
    if not values:
        return "out of memory on some traces"
    worst = f", worst {style.format(max(values))}" if len(values) > 1 else ""
    return style.format(median(values)) + worst


def _draw(axes: Axes, names: list[str], title: str, style: str, samples: Samples) -> None:
    widest = max((max(values) for values in samples.values() if values), default=0) or 1
    for row, name in enumerate(names):
        values = samples[name]
        if values:
            colour = OURS if name in (SNUGFIT.name, BARE.name) else THEIRS
            axes.barh(row, median(values), height=0.62, color=colour)
            if len(values) > 1:
                axes.plot(values, [row] * len(values), ".", color=INK, markersize=3)
        label = _label(values, style)
        axes.text(max(values or [0]) + 0.03 * widest, row, label, va="center", color=INK, size=9)
    axes.set_title(title, loc="left", size=10, weight="bold", color=INK)
    axes.set(xlim=(0, 1.55 * widest), ylim=(len(names) - 0.4, -0.6), xticks=[])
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
    for index, (title, style, samples) in enumerate(panels):
        names = [each.name for each in CONTENDERS if each.name in samples]
        _draw(figure.add_subplot(rows, 2, index + 1), names, title, style, samples)
    figure.suptitle(
        "Shorter is better. Where there are dots, each is a trace and the bar is their median. "
        "No GPU: driver calls are counted, not timed.",
        size=9,
        color=INK,
    )
    figure.savefig(path, dpi=110)
    return True
