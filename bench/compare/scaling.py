"""Reduces the scaling cases to their growth."""

from collections.abc import Iterator
from dataclasses import dataclass

from .results import Results


@dataclass(frozen=True)
class Growth:
    case: str
    place: str
    count: int
    few_ms: float
    many_ms: float
    """With ten times `count`."""
    refused: bool

    @property
    def ratio(self) -> float | None:
        """None if the pool ran out, since the two sizes then did different work."""
        return None if self.refused else self.many_ms / self.few_ms


def growths(results: Results) -> Iterator[Growth]:
    for case, by_place in results.data["figures"].get("scaling", {}).items():
        for place, raw in by_place.items():
            few, many = (min(line["ms"] for line in raw[size]) for size in ("few", "many"))
            refused = any(line["refused"] for line in raw["few"] + raw["many"])
            yield Growth(case, place, raw["count"], few, many, refused)
