"""What a trace's memory was for, and what grew from step to step."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from snugfit import _core
from snugfit._core import format_bytes
from snugfit._readers.run_file import RunFile
from snugfit._text import count

CATEGORIES = {
    "parameters": "Parameters",
    "gradients": "Gradients",
    "optimizer": "Optimizer state",
    "activations": "Activations",
    "other": "Other",
}
_STEP_SOURCES: dict[str | None, str] = {"optimizer": "the optimizer", "repetition": "repetition"}


def category_of(kind: str) -> str:
    """A trace's kinds are finer, for the sake of the advice."""
    if kind == "inference":
        return "activations"
    return kind if kind in CATEGORIES else "other"


def by_category(sizes: Iterable[tuple[str, int]]) -> dict[str, int]:
    totals = dict.fromkeys(CATEGORIES, 0)
    for kind, size in sizes:
        totals[category_of(kind)] += size
    return totals


@dataclass(frozen=True)
class Leak:
    tag: str
    bytes_per_step: int
    grown_bytes: int


@dataclass(frozen=True)
class Holdings:
    # The allocator's bytes at the peak, or None if the file has no kinds.
    categories: dict[str, int] | None = None
    mapped_bytes: int = 0
    # By tag, the category of most of its bytes.
    main_categories: dict[str, str] = field(default_factory=dict)
    steps: int = 0
    steps_from: str | None = None
    leaks: list[Leak] = field(default_factory=list)
    # Sentences on what the file cannot tell.
    unknown: list[str] = field(default_factory=list)

    @property
    def growth(self) -> str:
        """A sentence on the steps, if there are enough to judge by."""
        steps = f"{count(self.steps, 'step')}, found from {_STEP_SOURCES.get(self.steps_from)}"
        if self.leaks:
            return f"Memory grows from step to step ({steps})"
        if self.steps < _core.FEWEST_STEPS_FOR_LEAKS:
            return ""
        return f"No line is still growing at the last step ({steps})."

    def to_json(self) -> dict[str, object]:
        categories = self.categories and dict(self.categories)
        if categories:
            categories["parameters"] += self.mapped_bytes
        return {
            "categories": categories,
            "mapped_parameter_bytes": self.mapped_bytes,
            "steps": self.steps,
            "steps_from": self.steps_from,
            "leaks": [vars(leak) for leak in self.leaks],
            "unknown": self.unknown,
        }


def examine(run: RunFile) -> Holdings:
    trace = run.trace
    # A history that lacks its frees would seem to leak everything.
    steps, is_marked, found = (0, False, []) if run.has_skipped_actions else _core.growth(trace)
    leaks = sorted((Leak(*each) for each in found), key=lambda leak: -leak.bytes_per_step)
    doubts = []
    if not is_marked and leaks and not leaks[0].tag:
        doubts.append(
            f"Live memory grows by {format_bytes(leaks[0].bytes_per_step)} each time the requests "
            "repeat, but without tags a step that leaks cannot be told from a layer of a model."
        )
        steps, leaks = 0, []
    mapped_bytes = _core.mapped_bytes(trace)
    has_kinds = _core.has_kinds(trace) or mapped_bytes > 0
    held = run.holdings_at_peak if has_kinds else []
    by_tag: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for _, tag, kind, size in held:
        by_tag[tag][category_of(kind)] += size
    return Holdings(
        by_category((kind, size) for *_, kind, size in held) if has_kinds else None,
        mapped_bytes,
        {tag: sizes.most_common(1)[0][0] for tag, sizes in by_tag.items()},
        steps,
        ("optimizer" if is_marked else "repetition") if steps else None,
        leaks,
        _unknown(_core.has_stacks(trace), has_kinds, None if leaks or doubts else steps) + doubts,
    )


def _unknown(has_stacks: bool, has_kinds: bool, steps: int | None) -> list[str]:
    sentences = []
    if not has_kinds:
        lacks = "kinds" if has_stacks else "stacks or kinds"
        sentences.append(
            f"The file has no {lacks}. The run command's --trace records them for a PyTorch model."
        )
    if steps == 0:
        sentences.append("No steps were found, so a leak cannot be ruled out.")
    elif steps is not None and steps < _core.FEWEST_STEPS_FOR_LEAKS:
        sentences.append(
            f"It takes {_core.FEWEST_STEPS_FOR_LEAKS} steps to tell a leak from warm-up, and the "
            f"file has {steps}."
        )
    return sentences
