"""Writes the measured parts of the benchmark page and of the README, from one run."""

import re
import textwrap
from pathlib import Path

from . import metrics, tables
from .contenders import BFC_PREALLOCATE, EXPANDABLE, PROGRAMS, SNUGFIT, TORCH, Contender
from .markdown import plain
from .measure import PARTS
from .results import Results

Sections = dict[str, list[str]]
"""The paragraphs that go between `<!-- begin NAME -->` and `<!-- end NAME -->`, by name."""


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False)


def _machine(results: Results) -> str:
    run = results.data["run"]
    return f"{run['date']} on {plain(run['processor'])}, {run['cores']} cores"


def provenance(results: Results) -> str:
    run = results.data["run"]
    peers = f" Peers: {', '.join(run['peers'])}." if run["peers"] else ""
    sentences = (
        f"Measured on {_machine(results)}, with {plain(run['compiler'])} and {run['libc']}, in "
        f"{run['rounds']} rounds. Other programs used {run['foreign_cores']:.2f} cores "
        f"meanwhile.{peers}"
    )
    return f"```sh\n{run['command']}\n```\n\n{_wrapped(sentences)}"


def sections(results: Results) -> Sections:
    return {
        "summary": tables.summary_table(results),
        "losses": tables.loss_table(results),
        "memory-needed": tables.capacity_table(results),
        "six-passes": tables.sweep_table(results),
        "time-by-limit": tables.time_by_limit_table(results),
        "later-passes": tables.later_passes_table(results),
        "time-with-room": tables.roomy_time_table(results),
        "event-calls": tables.event_table(results),
        "long-jobs": tables.long_table(results),
        "scaling": tables.scaling_table(results),
        "longest-wait": tables.wait_table(results),
    }


def _pitch(results: Results) -> str:
    def excess(who: Contender) -> str:
        return f"{metrics.capacity(results).worst().of(who.name) - 1:.1%}"

    def time(who: Contender) -> str:
        return f"{metrics.roomy_time(results).of(who.name):.0f} ns"

    return _wrapped(
        f"On {len(results.traces)} traces of real models, snugfit needs at most {excess(SNUGFIT)} "
        f"more memory than the job allocates. PyTorch's allocator needs up to {excess(TORCH)} "
        f"more ({excess(EXPANDABLE)} with expandable segments), and TensorFlow's "
        f"{excess(BFC_PREALLOCATE)}. With room, an allocation or a free takes snugfit "
        f"{time(SNUGFIT)} at the median, PyTorch {time(TORCH)} and TensorFlow "
        f"{time(BFC_PREALLOCATE)}."
    )


def _filled(page: Path, parts: Sections) -> str:
    text = page.read_text()
    for name, paragraphs in parts.items():
        found = re.search(f"<!-- begin {name} -->(.*)<!-- end {name} -->", text, re.DOTALL)
        if not found:
            raise RuntimeError(f"{page} has no begin and end comments for its {name}")
        body = paragraphs or ["The last run had none."]
        text = "\n\n".join([text[: found.start(1)], *body, text[found.end(1) :]])
    return text


def rewritten(results: Results, page: Path, readme: Path) -> dict[Path, str]:
    """Both new texts, so that a fault in either page leaves both as they were."""
    run = results.data["run"]
    if set(run["parts"]) != set(PARTS) or set(run["contenders"]) != set(PROGRAMS):
        raise RuntimeError("the last run was partial; run `make bench` without PARTS or CONTENDERS")
    unpadded = [re.sub(r"( |-)\1+", r"\1", table) for table in tables.headline_table(results)]
    figures = [*unpadded, f"Measured on {_machine(results)}."]
    return {
        page: _filled(page, sections(results) | {"run": [provenance(results)]}),
        readme: _filled(readme, {"pitch": [_pitch(results)], "figures": figures}),
    }
