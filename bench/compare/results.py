"""Reads a run's JSON, and reduces its raw figures to one number a case and contender."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any

from .contenders import BARE, DEVICE_SHARE

Grid = dict[str, dict[str, float | None]]
"""By contender's name, then by case. None stands for running out of memory."""


@dataclass(frozen=True)
class Results:
    data: dict[str, Any]

    @property
    def traces(self) -> list[str]:
        return list(self.data["traces"])

    @property
    def recorded_traces(self) -> list[str]:
        """The project's own traces, or all of them if the run had none of those."""
        return [name for name, own in self.data["traces"].items() if own] or self.traces

    @property
    def traces_with_several_streams(self) -> list[str]:
        """Among those that were timed."""
        return [
            trace
            for trace, by_name in self.data["figures"].get("time", {}).items()
            if any(raw.get("streams", 1) > 1 for raw in by_name.values())
        ]

    def _grid(self, part: str, figure: Callable[[str, Any], float | None]) -> Grid:
        grid: Grid = {}
        for case, by_name in self.data["figures"].get(part, {}).items():
            for name, raw in by_name.items():
                grid.setdefault(name, {})[case] = figure(case, raw)
        return grid

    def nanoseconds(self, part: str) -> Grid:
        # Interference only slows one thread, but it can speed two up by keeping them apart.
        reduce = median if part in ("threads", "fairness") else min
        return self._grid(part, lambda _, raw: reduce(raw["ns"]) if raw["ns"] else None)

    def bare_less_device(self) -> dict[str, float | None]:
        """By trace, the nanoseconds on bare handles that are not the device's own."""
        time = self.nanoseconds("time")
        return {
            trace: None
            if share is None or (whole := time[BARE.name][trace]) is None
            else whole - share
            for trace, share in time.get(DEVICE_SHARE.name, {}).items()
        }

    def book_bytes(self) -> Grid:
        return self._grid(
            "blocks", lambda case, raw: max(raw["heap_bytes"], raw["resident_bytes"]) / int(case)
        )

    def capacity(self, part: str = "capacity") -> Grid:
        return self._grid(part, lambda _, lines: lines[0]["capacity"])

    def held(self) -> Grid:
        return self._pass("roomy", 0, lambda line: line["held_bytes"] / line["live_bytes"])

    def counted(self, part: str, counter: str, pass_index: int = 0) -> Grid:
        return self._pass(part, pass_index, lambda line: line[counter])

    def after_first(self, part: str, counter: str) -> Grid:
        """The total of every line but the first: the later passes, or the second half."""

        def total(_: str, lines: list[Any]) -> float | None:
            completed = all(line["completed"] for line in lines)
            return sum(line[counter] for line in lines[1:]) if completed else None

        return self._grid(part, total)

    def _pass(self, part: str, index: int, figure: Callable[[Any], float]) -> Grid:
        def of_pass(_: str, lines: list[Any]) -> float | None:
            return (
                figure(lines[index]) if index < len(lines) and lines[index]["completed"] else None
            )

        return self._grid(part, of_pass)
