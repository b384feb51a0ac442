"""The figures that snugfit aims for, each judged within one run."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from statistics import median

from .contenders import (
    BFC_GROW,
    BFC_PREALLOCATE,
    EXPANDABLE,
    MALLOC,
    MOVING,
    PEER_MODES,
    SNUGFIT,
    TORCH,
    VMA,
    Contender,
)
from .long_jobs import capacity_over_expandable, long_capacity, second_half
from .markdown import plain
from .measure import (
    CHURN_LARGEST_BYTES,
    FAIRNESS_THREADS,
    LADDER_PERCENTS,
    LAGS,
    SCALING_COUNTS,
    SCALING_PLACES,
    TIGHT_PERCENT,
)
from .results import Grid, Results
from .scaling import growths, longest_waits_ms
from .sweep import ROOMIEST_PERCENT, later_calls, later_totals, limit_name, slowdown

Reduce = Callable[[list[float]], float]

RIVALS = {"VMA": (VMA,), "BFC": (BFC_GROW, BFC_PREALLOCATE), "PyTorch": (TORCH, EXPANDABLE)}
COMPARISONS = {"at most": operator.le, "at least": operator.ge, "under": operator.lt}
FIRST_PASS_OVER_EXPANDABLE = 1.0217
"""65,000 calls on the twelve traces of the docs, where expandable segments make 63,619."""
# These apply to long traces of these names, when a run has them.
LONG_CAPACITIES = {"comb-48": 1.02, "comb-100": 1.02, "sieve-12": 1.02, "frames-wide": 1.05}
LONG_SECOND_HALF_CALLS = {"long-varlen": 500, "long-moe": 500}


@dataclass(frozen=True)
class Target:
    measure: str
    ours: str
    peer: str
    figure: float
    """What is held against the bound: a ratio of the two, or snugfit's own number."""
    comparison: str
    bound: float
    style: str

    @property
    def verdict(self) -> str:
        if math.isnan(self.figure):
            return "not measured"
        return "met" if COMPARISONS[self.comparison](self.figure, self.bound) else "missed"

    def row(self) -> list[str]:
        target = f"{self.comparison} {self.bound:,g}{'x' if self.style.endswith('x') else ''}"
        figure = _show(self.figure, self.style)
        return [self.measure, self.ours, self.peer, figure, target, self.verdict]


def _show(value: float, style: str) -> str:
    if math.isnan(value):
        return "-"
    return "out of memory" if math.isinf(value) else style.format(value)


def _over(grid: Grid, who: Contender, cases: Iterable[str], reduce: Reduce = max) -> float:
    """NaN if it was not measured. Running out of memory counts as infinity."""
    values = [grid.get(who.name, {}).get(case, math.nan) for case in cases]
    numbers = [math.inf if value is None else value for value in values]
    return math.nan if not numbers or any(map(math.isnan, numbers)) else reduce(numbers)


def _best(
    grid: Grid, modes: Iterable[Contender], cases: list[str], reduce: Reduce, style: str
) -> tuple[float, str]:
    """The lowest figure among the modes, and the words for it."""
    figures = [(_over(grid, mode, cases, reduce), mode.name) for mode in modes]
    measured = [each for each in figures if not math.isnan(each[0])]
    if not measured:
        return math.nan, "-"
    value, name = min(measured)
    return value, f"{name} {_show(value, style)}"


def _speed(
    measure: str, grid: Grid, cases: list[str], rival: str, comparison: str, bound: float
) -> Target:
    ours = _over(grid, SNUGFIT, cases, median)
    theirs, peer = _best(grid, RIVALS[rival], cases, median, "{:.1f} ns")
    figure, what = (theirs / ours, "speed") if comparison == "at least" else (ours / theirs, "time")
    measure = f"{measure}: {what} over {rival}'s"
    return Target(measure, _show(ours, "{:.1f} ns"), peer, figure, comparison, bound, "{:.2f}x")


