"""A run gives each worker the right command, and files its figures under the right name."""

from pathlib import Path

from compare.contenders import CONTENDERS, MOVING, SNUGFIT, TORCH
from compare.measure import (
    LADDER_PERCENTS,
    LAGS,
    SCALING_COUNTS,
    SWEEP_CONTENDERS,
    TIMED_PERCENTS,
    Run,
    counted_part,
)
from compare.scaling import growths
from made_up import results


class CountingWorkers:
    """Gives each round the number of the visit that it was part of."""

    visits = 0

    def time(self, commands, rounds):
        self.visits += 1
        return {name: {"ns": [self.visits] * rounds, "driver_calls": 1} for name in commands}


class EchoingWorkers:
    """Gives each command its own words for figures."""

    def time(self, commands, rounds):
        return {key: {"ns": [each] * rounds, "driver_calls": 0} for key, each in commands.items()}

    def count(self, commands):
        return commands


class QuadraticWorkers:
    def run(self, command):
        return [{"ms": command[-2] ** 2, "refused": 0}]


def visits(rounds):
    run = Run(CountingWorkers(), {"a": Path("a"), "b": Path("b")}, [SNUGFIT], rounds)
    return {trace: by_name[SNUGFIT.name] for trace, by_name in run.time()["time"].items()}


def test_traces_take_turns_and_get_every_round():
    assert visits(7)["a"] == {"ns": [1, 1, 3, 3, 5, 7, 9], "driver_calls": 5}


def test_few_rounds_make_few_visits():
    assert visits(2)["b"] == {"ns": [2, 4], "driver_calls": 2}


def test_each_figure_is_filed_under_its_own_limit_and_contender():
    path = Path("a.csv")
    parts = Run(EchoingWorkers(), {"a": path}, CONTENDERS, 2).sweep()
    ours = ("snugfit", "stream")
    for percent in TIMED_PERCENTS:
        steady = parts[f"steady_{percent}"]["a"]
        assert len(steady) == len(SWEEP_CONTENDERS)
        assert steady["snugfit"]["ns"] == [(*ours, "steady", path, percent)] * 2
        late = parts[counted_part("passes", percent, 256)]["a"]
        assert late[TORCH.name] == ("torch", "default", "passes", path, percent)
    for percent in LADDER_PERCENTS:
        at_once, late = (parts[counted_part("passes", percent, lag)]["a"] for lag in LAGS)
        assert at_once[MOVING.name] == ("snugfit", "moving", "passes", path, percent)
        assert late["snugfit"] == (*ours, "lag", path, percent, 256)


def test_only_the_long_part_runs_the_long_traces():
    short, long = Path("a.csv"), Path("b.csv")
    run = Run(EchoingWorkers(), {"a": short}, CONTENDERS, 2, {"b": long})
    for parts, trace, path in ((run.kept(), "a", short), (run.long(), "b", long)):
        for part in parts.values():
            assert list(part) == [trace]
            assert {command[3] for command in part[trace].values()} == {path}


def test_a_quadratic_pool_shows_a_hundredfold_in_every_case():
    run = results(**Run(QuadraticWorkers(), {}, [SNUGFIT], 2).scaling())
    assert [each.ratio for each in growths(run)] == [100] * 2 * len(SCALING_COUNTS)


def test_a_run_without_snugfit_measures_neither_scaling_nor_fairness():
    run = Run(None, {}, [TORCH], 2)
    assert run.scaling() | run.fairness() == {}
