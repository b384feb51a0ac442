"""The scaling and fairness verdicts follow from their figures."""

import unittest
from typing import Any

from compare.contenders import MALLOC, SNUGFIT, TORCH
from compare.measure import SCALING_COUNTS, Run
from compare.results import Results
from compare.scaling import growths
from compare.targets import judge


def sizes(few: list[float], many: list[float], refused: int = 0) -> dict[str, Any]:
    return {
        "count": 100,
        "few": [{"ms": each, "refused": 0} for each in few],
        "many": [{"ms": each, "refused": refused} for each in many],
    }


def verdict(words: str, **figures: Any) -> tuple[str, str]:
    results = Results({"traces": {"a": True}, "figures": figures})
    (row,) = [target.row() for target in judge(results) if words in target.measure]
    return row[3], row[5]


class Verdicts(unittest.TestCase):
    def test_a_slow_round_at_the_smaller_size_does_not_flatter(self) -> None:
        both = dict.fromkeys(("room", "limit"), sizes([9, 1], [20, 30]))
        self.assertEqual(verdict("the tags", scaling={"tags": both}), ("20.0x", "missed"))

    def test_the_worse_of_room_and_limit_counts(self) -> None:
        groups = {"room": sizes([1], [10]), "limit": sizes([2], [30])}
        self.assertEqual(verdict("the groups", scaling={"groups": groups}), ("15.0x", "met"))

    def test_a_refusal_misses_however_quick_it_is(self) -> None:
        holes = {"room": sizes([1], [10]), "limit": sizes([1], [2], refused=1)}
        self.assertEqual(
            verdict("big holes", scaling={"big-holes": holes}), ("out of memory", "missed")
        )

    def test_one_lucky_round_is_not_fairness(self) -> None:
        waits = {SNUGFIT.name: {"ns": [1, 300, 400]}, MALLOC.name: {"ns": [100, 200, 900]}}
        self.assertEqual(verdict("Longest wait", fairness={"64": waits}), ("1.50x", "missed"))

    def test_what_did_not_run_has_no_verdict(self) -> None:
        for words in ("the streams", "Longest wait"):
            self.assertEqual(verdict(words), ("-", "not measured"))


class QuadraticWorkers:
    def run(self, command: tuple[Any, ...]) -> list[dict[str, float]]:
        return [{"ms": command[-2] ** 2, "refused": 0}]


class Measuring(unittest.TestCase):
    def test_a_quadratic_pool_shows_a_hundredfold_in_every_case(self) -> None:
        workers: Any = QuadraticWorkers()
        results = Results({"figures": Run(workers, {}, [SNUGFIT], 2).scaling()})
        ratios = [each.ratio for each in growths(results)]
        self.assertEqual(ratios, [100] * 2 * len(SCALING_COUNTS))

    def test_a_run_without_snugfit_measures_neither(self) -> None:
        workers: Any = None
        run = Run(workers, {}, [TORCH], 2)
        self.assertEqual(run.scaling() | run.fairness(), {})
