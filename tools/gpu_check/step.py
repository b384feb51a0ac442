"""What a step is, and what it can need."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

# Says what is missing, or nothing if all is there.
Need = Callable[[], str | None]


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    seconds: float  # The time limit of all its commands together.
    commands: Sequence[Sequence[object]]
    after: Sequence["Step"] = ()
    needs: Sequence[Need] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    junit_report: Path | None = None
    only_by_name: bool = False


def with_prerequisites(steps: Sequence[Step]) -> set[Step]:
    return set(steps).union(*(with_prerequisites(step.after) for step in steps))


def choose(steps: Sequence[Step], wanted: str) -> list[Step]:
    """The steps that `wanted` names, in their usual order. "race" names every "race-..."."""
    words = wanted.lower().replace(",", " ").replace(";", " ").split()

    def names(word: str, step: Step) -> bool:
        return step.name == word or (step.name.startswith(f"{word}-") and not step.only_by_name)

    for word in words:
        if not any(names(word, step) for step in steps):
            known = ", ".join(step.name for step in steps)
            raise ValueError(f"there is no step {word!r}; STEPS takes: {known}")
    if not words:
        return [step for step in steps if not step.only_by_name]
    return [step for step in steps if any(names(word, step) for word in words)]
