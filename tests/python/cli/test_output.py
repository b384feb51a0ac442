"""What a command prints, in a pipe and at a terminal."""

import os
import subprocess
import sys

import pytest

from snugfit._cli.output import Output

LONG = "a holder with a name of many words " * 4 + "ends"


def drawn(capsys, *rows):
    Output(as_json=False).table(rows, right=(1,))
    return capsys.readouterr().out.splitlines()


def test_cells_line_up_by_their_width_on_the_screen(capsys):
    assert drawn(capsys, ("重み", "1 B", "x"), ("bias", "10 B"), ("a", "2 B", "")) == [
        "  重み   1 B  x",
        "  bias  10 B",
        "  a      2 B",
    ]


def test_a_cell_stays_text(capsys):
    assert drawn(capsys, ("[red]a[/] :smile:\x1b[2J\n",)) == ["  [red]a[/] :smile:\\x1b[2J\\n"]


def test_in_a_pipe_a_row_is_one_line(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    assert drawn(capsys, ("Live", "1 B", LONG * 200)) == [f"  Live  1 B  {LONG * 200}"]


@pytest.mark.parametrize("columns", [10, 80, 300])
def test_at_a_terminal_a_long_cell_wraps_under_itself(capsys, monkeypatch, columns):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(columns)}.items():
        monkeypatch.setenv(name, value)
    start = "  Held by the allocator  942.66 MiB  "
    lines = drawn(capsys, ("Held by the allocator", "942.66 MiB", LONG))
    assert {line[: len(start)] for line in lines} == {start, " " * len(start)}
    assert " ".join(line[len(start) :] for line in lines) == LONG
    assert max(map(len, lines)) <= 100


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_is_not_taken_for_running_out_of_memory(flags):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [sys.executable, "-m", "snugfit", "demo", *flags]
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (141, b"")
