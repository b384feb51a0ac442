import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from samples import GIB, failed_snapshot

import snugfit

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    text = (ROOT / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("example", blocks("docs/python.md", "python"), ids=lambda _: "")
def test_an_example_runs(example, tmp_path):
    subprocess.run([sys.executable, "-c", example], cwd=tmp_path, check=True)


def test_the_examples_pass_a_type_check_against_the_installed_package(tmp_path):
    for number, example in enumerate(blocks("docs/python.md", "python")):
        if "numpy" not in example:
            (tmp_path / f"example{number}.py").write_text(example)
    subprocess.run([sys.executable, "-m", "mypy", "--strict", "."], cwd=tmp_path, check=True)


def test_every_public_name_is_documented():
    text = (ROOT / "docs/python.md").read_text()
    kinds = [getattr(snugfit, name) for name in snugfit.__all__]
    members = {name for kind in kinds if isinstance(kind, type) for name in vars(kind)}
    names = {name for name in {*snugfit.__all__, *members} if not name.startswith("_")}
    assert {name for name in names if not re.search(rf"\b{name}\b", text)} == set()


def test_every_command_in_the_manual_runs(cli, tmp_path):
    (tmp_path / "snapshot.pickle").write_bytes(failed_snapshot(3 * GIB, GIB))
    lines = "".join(blocks("docs/command-line.md", "sh")).splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("snugfit ")]
    assert commands
    for command in commands:
        assert cli(*command[1:]).status == 0, command


def test_the_manual_shows_the_demos_real_output(cli):
    (shown,) = blocks("docs/command-line.md", "text")
    assert " ".join(shown.split()) in " ".join(cli("demo").out.split())
