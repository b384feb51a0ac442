"""The parts of a run. Each gives figures by case, then by contender's name."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from .contenders import (
    BARE,
    BFC_PREALLOCATE,
    DEVICE_SHARE,
    EXPANDABLE,
    MALLOC,
    MOVING,
    PEER_MODES,
    PEERS_WITH_DRIVER,
    SNUGFIT,
    TORCH,
    Contender,
)
from .workers import Command, Figures, Key, Workers

Part = dict[str, dict[str, Any]]

ROOMY_PERCENT = 150
TIGHT_PERCENT = 103
LAG = 256
LAGS = (0, LAG)
VISITS = 5
TIMED_PERCENTS = (101, 102, TIGHT_PERCENT, 110, 120, 140, 200)
LADDER_PERCENTS = (102, 102.5, TIGHT_PERCENT, 104, 105, 107, 110, 115, 120, 140, 150, 200)
"""The limits at which no pass but the first should call the driver."""
KEPT_PERCENTS = (TIGHT_PERCENT, 110)
VIEWS_ON_AND_OFF = (SNUGFIT, MOVING)
SWEEP_PEERS = (TORCH, EXPANDABLE)
SWEEP_CONTENDERS = (*VIEWS_ON_AND_OFF, *SWEEP_PEERS)
SWEEP_ROUNDS = 7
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


def counted_part(job: str, percent: float, lag: int) -> str:
    """Where the results keep the counts of one kind of job."""
    return f"{job}_{percent:g}_lag_{lag}"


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
    long_traces: Mapping[str, Path] = field(default_factory=dict)

    def _commands(self, among: Sequence[Contender], *words: object) -> dict[str, Command]:
        chosen = [each for each in among if each in self.contenders]
        return {each.name: (each.program, each.mode, *words) for each in chosen}

    def _count_each(
        self, traces: Mapping[str, Path], among: Sequence[Contender], verb: str, *words: object
    ) -> Part:
        commands = {
            (trace, name): command
            for trace, path in traces.items()
            for name, command in self._commands(among, verb, path, *words).items()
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
        def commands_for(path: Path) -> dict[str, Command]:
            commands = self._commands([SNUGFIT, BARE], "time", path)
            if BARE.name in commands:
                commands[DEVICE_SHARE.name] = (
                    DEVICE_SHARE.program,
                    DEVICE_SHARE.mode,
                    "device-time",
                    path,
                )
            return commands | self._commands(PEER_MODES, "time", path)

        return {"time": self._time_each_trace(commands_for, self.rounds)}

    def blocks(self) -> dict[str, Part]:
        timings = {
            str(blocks): self.workers.time(
                self._commands([SNUGFIT, *PEER_MODES], "churn", blocks, largest), self.rounds
            )
            for blocks, largest in CHURN_LARGEST_BYTES.items()
        }
        return {"blocks": timings}

    def threads(self) -> dict[str, Part]:
        path = self.traces[thread_trace(self.traces)]
        # VMA has no lock, and BFC has the same one in both modes.
        among = [SNUGFIT, BFC_PREALLOCATE, TORCH, EXPANDABLE]
        commands = {
            (case, name): command
            for case in THREAD_CASES
            for name, command in self._commands(among, "threads", path, case).items()
        }
        return {"threads": _nest(self.workers.time(commands, self.rounds))}

    def capacity(self) -> dict[str, Part]:
        return {"capacity": self._count_each(self.traces, [SNUGFIT, *PEER_MODES], "capacity")}

    def _count_passes(self, among: Sequence[Contender], percent: float, lag: int) -> Part:
        words = ("lag", percent, lag) if lag else ("passes", percent)
        return self._count_each(self.traces, among, *words)

    def calls(self) -> dict[str, Part]:
        among = [SNUGFIT, BARE, *PEERS_WITH_DRIVER]
        return {
            "roomy": self._count_passes(among, ROOMY_PERCENT, 0),
            "tight": self._count_passes(among, TIGHT_PERCENT, 0),
        }

    def lag(self) -> dict[str, Part]:
        return {
            "lag_roomy": self._count_passes([SNUGFIT, BARE], ROOMY_PERCENT, LAG),
            "lag_tight": self._count_passes([SNUGFIT, BARE], TIGHT_PERCENT, LAG),
        }

    def sweep(self) -> dict[str, Part]:
        # The limits take turns too, since their times are held against each other.
        def at_every_limit(path: Path) -> dict[tuple[int, str], Command]:
            return {
                (percent, name): command
                for percent in TIMED_PERCENTS
                for name, command in self._commands(
                    SWEEP_CONTENDERS, "steady", path, percent
                ).items()
            }

        parts: dict[str, Part] = {}
        timings = self._time_each_trace(at_every_limit, min(self.rounds, SWEEP_ROUNDS))
        for trace, by_key in timings.items():
            for (percent, name), figures in by_key.items():
                parts.setdefault(f"steady_{percent}", {}).setdefault(trace, {})[name] = figures
        for limit in sorted({*TIMED_PERCENTS, *LADDER_PERCENTS}):
            # The peers' mock queues no work, so one count serves every lag.
            peers = self._count_passes(SWEEP_PEERS, limit, 0) if limit in TIMED_PERCENTS else {}
            for lag in LAGS:
                ours = self._count_passes(VIEWS_ON_AND_OFF, limit, lag)
                parts[counted_part("passes", limit, lag)] = {
                    trace: ours.get(trace, {}) | peers.get(trace, {}) for trace in self.traces
                }
        return parts

    def kept(self) -> dict[str, Part]:
        return {
            counted_part("kept", percent, lag): self._count_each(
                self.traces, VIEWS_ON_AND_OFF, "kept", percent, lag
            )
            for percent, lag in product(KEPT_PERCENTS, LAGS)
        }

    def long(self) -> dict[str, Part]:
        capacity = self._count_each(self.long_traces, [SNUGFIT, EXPANDABLE], "capacity-once")
        return {"long_capacity": capacity} | {
            counted_part("halves", TIGHT_PERCENT, lag): self._count_each(
                self.long_traces, VIEWS_ON_AND_OFF, "halves", TIGHT_PERCENT, lag
            )
            for lag in LAGS
        }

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
        Run.kept,
        Run.long,
        Run.scaling,
        Run.fairness,
    )
}