def _own(
    measure: str,
    grid: Grid,
    cases: list[str],
    reduce: Reduce,
    bound: float,
    style: str = "{:.4f}x",
    comparison: str = "at most",
    beside: Iterable[Contender] = PEER_MODES,
) -> Target:
    """A target for snugfit's own figure, shown beside the best of the others'."""
    ours = _over(grid, SNUGFIT, cases, reduce)
    peer = _best(grid, beside, cases, reduce, style)[1]
    return Target(measure, _show(ours, style), peer, ours, comparison, bound, style)


def _calls(measure: str, grid: Grid, traces: list[str], bound: float) -> Target:
    """Totals over the traces that PyTorch completes."""
    traces = [trace for trace in traces if not math.isinf(_over(grid, EXPANDABLE, [trace]))]
    ours = _over(grid, SNUGFIT, traces, sum)
    theirs, peer = _best(grid, [EXPANDABLE], traces, sum, "{:,.0f}")
    measure = f"{measure}, total of {len(traces)} traces"
    return Target(measure, _show(ours, "{:,.0f}"), peer, ours / theirs, "at most", bound, "{:.4f}x")


def _two_thread_gain(grid: Grid) -> Target:
    def gain(who: Contender) -> float:
        return _over(grid, who, ["alone"]) / _over(grid, who, ["own"])

    peers = [
        (gain(who), who.name) for modes in RIVALS.values() for who in modes if who.name in grid
    ]
    peer = "{1} {0:.2f}x".format(*max(peers)) if peers else "-"
    measure = "Two threads, own streams: throughput over one thread's"
    ours = _show(_over(grid, SNUGFIT, ["own"]), "{:.1f} ns")
    return Target(measure, ours, peer, gain(SNUGFIT), "at least", 1.6, "{:.2f}x")


def _time_targets(results: Results) -> Iterator[Target]:
    time, blocks, threads = map(results.nanoseconds, ("time", "blocks", "threads"))
    recorded = results.recorded_traces
    measure = f"Median of {len(recorded)} traces"
    yield _speed(measure, time, recorded, "VMA", "at most", 1)
    yield _speed(measure, time, recorded, "BFC", "at least", 4)
    yield _speed(measure, time, recorded, "PyTorch", "at least", 8)
    for trace in results.traces_with_several_streams:
        yield _speed(f"{plain(trace)}, several streams", time, [trace], "VMA", "at most", 1.5)
    bare = time | {SNUGFIT.name: results.bare_less_device()}
    yield _speed("Bare handles less the device's share", bare, recorded, "BFC", "under", 1)
    for count in CHURN_LARGEST_BYTES:
        yield _speed(f"{count:,} live blocks", blocks, [str(count)], "VMA", "at most", 1.5)
    yield _two_thread_gain(threads)
    yield _speed("Two threads, one stream", threads, ["shared"], "BFC", "at least", 3)


def _memory_targets(results: Results) -> Iterator[Target]:
    traces = results.traces
    capacity, held = results.capacity(), results.held()
    yield _own("Capacity, median", capacity, traces, median, 1.003)
    yield _own("Held at 1.5x live, median", held, traces, median, 1.05)
    yield _own("Held at 1.5x live, worst", held, traces, max, 1.21)

    first = results.counted("tight", "driver_calls")
    yield _calls(
        "Driver calls at 1.03x live, first pass", first, traces, FIRST_PASS_OVER_EXPANDABLE
    )
    for count in CHURN_LARGEST_BYTES:
        measure = f"Host bytes a block, {count:,} live"
        yield _own(measure, results.book_bytes(), [str(count)], max, 128, "{:,.0f}", "under")


