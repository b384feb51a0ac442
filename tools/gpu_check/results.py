"""What results.json holds."""

from dataclasses import dataclass, field
from typing import Literal

from gpu_check.figures import Row

Outcome = Literal["not_run", "unfinished", "passed", "failed", "timed_out", "skipped"]


@dataclass
class StepResult:
    name: str
    outcome: Outcome = "not_run"
    seconds: float = 0.0
    note: str = ""
    figures: dict[str, list[Row]] = field(default_factory=dict)


@dataclass
class Results:
    on_hardware: bool
    card: str | None
    driver: str | None
    commit: str | None
    modified: bool  # Whether the files differ from the commit's.
    started: str
    versions: dict[str, str]
    steps: list[StepResult]
