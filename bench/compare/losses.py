"""Finds where another allocator, or snugfit in an easier setting, does better than snugfit."""

import math
from dataclasses import dataclass
from itertools import chain

from . import metrics
from .contenders import BARE, SNUGFIT
from .metric import NOT_MEASURED, Metric
from .results import Results
from .summary import summary


@dataclass(frozen=True)
class Loss:
    metric: Metric
    cases: list[str]
    """Those in which snugfit is behind, the widest gap first."""
    winner: str
    """The best of the others in the first of them."""


def loss_in(metric: Metric) -> Loss | None:
    gaps = []
    for case, ours in metric.by_case(SNUGFIT.name).items():
        others = [(metric.by_case(name).get(case, NOT_MEASURED), name) for name in metric.others]
        better = [
            (theirs, name)
            for theirs, name in others
            if ours > theirs * (1 + metric.style.noise)
            and metric.style.show(ours) != metric.style.show(theirs)
        ]
        if better:
            best, winner = min(better)
            gaps.append((ours / best if best else math.inf, ours, case, winner))
    gaps.sort(reverse=True)
    return Loss(metric, [case for _, _, case, _ in gaps], gaps[0][3]) if gaps else None


def losses(results: Results) -> list[Loss]:
    """Looks at every row of the summary, case by case, since a median can hide a loss."""
    *tight, roomy = (
        {row.name: row.among(metrics.COMPARED) for row in group.rows}.values()
        for group in summary(results)
    )
    searched = [
        *chain(*tight),
        metrics.tight_time_beside_room(results),
        metrics.kept_calls_beside_emptied(results),
        metrics.tight_time(results).among(metrics.VIEWS),
        metrics.long_capacity(results),
        *(metrics.second_half(results, counter) for counter in metrics.LATER_COUNTERS),
        *roomy,
        metrics.bare_time(results, metrics.roomy_time(results).grid.get(BARE.name, {})),
        metrics.longest_wait(results),
    ]
    return [loss for metric in searched if (loss := loss_in(metric))]
