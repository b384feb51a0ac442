"""The sweep's rows and verdicts follow from its figures, and running out never flatters."""

import unittest
from pathlib import Path
from typing import Any

from compare.contenders import CONTENDERS
from compare.measure import SWEEP_CONTENDERS, SWEEP_PERCENTS, Run
from compare.results import Results
from compare.sweep import SweepRow, sweep_rows
from compare.targets import judge

RAN_OUT = [{"completed": 1, "driver_calls": 900, "host_waits": 900}, {"completed": 0}]


def passes(first: int, last: int) -> list[dict[str, int]]:
    counts = [first, 7, 7, 7, 7, last]
    return [{"completed": 1, "driver_calls": each, "host_waits": each} for each in counts]


def times(*by_trace: list[float]) -> list[dict[str, list[float]]]:
    return [{"ns": each} for each in by_trace]


def results(**parts: list[Any]) -> Results:
    """Each part has snugfit's figures for three traces."""
    figures = {
        part: {trace: {"snugfit": raw} for trace, raw in zip("abc", by_trace, strict=True)}
        for part, by_trace in parts.items()
    }
    return Results({"traces": dict.fromkeys("abc", True), "figures": figures})


def verdict(words: str, **parts: list[Any]) -> tuple[str, str]:
    (row,) = [target.row() for target in judge(results(**parts)) if words in target.measure]
    return row[3], row[5]


class Rows(unittest.TestCase):
    def test_a_trace_that_runs_out_is_left_out_of_its_row(self) -> None:
        run = results(
            passes_103=[passes(10, 0), passes(20, 5), RAN_OUT],
            lag_103=[passes(0, 1), passes(0, 2), RAN_OUT],
            steady_103=times([30], [90], []),
            steady_200=times([10], [90], [1]),
        )
        self.assertEqual(list(sweep_rows(run)), [SweepRow(103, "snugfit", 2, 60, 2, 30, 5, 1, 3)])

    def test_a_limit_that_nothing_completes_has_no_figures(self) -> None:
        run = results(passes_101=[RAN_OUT] * 3, lag_101=[RAN_OUT] * 3, steady_101=times([], [], []))
        empty = SweepRow(101, "snugfit", 0, None, None, None, None, 0, None)
        self.assertEqual(list(sweep_rows(run)), [empty])


class Verdicts(unittest.TestCase):
    def test_running_out_after_the_first_pass_misses_both_targets(self) -> None:
        tight = [passes(1, 1), passes(1, 1), RAN_OUT]
        self.assertEqual(verdict("complete six", passes_103=tight), ("2", "missed"))
        self.assertEqual(verdict("sixth pass", passes_103=tight), ("out of memory", "missed"))

    def test_only_the_sixth_pass_counts(self) -> None:
        tight = [passes(90_000, 20_000), passes(1, 5_000), passes(1, 0)]
        self.assertEqual(verdict("complete six", passes_103=tight), ("3", "met"))
        self.assertEqual(verdict("sixth pass", passes_103=tight), ("25,000", "met"))

    def test_time_is_the_median_of_each_traces_own_ratio_of_fastest_rounds(self) -> None:
        tight, roomy = times([15], [99, 20], [130]), times([10], [20], [100, 900])
        self.assertEqual(
            verdict("Time at 1.4x", steady_140=tight, steady_200=roomy), ("1.30x", "missed")
        )

    def test_no_trace_is_excused_from_the_worst_capacity(self) -> None:
        figures = {"capacity": {"pangu-2.6b": {"snugfit": [{"capacity": 1.02}]}}}
        run = Results({"traces": {"pangu-2.6b": False}, "figures": figures})
        (worst,) = [each for each in judge(run) if "six passes, worst" in each.measure]
        self.assertEqual(worst.verdict, "missed")

    def test_a_run_without_the_sweep_has_no_verdict(self) -> None:
        for words in ("complete six", "sixth pass", "Time at 1.2x"):
            self.assertEqual(verdict(words), ("-", "not measured"))


class EchoingWorkers:
    """Gives each command its own words for figures."""

    def time(self, commands: dict[Any, Any], rounds: int) -> dict[Any, Any]:
        return {
            key: {"ns": [command] * rounds, "driver_calls": 0} for key, command in commands.items()
        }

    def count(self, commands: dict[Any, Any]) -> dict[Any, Any]:
        return commands


class Measuring(unittest.TestCase):
    def test_each_figure_is_filed_under_its_own_limit_and_contender(self) -> None:
        path = Path("a.csv")
        workers: Any = EchoingWorkers()
        parts = Run(workers, {"a": path}, CONTENDERS, 2).sweep()
        for percent in SWEEP_PERCENTS:
            self.assertEqual(len(parts[f"steady_{percent}"]["a"]), len(SWEEP_CONTENDERS))
            ours = ("snugfit", "stream")
            steady = parts[f"steady_{percent}"]["a"]["snugfit"]["ns"]
            self.assertEqual(steady, [(*ours, "steady", path, percent)] * 2)
            self.assertEqual(
                parts[f"lag_{percent}"]["a"]["snugfit"], (*ours, "lag", path, percent, 256)
            )
