"""The sweep's rows and verdicts follow from its figures, and running out never flatters."""

import unittest
from pathlib import Path
from typing import Any

from compare.contenders import CONTENDERS, MOVING, TORCH
from compare.measure import (
    KEPT_PERCENTS,
    LADDER_PERCENTS,
    LAGS,
    SWEEP_CONTENDERS,
    TIMED_PERCENTS,
    Run,
    counted_part,
)
from compare.results import Results
from compare.sweep import LaterRow, SweepRow, later_rows, sweep_rows
from compare.targets import judge

CALLS = "calls after the first pass, 1.02x to 2x, lag {}"
WAITS = "waits after the first pass, 1.02x to 2x, lag {}"
RAN_OUT = [{"completed": 1, "driver_calls": 900, "host_waits": 900}, {"completed": 0}]


def passes(*calls: int, waits: int = 0) -> list[dict[str, int]]:
    """Six passes, with no driver call after those given and `waits` host waits in each."""
    counts = [*calls, *[0] * (6 - len(calls))]
    return [{"completed": 1, "driver_calls": each, "host_waits": waits} for each in counts]


def settled_ladder() -> dict[str, list[Any]]:
    limits = [(percent, lag) for percent in LADDER_PERCENTS for lag in LAGS]
    return {counted_part("passes", *limit): [passes(900)] * 3 for limit in limits}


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
            passes_103_lag_0=[passes(10), passes(20, 2, 0, 0, 0, 3), RAN_OUT],
            passes_103_lag_256=[passes(waits=1), passes(waits=2), RAN_OUT],
            steady_103=times([30], [90], []),
            steady_200=times([10], [90], [1]),
        )
        self.assertEqual(list(sweep_rows(run)), [SweepRow(103, "snugfit", 2, 60, 2, 30, 5, 1, 15)])

    def test_a_limit_that_nothing_completes_has_no_figures(self) -> None:
        run = results(
            passes_101_lag_0=[RAN_OUT] * 3,
            passes_101_lag_256=[RAN_OUT] * 3,
            steady_101=times([], [], []),
        )
        empty = SweepRow(101, "snugfit", 0, None, None, None, None, 0, None)
        self.assertEqual(list(sweep_rows(run)), [empty])

    def test_a_trace_that_runs_out_at_one_lag_is_left_out_at_both(self) -> None:
        run = results(
            kept_110_lag_0=[passes(9, 1), passes(9, 2), passes(9, 400, waits=400)],
            kept_110_lag_256=[passes(9, 10, waits=1), passes(9, 20), RAN_OUT],
        )
        rows = list(later_rows(run, "kept", KEPT_PERCENTS))
        self.assertEqual(rows, [LaterRow(110, "snugfit", 2, [3, 30], [0, 5])])


class Verdicts(unittest.TestCase):
    def test_the_first_pass_and_tighter_limits_do_not_count(self) -> None:
        ladder = settled_ladder() | {"passes_101_lag_0": [RAN_OUT] * 3}
        self.assertEqual(verdict("complete six", **ladder), ("3", "met"))
        self.assertEqual(verdict(CALLS.format(0), **ladder), ("0", "met"))

    def test_one_call_at_any_limit_and_lag_misses(self) -> None:
        for percent in LADDER_PERCENTS:
            for lag in LAGS:
                ladder = settled_ladder()
                ladder[counted_part("passes", percent, lag)][1] = passes(900, 1)
                self.assertEqual(verdict(CALLS.format(lag), **ladder), ("1", "missed"))
                self.assertEqual(verdict(WAITS.format(lag), **ladder), ("0", "met"))

    def test_host_waits_add_up_over_traces_and_limits(self) -> None:
        ladder = settled_ladder()
        ladder["passes_102.5_lag_256"] = [passes(waits=1)] * 3
        ladder["passes_200_lag_256"][0] = passes(waits=2)
        self.assertEqual(verdict(WAITS.format(256), **ladder), ("25", "missed"))
        self.assertEqual(verdict(WAITS.format(0), **ladder), ("0", "met"))

    def test_running_out_misses_though_it_makes_no_call(self) -> None:
        ladder = settled_ladder()
        ladder["passes_103_lag_0"][2] = [{"completed": 0}]
        self.assertEqual(verdict("complete six", **ladder), ("2", "missed"))
        for words in (CALLS, WAITS):
            self.assertEqual(verdict(words.format(0), **ladder), ("out of memory", "missed"))

    def test_a_limit_that_was_not_counted_does_not_pass_for_settled(self) -> None:
        ladder = settled_ladder()
        del ladder["passes_107_lag_0"]
        self.assertEqual(verdict(CALLS.format(0), **ladder), ("-", "not measured"))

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
        for words in ("complete six", CALLS.format(0), "Time at 1.03x"):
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
        ours = ("snugfit", "stream")
        for percent in TIMED_PERCENTS:
            self.assertEqual(len(parts[f"steady_{percent}"]["a"]), len(SWEEP_CONTENDERS))
            steady = parts[f"steady_{percent}"]["a"]["snugfit"]["ns"]
            self.assertEqual(steady, [(*ours, "steady", path, percent)] * 2)
            late = parts[counted_part("passes", percent, 256)]["a"]
            self.assertEqual(late[TORCH.name], ("torch", "default", "passes", path, percent))
        for percent in LADDER_PERCENTS:
            at_once, late = (parts[counted_part("passes", percent, lag)]["a"] for lag in LAGS)
            self.assertEqual(at_once[MOVING.name], ("snugfit", "moving", "passes", path, percent))
            self.assertEqual(late["snugfit"], (*ours, "lag", path, percent, 256))

    def test_only_the_long_part_runs_the_long_traces(self) -> None:
        short, long = Path("a.csv"), Path("b.csv")
        workers: Any = EchoingWorkers()
        run = Run(workers, {"a": short}, CONTENDERS, 2, {"b": long})
        for parts, trace, path in ((run.kept(), "a", short), (run.long(), "b", long)):
            for part in parts.values():
                self.assertEqual(list(part), [trace])
                self.assertEqual({command[3] for command in part[trace].values()}, {path})
