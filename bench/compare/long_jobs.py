"""Reduces the long traces: their capacity against the peer's, and the second half of a pass."""

from .contenders import EXPANDABLE, SNUGFIT
from .measure import TIGHT_PERCENT, counted_part
from .results import Grid, Results


def long_capacity(results: Results) -> Grid:
    return results.capacity("long_capacity")


def capacity_over_expandable(results: Results) -> dict[str, float]:
    """By trace; empty unless both ran."""
    ours, theirs = (long_capacity(results).get(each.name, {}) for each in (SNUGFIT, EXPANDABLE))
    return {trace: own / peer for trace, own in ours.items() if own and (peer := theirs.get(trace))}


def second_half(results: Results, counter: str, lag: int) -> Grid:
    return results.after_first(counted_part("halves", TIGHT_PERCENT, lag), counter)
