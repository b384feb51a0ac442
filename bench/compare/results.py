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
        return self._first_pass("roomy", lambda line: line["held_bytes"] / line["live_bytes"])

    def counted(self, part: str, counter: str) -> Grid:
        return self._first_pass(part, lambda line: line[counter])

    def after_first(self, part: str, counter: str) -> Grid:
        """The total of every line but the first: the later passes, or the second half."""

        def total(_: str, lines: list[Any]) -> float | None:
            completed = all(line["completed"] for line in lines)
            return sum(line[counter] for line in lines[1:]) if completed else None

        return self._grid(part, total)

    def _first_pass(self, part: str, figure: Callable[[Any], float]) -> Grid:
        return self._grid(
            part, lambda _, lines: figure(lines[0]) if lines[0]["completed"] else None
        )
