"""One quantity, by contender and case. Tables, losses, checks and the chart all read these."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from statistics import median

from .contenders import SNUGFIT
from .results import Grid

RAN_OUT = math.inf
NOT_MEASURED = math.nan


@dataclass(frozen=True)
class Style:
    pattern: str
    noise: float = 0
    """The share by which two figures may differ by chance."""

    def show(self, value: float | None) -> str:
        if value is None or value == RAN_OUT:
            return "OOM"
        return "" if math.isnan(value) else self.pattern.format(value)


TIME = Style("{:,.1f}", noise=0.1)
COUNT = Style("{:,.0f}")
RATIO = Style("{:.3f}x")
GROWTH = Style("{:.1f}x")

REDUCTIONS: dict[str, Callable[[list[float]], float]] = {
    "median": median,
    "worst": max,
    "total": sum,
}


@dataclass(frozen=True)
class Metric:
    """Lower is better in every one."""

    name: str
    grid: Grid
    style: Style
    reduction: str = "total"

    @property
    def label(self) -> str:
        return self.name if self.reduction == "total" else f"{self.name}, {self.reduction}"

    @property
    def others(self) -> list[str]:
        return [name for name in self.grid if name != SNUGFIT.name]

    def by_case(self, name: str) -> dict[str, float]:
        column = self.grid.get(name, {})
        return {case: RAN_OUT if value is None else value for case, value in column.items()}

    def of(self, name: str) -> float:
        """A contender's one figure. No median hides a case in which it ran out."""
        values = list(self.by_case(name).values())
        if not values or any(map(math.isnan, values)):
            return NOT_MEASURED
        return RAN_OUT if RAN_OUT in values else REDUCTIONS[self.reduction](values)

    def shown(self, name: str) -> str:
        return self.style.show(self.of(name))

    def worst(self) -> "Metric":
        return replace(self, reduction="worst")

    def on(self, cases: Collection[str]) -> "Metric":
        grid = {
            name: {case: column.get(case, NOT_MEASURED) for case in cases}
            for name, column in self.grid.items()
        }
        return replace(self, grid=grid)

    def among(self, names: Collection[str]) -> "Metric":
        return replace(self, grid={name: self.grid[name] for name in names if name in self.grid})
