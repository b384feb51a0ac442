"""Chooses the rows of the benchmark page's summary, and those of them that the README repeats."""

from dataclasses import dataclass, field

from . import metrics
from .contenders import EXPANDABLE
from .measure import THREAD_CASES
from .metric import Metric
from .results import Results


@dataclass(frozen=True)
class Group:
    title: str
    headlines: list[Metric]
    rest: list[Metric] = field(default_factory=list)

    @property
    def rows(self) -> list[Metric]:
        return self.headlines + self.rest


def summary(results: Results) -> list[Group]:
    capacity, held = metrics.capacity(results), metrics.held(results)
    shared = metrics.shared_traces(results)
    tight = (
        metrics.tight_time,
        metrics.tight_first_calls,
        metrics.tight_later_calls,
        metrics.tight_host_waits,
    )
    return [
        Group("Nearly full", [capacity, capacity.worst(), metrics.tight_failures(results)]),
        Group(
            f"On the {len(shared)} that {EXPANDABLE.name} completes",
            [metric(results).on(shared) for metric in tight],
        ),
        Group(
            "With room",
            [metrics.roomy_time(results), metrics.roomy_first_calls(results)],
            [
                held,
                held.worst(),
                *metrics.block_times(results),
                *metrics.block_bytes(results),
                *(metrics.thread_time(results, case) for case in THREAD_CASES),
            ],
        ),
    ]
