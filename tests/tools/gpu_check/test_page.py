"""`make gpu-docs`, on made-up results and a copy of the page."""

import json
import shutil

import pytest

from gpu_check import ROOT
from gpu_check.card import STAND_IN_NAME
from gpu_check.page import main


@pytest.fixture
def page(tmp_path):
    return shutil.copy(ROOT / "docs/benchmarks.md", tmp_path / "page.md")


def step(name, *rows, outcome="passed"):
    return {"name": name, "outcome": outcome, "figures": {"Figures": rows} if rows else {}}


def write(page, *steps, encoding="utf-8", **changes):
    results = {
        "on_hardware": True,
        "card": "Made-up card",
        "driver": "1.2",
        "commit": "0123456789",
        "modified": False,
        "started": "2001-02-03T04:05:06+00:00",
        "versions": {"torch": "2.11.0"},
        "steps": steps,
    }
    page.with_name("results.json").write_text(json.dumps(results | changes), encoding=encoding)
    main(str(page.parent), str(page))
    return page.read_text()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_figures_go_between_the_comments_with_their_origin(page, encoding):
    before = page.read_text()
    rows = {"what": "a", "ns": 1234.5}, {"what": "b", "ns": None, "MiB": 2}
    after = write(page, step("made-up", *rows), encoding=encoding)
    assert (
        "Passed on 2001-02-03: Made-up card, driver 1.2, PyTorch 2.11.0, commit 0123456." in after
    )
    assert "|a|1,234.5||\n|b||2|" in after.replace(" ", "")
    assert after.startswith(before.partition("<!-- begin gpu -->")[0])
    assert after.endswith(before.partition("<!-- end gpu -->")[2])
    assert write(page, step("made-up", *rows)) == after


def test_a_run_of_some_steps_keeps_the_others_figures(page):
    write(page, step("first", {"n": "old first"}), step("second", {"n": "old second"}))
    later = step("first", outcome="skipped"), step("second", {"n": "new"}, outcome="timed_out")
    text = write(page, *later, modified=True)
    assert "old first" in text and "old second" not in text
    assert "Timed out on" in text and "with changes" in " ".join(text.split())


def test_text_stays_text(page):
    text = write(page, step("made-up", {"n": "a|b\n### <!-- end gpu --> CUDA_ERROR"}))
    assert r"a\|b \#\#\# \<!-- end gpu --\> CUDA_ERROR" in text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"on_hardware": False}, "rehearsal"),
        ({"card": STAND_IN_NAME}, "rehearsal"),
        ({"on_hardware": "false"}, "does not hold results.*on_hardware"),
        ({"steps": []}, "no figures"),
    ],
)
def test_what_is_not_from_a_gpu_is_refused(page, changes, message):
    before = page.read_text()
    with pytest.raises(SystemExit, match=message):
        write(page, step("made-up", {"n": 1}), **changes)
    assert page.read_text() == before
