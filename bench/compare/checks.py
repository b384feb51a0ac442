"""The bounds by which `make bench` shows a regression. They are printed, and never published."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from . import metrics
from .contenders import EXPANDABLE, SNUGFIT
from .measure import LADDER_PERCENTS
from .metric import GROWTH, NOT_MEASURED, RAN_OUT, RATIO, TIME, Metric
from .results import Grid, Results
from .scaling import growths
from .sweep import limit_name

NO_SLOWER = 1 + TIME.noise
MOST_GROWTH = 30
"""For ten times the work, where linear is 10 and quadratic is 100."""


@dataclass(frozen=True)
class Check:
    """Bounds snugfit's figure, or if `relative`, its ratio to the best of the metric's others."""

    metric: Metric
    bound: float
    relative: bool = False

    @property
    def rival(self) -> str | None:
        measured = [name for name in self.metric.others if not math.isnan(self.metric.of(name))]
        return min(measured, key=self.metric.of, default=None) if self.relative else None

    @property
    def figure(self) -> float:
        ours = self.metric.of(SNUGFIT.name)
        if not self.relative or ours == RAN_OUT:
            return ours
        return ours / self.metric.of(self.rival) if self.rival else NOT_MEASURED

    @property
    def holds(self) -> bool:
        return self.figure <= self.bound


def _beside_peers(metric: Metric, bound: float) -> Check:
    return Check(metric.among(metrics.COMPARED), bound, relative=True)


def _by_case_over_other(metric: Metric, name: str, reduction: str) -> Metric:
    """Each case's own ratio, so that the large ones do not drown the rest."""
    ratios: dict[str, float | None] = {
        case: ours if ours == RAN_OUT else ours / metric.by_case(other).get(case, NOT_MEASURED)
        for other in metric.others
        for case, ours in metric.by_case(SNUGFIT.name).items()
    }
    return Metric(name, {SNUGFIT.name: ratios}, RATIO, reduction)


def _near_the_limit(results: Results) -> Iterator[Check]:
    capacity = metrics.capacity(results)
    yield _beside_peers(capacity, 1)
    yield Check(capacity.worst(), 1.015)  # As docs/guarantees.md promises of the project's traces.
    yield Check(metrics.tight_failures(results), 0)
    first = metrics.tight_first_calls(results).on(metrics.shared_traces(results))
    yield Check(first.among([SNUGFIT.name, EXPANDABLE.name]), 1.25, relative=True)
    limits = f"from {limit_name(LADDER_PERCENTS[0])} to {limit_name(LADDER_PERCENTS[-1])}"
    for counter in metrics.LATER_COUNTERS:
        later = metrics.later_passes(results, "passes", LADDER_PERCENTS, counter)
        yield Check(replace(later, name=f"{later.name} {limits}, later passes"), 0)
    times = metrics.tight_time_beside_room(results)
    name = f"Time at {metrics.TIGHT} over time with room"
    yield Check(_by_case_over_other(times, name, "median"), 1.25)
    name = f"Long jobs: memory needed over {EXPANDABLE.name}'s"
    yield Check(_by_case_over_other(metrics.long_capacity(results), name, "worst"), 1.02)


def _with_room(results: Results) -> Iterator[Check]:
    yield _beside_peers(metrics.roomy_time(results), NO_SLOWER)
    bare = metrics.bare_time(results, results.bare_less_device())
    yield _beside_peers(replace(bare, name=f"{bare.name}, less the device's"), NO_SLOWER)
    yield _beside_peers(metrics.held(results), 1.05)
    yield from (_beside_peers(each, 1.5) for each in metrics.block_times(results))
    yield from (_beside_peers(each, 2) for each in metrics.block_bytes(results))
    own, alone = (metrics.thread_time(results, case) for case in ("own", "alone"))
    grid: Grid = {
        SNUGFIT.name: own.grid.get(SNUGFIT.name, {}),
        "one thread": alone.grid.get(SNUGFIT.name, {}),
    }
    yield Check(replace(own, grid=grid), 1, relative=True)
    yield _beside_peers(metrics.thread_time(results, "shared"), 0.5)
    yield Check(metrics.longest_wait(results), 1, relative=True)


def _scaling(results: Results) -> Iterator[Check]:
    by_case: Grid = {}
    for each in growths(results):
        by_case.setdefault(each.case, {})[each.place] = each.ratio
    for case, by_place in by_case.items():
        name = f"Time for ten times the {case.replace('-', ' ')}"
        yield Check(Metric(name, {SNUGFIT.name: by_place}, GROWTH, "worst"), MOST_GROWTH)


def checks(results: Results) -> list[Check]:
    """Those that the run has figures for."""
    every = [*_near_the_limit(results), *_with_room(results), *_scaling(results)]
    return [check for check in every if not math.isnan(check.figure)]
