"""The long traces' verdicts follow from their figures, and are left out without them."""

import unittest
from typing import Any

from compare.contenders import EXPANDABLE, SNUGFIT
from compare.results import Results
from compare.targets import judge


def capacities(by_trace: dict[str, tuple[float, ...]]) -> dict[str, Any]:
    """Each trace has snugfit's capacity, and may have the peer's after it."""
    return {
        trace: {
            who.name: [{"capacity": capacity}]
            for who, capacity in zip((SNUGFIT, EXPANDABLE), both, strict=False)
        }
        for trace, both in by_trace.items()
    }


def halves(*calls: int | None) -> dict[str, Any]:
    lines = [{"completed": each is not None, "driver_calls": each} for each in calls]
    return {"long-moe": {SNUGFIT.name: lines}}


def long_verdicts(**figures: Any) -> list[tuple[str, str]]:
    """Those of the targets that a run has only with these figures."""
    usual, targets = (judge(Results({"traces": {}, "figures": each})) for each in ({}, figures))
    known = {target.measure for target in usual}
    return [(each.row()[3], each.verdict) for each in targets if each.measure not in known]


def second_half_verdicts(at_once: dict[str, Any], late: dict[str, Any]) -> list[tuple[str, str]]:
    return long_verdicts(
        long_capacity=capacities({"long-moe": (1.01,)}),
        halves_103_lag_0=at_once,
        halves_103_lag_256=late,
    )


class Verdicts(unittest.TestCase):
    def test_a_run_without_long_traces_has_none_of_their_targets(self) -> None:
        targets = judge(Results({"traces": {}, "figures": {"long_capacity": {}}}))
        self.assertEqual([each for each in targets if each.verdict != "not measured"], [])
        self.assertEqual([each for each in targets if "long-" in each.measure], [])

    def test_the_trace_furthest_behind_the_peer_counts_not_the_largest(self) -> None:
        both = capacities({"a": (1.5, 1.6), "b": (1.006, 1.0), "c": (1.1, 1.1)})
        self.assertEqual(long_verdicts(long_capacity=both), [("1.0060x", "missed")])

    def test_a_named_trace_is_held_to_its_own_bound_instead(self) -> None:
        both = capacities({"comb-48": (1.03, 1.03), "comb-100": (1.01, 1.0), "a": (1.1, 1.1)})
        self.assertEqual(
            long_verdicts(long_capacity=both),
            [("1.0300x", "missed"), ("1.0100x", "met"), ("1.0000x", "met")],
        )

    def test_only_the_second_half_counts_at_the_worse_lag(self) -> None:
        self.assertEqual(second_half_verdicts(halves(9000, 499), halves(9000, 0)), [("499", "met")])
        self.assertEqual(second_half_verdicts(halves(0, 0), halves(0, 500)), [("500", "missed")])

    def test_running_out_in_either_half_misses(self) -> None:
        for ran_out in (halves(None), halves(0, None)):
            verdicts = second_half_verdicts(halves(0, 0), ran_out)
            self.assertEqual(verdicts, [("out of memory", "missed")])
