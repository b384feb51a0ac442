"""The parts of a run. Each gives figures by case, then by contender's name."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .contenders import BARE, BFC_GROW, SNUGFIT, VMA, Contender
from .workers import Command, Workers

Part = dict[str, dict[str, Any]]

ROOMY_PERCENT = 150
TIGHT_PERCENT = 103
LAG = 256
SWEEPS = 5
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

    def time(self) -> dict[str, Part]:
        # A slow spell on a shared machine can outlast all of one trace's rounds if they run on end.
        timings: Part = {trace: {} for trace in self.traces}
        for sweep in range(min(SWEEPS, self.rounds)):
            rounds = len(range(sweep, self.rounds, SWEEPS))
            for trace, path in self.traces.items():
                for name, more in self.workers.time(self._commands("time", path), rounds).items():
                    total = timings[trace].setdefault(name, more | {"ns": [], "driver_calls": 0})
                    total["ns"] += more["ns"]
                    total["driver_calls"] += more["driver_calls"]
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

    def calls(self) -> dict[str, Part]:
        def passes(percent: int) -> Part:
            return self._count_each_trace(
                lambda path: self._commands("passes", path, percent, without=[VMA])
            )

        return {"roomy": passes(ROOMY_PERCENT), "tight": passes(TIGHT_PERCENT)}

    def lag(self) -> dict[str, Part]:
        ours = [each for each in (SNUGFIT, BARE) if each in self.contenders]

        def lagging(percent: int) -> Part:
            return self._count_each_trace(
                lambda path: {each.name: ("lag", each.mode, path, percent, LAG) for each in ours}
            )

        return {"lag_roomy": lagging(ROOMY_PERCENT), "lag_tight": lagging(TIGHT_PERCENT)}


PARTS: dict[str, Callable[[Run], dict[str, Part]]] = {
    part.__name__: part
    for part in (Run.time, Run.blocks, Run.threads, Run.capacity, Run.calls, Run.lag)
}
