"""`make gpu-docs`: writes the figures of a run on a GPU into the benchmark page."""

import json
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import msgspec
from tabulate import tabulate

from gpu_check.card import STAND_IN_NAME
from gpu_check.figures import Row, Value
from gpu_check.record import RESULTS_NAME
from gpu_check.results import Results, StepResult

GPU_PART = re.compile(r"(?<=<!-- begin gpu -->).*(?=<!-- end gpu -->)", re.DOTALL)


def read_results(path: Path) -> Results:
    file = path / RESULTS_NAME if path.is_dir() else path
    try:
        results = msgspec.convert(json.loads(file.read_bytes()), Results)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} does not hold results of make gpu-check: {error}") from None
    if not results.on_hardware or results.card in (None, STAND_IN_NAME):
        raise ValueError(f"{file} is from a rehearsal or from no GPU, so its figures are refused")
    return results


def as_text(value: Value) -> str:
    """For Markdown, in which it must not be taken for markup."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:,}"
    words = " ".join(("" if value is None else str(value)).split())
    return re.sub(r"[\\`*\[\]<>|&#]|\b_|_\b", r"\\\g<0>", words)


def table_of(rows: list[Row]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    is_text = [any(isinstance(row.get(column), str) for row in rows) for column in columns]
    return tabulate(
        [[as_text(row.get(column)) for column in columns] for row in rows],
        headers=list(map(as_text, columns)),
        tablefmt="pipe",
        colalign=["left" if text else "right" for text in is_text],
        disable_numparse=True,
    )


def paragraphs_of(step: StepResult, results: Results) -> Iterator[str]:
    commit = f"commit {results.commit[:7]}" if results.commit else "an unknown commit"
    changed = " with changes" if results.commit and results.modified else ""
    torch = f", PyTorch {results.versions['torch']}" if "torch" in results.versions else ""
    origin = (
        f"{step.outcome.replace('_', ' ').capitalize()} on {results.started[:10]}: {results.card}, "
        f"driver {results.driver}{torch}, {commit}{changed}."
    )
    yield textwrap.fill(as_text(origin), 100, break_on_hyphens=False)
    for title, rows in step.figures.items():
        if rows:
            yield f"{as_text(title)}:"
            yield table_of(rows)


def rewrite_page(results: Results, page: Path) -> None:
    """Each step has a section, so that a run of a few steps leaves the others' figures."""
    text = page.read_text(encoding="utf-8")
    part = GPU_PART.search(text)
    if not part:
        raise ValueError(f"{page} has no begin and end comments for the GPU's figures")
    fresh = {
        as_text(step.name): "\n\n".join(paragraphs_of(step, results))
        for step in results.steps
        if step.figures
    }
    if not fresh:
        raise ValueError("the run has no figures")
    _, *pieces = re.split(r"^### (.*)$", part[0], flags=re.MULTILINE)
    sections = dict(zip(pieces[::2], map(str.strip, pieces[1::2]), strict=True)) | fresh
    body = "".join(f"### {name}\n\n{section}\n\n" for name, section in sections.items())
    page.write_text(f"{text[: part.start()]}\n\n{body}{text[part.end() :]}", encoding="utf-8")


def main(results: str, page: str) -> None:
    try:
        rewrite_page(read_results(Path(results).expanduser()), Path(page))
    except (ValueError, OSError) as error:
        sys.exit(f"gpu-docs: {error}")
    print(f"Wrote the figures into {page}. Make the README say what ran, and on which card.")


if __name__ == "__main__":
    main(*sys.argv[1:])
