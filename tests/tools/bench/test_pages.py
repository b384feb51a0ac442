"""The real pages take a whole run, measured by workers that make their figures up."""

import re
import shutil
from itertools import chain
from pathlib import Path

import pytest
from compare.contenders import CONTENDERS, PROGRAMS
from compare.measure import PARTS, Run
from compare.page import rewritten, sections
from compare.results import Results
from compare.tables import check_table

ROOT = Path(__file__).parents[3]
COSTS = {"snugfit": 2, "vma": 1, "bfc": 30, "torch": 40, "malloc": 50}


class Workers:
    """PyTorch runs out on the trace `hard` under 1.1x."""

    def run(self, command):
        program, _, verb, *words = command
        cost = COSTS[program]
        if verb.startswith("capacity"):
            return [{"capacity": 1 + cost / 100}]
        if verb == "scale":
            return [{"ms": words[1], "refused": 0}]
        if self.runs_out(command):
            return [{"completed": 0}]
        counters = ("driver_calls", "event_calls", "host_waits", "held_bytes")
        line = {"completed": 1, "operations": 10, "live_bytes": 1} | dict.fromkeys(counters, cost)
        return [line] * (2 if verb == "halves" else 6)

    def runs_out(self, command):
        program, _, verb, *words = command
        has_limit = verb in ("passes", "steady")
        return has_limit and program == "torch" and words[0] == "hard" and words[1] < 110

    def count(self, commands):
        return {key: self.run(command) for key, command in commands.items()}

    def time(self, commands, rounds):
        others = {"driver_calls": 0, "heap_bytes": 1e8, "resident_bytes": 0}
        return {
            key: others | {"ns": [] if self.runs_out(command) else [COSTS[command[0]]] * rounds}
            for key, command in commands.items()
        }


def measured(parts=PARTS, programs=PROGRAMS, long_traces=("long|one",)):
    traces = {name: name for name in ("easy", "hard")}
    contenders = [each for each in CONTENDERS if each.program in programs]
    run = Run(Workers(), traces, contenders, 2, {name: name for name in long_traces})
    figures = {name: part for each in parts for name, part in PARTS[each](run).items()}
    described = dict.fromkeys(("date", "processor", "cores", "compiler", "libc", "command"), "?")
    described |= {"rounds": 2, "foreign_cores": 0, "peers": []}
    described |= {"parts": parts, "contenders": programs}
    return Results({"run": described, "traces": traces, "figures": figures})


@pytest.fixture
def pages(tmp_path):
    return [
        Path(shutil.copy(ROOT / name, tmp_path)) for name in ("docs/benchmarks.md", "README.md")
    ]


def block(text, name):
    return re.search(f"<!-- begin {name} -->(.*)<!-- end {name} -->", text, re.DOTALL)[1]


def cells(text):
    """Each row of a table, by its first cell and then by its column."""
    lines = [re.split(r"(?<!\\)\|", line)[1:-1] for line in text.splitlines() if line[:1] == "|"]
    header, _, *rows = [[cell.strip() for cell in line] for line in lines]
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def test_the_readme_repeats_the_summary(pages):
    page, readme = rewritten(measured(), *pages).values()
    summary, headlines = cells(block(page, "summary")), cells(block(readme, "figures"))
    assert len(headlines) > 5
    for label, row in headlines.items():
        assert row.items() <= summary[label].items()
    worst = headlines["Memory needed over live bytes, worst"]
    assert (worst["snugfit"], worst["PyTorch"], worst["VMA"]) == ("1.020x", "1.400x", "**1.010x**")
    assert re.findall(r"[\d.]+%", block(readme, "pitch")) == ["2.0%", "40.0%", "40.0%", "30.0%"]


def test_totals_near_the_limit_cover_the_same_traces_for_all(pages):
    summary = cells(block(rewritten(measured(), *pages)[pages[0]], "summary"))
    assert summary["Traces that run out at 1.03x, of 2"]["PyTorch expandable"] == "1"
    assert "*On the 1 that PyTorch expandable completes*" in summary
    later = summary["Driver calls at 1.03x, later passes"]
    assert (later["snugfit"], later["PyTorch expandable"], later["VMA"]) == ("**10**", "200", "")


def test_a_loss_is_shown_with_both_figures(pages):
    losses = cells(block(rewritten(measured(), *pages)[pages[0]], "losses"))
    row = losses["Nanoseconds an operation with room"]
    assert list(row.values()) == ["2 of 2", "hard", "2.0", "1.0", "VMA"]


def test_every_block_but_the_gpus_is_written_and_nothing_else(pages):
    blocks = re.compile(r"(<!-- begin (?!gpu)(\S+) -->).*?(<!-- end \2 -->)", re.DOTALL)
    for page in pages:
        page.write_text(blocks.sub(r"\1stale figures\3", page.read_text()))
    for page, text in rewritten(measured(), *pages).items():
        assert "stale figures" not in text and "had none" not in text
        assert blocks.sub(r"\1stale figures\3", text) == page.read_text()


def test_a_traces_name_stays_text(pages):
    page = rewritten(measured(), *pages)[pages[0]]
    assert cells(block(page, "long-jobs"))[r"long\|one"]["Calls"] == "2"


def test_a_run_without_long_traces_says_so(pages):
    page = rewritten(measured(long_traces=()), *pages)[pages[0]]
    assert block(page, "long-jobs").strip() == "The last run had none."


@pytest.mark.parametrize("narrowed", [{"parts": ["time"]}, {"programs": ["snugfit"]}])
def test_a_partial_run_is_refused(pages, narrowed):
    with pytest.raises(RuntimeError, match="partial"):
        rewritten(measured(**narrowed), *pages)


def test_a_page_without_its_comments_is_refused(pages):
    pages[1].write_text("# snugfit\n")
    with pytest.raises(RuntimeError, match=r"README\.md has no begin and end"):
        rewritten(measured(), *pages)


@pytest.mark.parametrize("part", PARTS)
def test_any_part_prints_alone_with_any_contender(part):
    for programs in (PROGRAMS, *([program] for program in PROGRAMS)):
        run = measured([part], programs)
        tables = [*chain(*sections(run).values()), *check_table(run)]
        assert not re.search(r"\b(nan|inf)", "".join(tables))
        assert tables or "snugfit" not in programs
