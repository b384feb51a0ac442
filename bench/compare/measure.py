"""The parts of a run. Each gives figures by case, then by contender's name."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from .contenders import BARE, BFC_GROW, EXPANDABLE, MALLOC, SNUGFIT, TORCH, VMA, Contender
from .workers import Command, Figures, Key, Workers

Part = dict[str, dict[str, Any]]

ROOMY_PERCENT = 150
TIGHT_PERCENT = 103
LAG = 256
LAST_PASS = 5
VISITS = 5
SWEEP_PERCENTS = (101, TIGHT_PERCENT, 110, 120, 140, 200)
SWEEP_CONTENDERS = (SNUGFIT, TORCH, EXPANDABLE)
SWEEP_ROUNDS = 10
SCALING_COUNTS = {
    "small-holes": 5000,
    "big-holes": 500,
    "gaps": 2000,
    "pending-frees": 300,
    "streams": 400,
    "groups": 300,
    "tags": 2000,
}
SCALING_PLACES = ("room", "limit")
FAIRNESS_THREADS = 64
FAIRNESS_ROUNDS = 9
CHURN_LARGEST_BYTES = {20_000: 4 << 20, 1_000_000: 64 << 10}
THREAD_CASES = ("alone", "own", "shared")
THREAD_TRACE = "llama-generate"


def thread_trace(names: Iterable[str]) -> str:
    return min(names, key=lambda name: name != THREAD_TRACE)


def _nest(figures: Mapping[tuple[str, str], Any]) -> Part:
    part: Part = {}
    for (case, name), value in figures.items():
        part.setdefault(case, {})[name] = value
    return part


@dataclass(frozen=True)
class Run:
    workers: Workers
    traces: Mapping[str, Path]
    contenders: Sequence[Contender]
    rounds: int

    def _commands(self, *words: object, without: Sequence[Contender] = ()) -> dict[str, Command]:
        chosen = [each for each in self.contenders if each not in without]
        return {each.name: (each.program, each.mode, *words) for each in chosen}

    def _count_each_trace(self, commands_for: Callable[[Path], Mapping[str, Command]]) -> Part:
        commands = {
            (trace, name): command
            for trace, path in self.traces.items()
            for name, command in commands_for(path).items()
        }
        return _nest(self.workers.count(commands))

    def _time_each_trace(
        self, commands_for: Callable[[Path], Mapping[Key, Command]], rounds: int
    ) -> dict[str, dict[Key, Figures]]:
        # A slow spell on a shared machine can outlast all of one trace's rounds if they run on end.
        timings: dict[str, dict[Key, Figures]] = {trace: {} for trace in self.traces}
        for visit in range(min(VISITS, rounds)):
            share = len(range(visit, rounds, VISITS))
            for trace, path in self.traces.items():
                for key, more in self.workers.time(commands_for(path), share).items():
                    total = timings[trace].setdefault(key, more | {"ns": [], "driver_calls": 0})
                    total["ns"] += more["ns"]
                    total["driver_calls"] += more["driver_calls"]
        return timings

    def time(self) -> dict[str, Part]:
        timings = self._time_each_trace(lambda path: self._commands("time", path), self.rounds)
        return {"time": timings}

    def blocks(self) -> dict[str, Part]:
        timings = {
            str(blocks): self.workers.time(
                self._commands("churn", blocks, largest, without=[BARE]), self.rounds
            )
            for blocks, largest in CHURN_LARGEST_BYTES.items()
        }
        return {"blocks": timings}

    def threads(self) -> dict[str, Part]:
        path = self.traces[thread_trace(self.traces)]
        # VMA has no lock, and BFC has the same one in both modes.
        skipped = [BARE, VMA, BFC_GROW]
        commands = {
            (case, name): command
            for case in THREAD_CASES
            for name, command in self._commands("threads", path, case, without=skipped).items()
        }
        return {"threads": _nest(self.workers.time(commands, self.rounds))}

    def capacity(self) -> dict[str, Part]:
        return {
            "capacity": self._count_each_trace(
                lambda path: self._commands("capacity", path, without=[BARE])
            )
        }

    def _count_passes(self, percent: int, lag: int, without: Sequence[Contender]) -> Part:
        command, *rest = ("lag", percent, lag) if lag else ("passes", percent)
        return self._count_each_trace(
            lambda path: self._commands(command, path, *rest, without=without)
        )

    def calls(self) -> dict[str, Part]:
        return {
            "roomy": self._count_passes(ROOMY_PERCENT, 0, without=[VMA]),
            "tight": self._count_passes(TIGHT_PERCENT, 0, without=[VMA]),
        }

    def lag(self) -> dict[str, Part]:
        peers = [each for each in self.contenders if each not in (SNUGFIT, BARE)]
        return {
            "lag_roomy": self._count_passes(ROOMY_PERCENT, LAG, without=peers),
            "lag_tight": self._count_passes(TIGHT_PERCENT, LAG, without=peers),
        }

    def sweep(self) -> dict[str, Part]:
        others = [each for each in self.contenders if each not in SWEEP_CONTENDERS]

        # The limits take turns too, since their times are held against each other.
        def at_every_limit(path: Path) -> dict[tuple[int, str], Command]:
            return {
                (percent, name): command
                for percent in SWEEP_PERCENTS
                for name, command in self._commands("steady", path, percent, without=others).items()
            }

        parts: dict[str, Part] = {}
        timings = self._time_each_trace(at_every_limit, min(self.rounds, SWEEP_ROUNDS))
        for trace, by_key in timings.items():
            for (percent, name), figures in by_key.items():
                parts.setdefault(f"steady_{percent}", {}).setdefault(trace, {})[name] = figures
        for percent in SWEEP_PERCENTS:
            parts[f"passes_{percent}"] = self._count_passes(percent, 0, without=others)
            parts[f"lag_{percent}"] = self._count_passes(percent, LAG, without=others)
        return parts

    def scaling(self) -> dict[str, Part]:
        if SNUGFIT not in self.contenders:
            return {}
        part: Part = {
            case: {place: {"count": count, "few": [], "many": []} for place in SCALING_PLACES}
            for case, count in SCALING_COUNTS.items()
        }
        for _ in range(self.rounds):
            for (case, count), place in product(SCALING_COUNTS.items(), SCALING_PLACES):
                for size, things in (("few", count), ("many", 10 * count)):
                    command = (SNUGFIT.program, SNUGFIT.mode, "scale", case, things, place)
                    part[case][place][size] += self.workers.run(command)
        return {"scaling": part}

    def fairness(self) -> dict[str, Part]:
        if SNUGFIT not in self.contenders:
            return {}
        commands = {
            each.name: (each.program, each.mode, "fairness", FAIRNESS_THREADS)
            for each in (SNUGFIT, MALLOC)
        }
        waits = self.workers.time(commands, min(self.rounds, FAIRNESS_ROUNDS))
        return {"fairness": {str(FAIRNESS_THREADS): waits}}


PARTS: dict[str, Callable[[Run], dict[str, Part]]] = {
    part.__name__: part
    for part in (
        Run.time,
        Run.blocks,
        Run.threads,
        Run.capacity,
        Run.calls,
        Run.lag,
        Run.sweep,
        Run.scaling,
        Run.fairness,
    )
}
