"""A trace's timed rounds are spread over the run, and none is lost."""

import unittest
from pathlib import Path

from compare.contenders import SNUGFIT
from compare.measure import Run


class CountingWorkers:
    """Gives each round the number of the visit that it was part of."""

    visits = 0

    def time(self, commands, rounds):
        self.visits += 1
        return {name: {"ns": [self.visits] * rounds, "driver_calls": 1} for name in commands}


def figures(rounds):
    run = Run(CountingWorkers(), {"a": Path("a"), "b": Path("b")}, [SNUGFIT], rounds)
    return {trace: by_name[SNUGFIT.name] for trace, by_name in run.time()["time"].items()}


class Visits(unittest.TestCase):
    def test_traces_take_turns_and_get_every_round(self):
        self.assertEqual(figures(7)["a"], {"ns": [1, 1, 3, 3, 5, 7, 9], "driver_calls": 5})

    def test_few_rounds_make_few_visits(self):
        self.assertEqual(figures(2)["b"], {"ns": [2, 4], "driver_calls": 2})