def _completed(grid: Grid, traces: list[str]) -> Target:
    def count(who: Contender) -> float:
        return _over(grid, who, traces, lambda calls: sum(map(math.isfinite, calls)))

    style = f"{{:.0f}} of {len(traces)}"
    peers = [(count(who), who.name) for who in RIVALS["PyTorch"] if who.name in grid]
    peer = f"{max(peers)[1]} {style.format(max(peers)[0])}" if peers else "-"
    measure = "Traces that complete six passes at 1.03x live"
    ours = count(SNUGFIT)
    return Target(measure, _show(ours, style), peer, ours, "at least", len(traces), "{:.0f}")


def _limit_targets(results: Results) -> Iterator[Target]:
    traces = results.traces
    yield _completed(later_calls(results, TIGHT_PERCENT), traces)
    yield _own("Capacity over six passes, worst", results.capacity(), traces, max, 1.013)
    for percent, bound in ((TIGHT_PERCENT, 1.25), (120, 1.2), (140, 1.2)):
        measure = f"Time at {limit_name(percent)} over time at {limit_name(ROOMIEST_PERCENT)}"
        yield _own(
            f"{measure}, median", slowdown(results, percent), traces, median, bound, "{:.2f}x"
        )
    limits = [limit_name(percent) for percent in LADDER_PERCENTS]
    for what, counter in (("Driver calls", "driver_calls"), ("Host waits", "host_waits")):
        for lag in LAGS:
            totals = later_totals(results, LADDER_PERCENTS, counter, lag)
            measure = f"{what} after the first pass, {limits[0]} to {limits[-1]}, lag {lag}"
            yield _own(measure, totals, limits, sum, 0, "{:,.0f}", beside=[MOVING])


def _long_targets(results: Results) -> Iterator[Target]:
    capacity = long_capacity(results)
    given = capacity.get(SNUGFIT.name, {})
    for trace, bound in LONG_SECOND_HALF_CALLS.items():
        if trace in given:
            by_lag: Grid = {}
            for lag in LAGS:
                for name, column in second_half(results, "driver_calls", lag).items():
                    by_lag.setdefault(name, {})[str(lag)] = column[trace]
            measure = f"{trace}: driver calls in the second half at {limit_name(TIGHT_PERCENT)}"
            lags = list(map(str, LAGS))
            yield _own(measure, by_lag, lags, max, bound, "{:,.0f}", "under", beside=[MOVING])
    for trace, most in LONG_CAPACITIES.items():
        if trace in given:
            yield _own(f"{trace}: capacity", capacity, [trace], max, most)
    over = capacity_over_expandable(results)
    if ratios := {trace: over[trace] for trace in over if trace not in LONG_CAPACITIES}:
        worst = max(ratios, key=ratios.__getitem__)
        style = "{:.4f}x"
        ours = _show(_over(capacity, SNUGFIT, [worst]), style)
        peer = _best(capacity, [EXPANDABLE], [worst], max, style)[1]
        measure = f"Capacity over expandable's, worst of {len(ratios)} others: {plain(worst)}"
        yield Target(measure, ours, peer, ratios[worst], "at most", 1.005, style)


def _scaling_targets(results: Results) -> Iterator[Target]:
    for case in SCALING_COUNTS:
        ratios = {each.place: each.ratio for each in growths(results) if each.case == case}
        measure = f"Time for ten times the {case.replace('-', ' ')}"
        yield _own(measure, {SNUGFIT.name: ratios}, list(SCALING_PLACES), max, 15, "{:.1f}x")
    waits = longest_waits_ms(results)
    ours, theirs = (waits.get(who.name, math.nan) for who in (SNUGFIT, MALLOC))
    measure = f"Longest wait among {FAIRNESS_THREADS} threads, over a mutex's"
    shown, peer = _show(ours, "{:,.0f} ms"), f"{MALLOC.name} {_show(theirs, '{:,.0f} ms')}"
    yield Target(measure, shown, peer, ours / theirs, "at most", 1, "{:.2f}x")


def judge(results: Results) -> list[Target]:
    kinds = (_time_targets, _memory_targets, _limit_targets, _long_targets, _scaling_targets)
    return [target for kind in kinds for target in kind(results)]
