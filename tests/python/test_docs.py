import os
import re
import shlex
import subprocess
import sys
from unittest.mock import Mock

import pytest
from checkout import ROOT, STAND_IN
from jobs import training
from manual import blocks_of_page
from messages import CASES
from samples import GIB, MIB, failed_snapshot

from snugfit._cli.commands.demo import TRACE
from snugfit._cli.main import COMMANDS


def blocks(page, language):
    return [block.code for block in blocks_of_page(ROOT / page) if block.language == language]


@pytest.mark.parametrize("example", blocks("docs/python.md", "python"), ids=lambda _: "")
def test_an_example_runs(example, tmp_path):
    (tmp_path / "example.py").write_text(example)  # A spawned worker reads it again.
    environment = {**os.environ, "LD_LIBRARY_PATH": str(STAND_IN)}
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, env=environment, check=True)


def test_the_examples_pass_a_type_check_against_the_installed_package(tmp_path):
    for number, example in enumerate(blocks("docs/python.md", "python")):
        if "numpy" not in example:
            (tmp_path / f"example{number}.py").write_text(example)
    subprocess.run([sys.executable, "-m", "mypy", "--strict", "."], cwd=tmp_path, check=True)


def test_the_snapshot_recipe_writes_a_file_for_its_rank(monkeypatch):
    torch = Mock()
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setenv("RANK", "3")
    (recipe,) = blocks("docs/explain.md", "python")
    exec(recipe, {})
    (observer,) = torch._C._cuda_attach_out_of_memory_observer.call_args.args
    observer(0, 1, 2, 3)
    torch.cuda.memory._dump_snapshot.assert_called_once_with("oom-rank3.pickle")


def test_every_command_in_the_manual_runs(cli, tmp_path):
    (tmp_path / "snapshot.pickle").write_bytes(failed_snapshot(3 * GIB, GIB))
    (tmp_path / "job.log").write_text(CASES["2023"].text)
    lines = "".join(
        blocks("docs/command-line.md", "sh") + blocks("docs/explain.md", "sh")
    ).splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("snugfit ")]
    assert commands
    for command in commands:
        assert cli(*command[1:]).status == 0, command


@pytest.mark.parametrize(
    ("page", "command"), [("explain.md", ["demo"]), ("command-line.md", ["fit", TRACE])]
)
def test_the_manual_shows_the_real_output(cli, page, command):
    (shown,) = blocks(f"docs/{page}", "text")

    def words(text):
        # These figures move a little whenever the pool is tuned.
        tuned = r"((?:needs?|device:) \d+)\.\d+ GiB( [\d.]+x)?"
        return re.sub(tuned, r"\1", " ".join(text.split()))

    assert words(shown) in words(cli(*command).out)


def code_in(page):
    text = (ROOT / "docs" / page).read_text()
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))))


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_the_manual_shows_every_flag(cli, command):
    flags = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", cli(*command.split(), "--help").out))
    assert flags - code_in("command-line.md") <= {"--epochs", "--nproc-per-node"}  # A job's own.
    assert "--help" in flags


def keys_of(value):
    if isinstance(value, dict):
        return set(value) | keys_of(list(value.values()))
    return set().union(*map(keys_of, value)) if isinstance(value, list) else set()


def test_the_manual_shows_every_json_key(cli, tmp_path):
    leaky = training(2, steps=0)
    for _ in range(8):
        leaky.alloc(MIB, "train.py:7 in main", kind="activations")
        leaky.reading("step")
    for batch in (2, 4):
        (tmp_path / f"b{batch}").write_bytes(bytes(training(batch)))
    commands = [
        ["demo"],
        ["devices"],
        ["explain", bytes(leaky)],
        ["explain", CASES["2023"].text.encode()],
        ["explain", "missing"],
        ["fit", "b2"],
        ["fit", "b2", "b4", "--batch=2,4", "--capacity=2GiB"],
        ["replay", "b2", "--limit=8MiB"],
        ["report", "b2"],
        ["convert", "b2", "-o", "out"],
    ]
    keys = keys_of([cli(*command, "--json").json for command in commands])
    assert {"grown_bytes", "cause", "cautions", "parameters", "error"} <= keys
    assert keys - code_in("command-line.md") == set()
