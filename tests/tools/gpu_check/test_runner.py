"""The runner of `make gpu-check`, on steps that need no driver."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpu_check import ROOT, source
from gpu_check.record import Record
from gpu_check.results import Results, StepResult
from gpu_check.runner import Runner
from gpu_check.step import Step, choose
from gpu_check.training import Measurement
from gpu_check.training.contenders import CONTENDERS, WorkerDiedError, take_turns
from gpu_check.training.race import largest, outcome_of
from gpu_check.training.same_bits import compare

ROW = """echo '{"table": "T", "n": 1}'"""


def shell(name, script, seconds=60, **options):
    return Step(name, seconds, [["sh", "-c", script]], **options)


def run(folder, *steps, seconds=600, on_hardware=False):
    """What is on disk afterwards, by step."""
    unrun = [StepResult(step.name) for step in steps]
    record = Record(folder, Results(on_hardware, None, None, None, False, "", {}, unrun))
    Runner(record, seconds).run(steps)
    return saved_steps(folder)


def saved_steps(folder):
    return {
        step["name"]: step for step in json.loads((folder / "results.json").read_text())["steps"]
    }


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def test_a_failure_costs_only_its_own_step_and_those_that_need_it(tmp_path):
    broken = shell("broken", f"{ROW}; printf 'no \\377 luck\\n' >&2; exit 3")
    steps = run(
        tmp_path,
        broken,
        shell("crashed", "kill -SEGV $$"),
        shell("dependent", "true", after=[broken]),
        shell("free", f"""{ROW}; echo '{{"table": "cut'; {ROW}; echo '{{"note": "fine"}}'"""),
    )
    assert [(step["outcome"], step["note"]) for step in steps.values()] == [
        ("failed", "exit status 3: no \ufffd luck"),
        ("failed", steps["crashed"]["note"]),
        ("not_run", "broken did not pass"),
        ("passed", "fine"),
    ]
    assert "Segmentation fault" in steps["crashed"]["note"]
    assert steps["broken"]["figures"] == {"T": [{"n": 1}]}
    assert steps["free"]["figures"] == {"T": [{"n": 1}, {"n": 1}]}
    assert "broken| no \ufffd luck" in (tmp_path / "gpu-check.log").read_text(encoding="utf-8")


def test_a_missing_piece_skips_its_steps_and_is_named(tmp_path):
    build = shell("build", "exit 1", needs=[lambda: "needs a lathe"])
    steps = run(tmp_path, build, shell("use", "exit 1", after=[build]), shell("other", "true"))
    assert [step["outcome"] for step in steps.values()] == ["skipped", "skipped", "passed"]
    assert steps["use"]["note"] == "needs a lathe"


@pytest.mark.parametrize("prologue", ["", "trap '' TERM;"])
def test_a_step_that_hangs_is_stopped_with_its_children_and_keeps_its_figures(tmp_path, prologue):
    script = f"{prologue} sleep 600 & echo $! > {tmp_path}/pid; {ROW}; wait"
    steps = run(tmp_path, shell("hangs", script, seconds=2), shell("next", "true"))
    assert [step["outcome"] for step in steps.values()] == ["timed_out", "passed"]
    assert steps["hangs"]["figures"] == {"T": [{"n": 1}]}
    eventually(lambda: has_ended(int((tmp_path / "pid").read_text())))


def test_the_deadline_cuts_a_step_short_and_leaves_the_rest(tmp_path):
    steps = run(tmp_path, shell("long", "sleep 600", seconds=600), shell("late", "true"), seconds=1)
    assert [step["outcome"] for step in steps.values()] == ["timed_out", "not_run"]
    assert steps["late"]["note"] == "no time was left"


def test_killed_halfway_it_leaves_whole_results_and_no_process(tmp_path):
    program = f"""
        from pathlib import Path
        from test_runner import ROW, run, shell
        running = shell("running", f"echo $$ > {tmp_path}/pid; {{ROW}}; exec sleep 600")
        run(Path("{tmp_path}"), shell("done", ROW), running, shell("waiting", "true"))
    """
    paths = os.pathsep.join([str(ROOT / "tools"), str(Path(__file__).parent)])
    runner = subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(program)], env=os.environ | {"PYTHONPATH": paths}
    )
    eventually(lambda: (tmp_path / "pid").exists() and saved_steps(tmp_path)["running"]["figures"])
    runner.send_signal(signal.SIGKILL)
    runner.wait()

    steps = saved_steps(tmp_path)
    assert [step["outcome"] for step in steps.values()] == ["passed", "unfinished", "not_run"]
    assert "running| {" in (tmp_path / "gpu-check.log").read_text()
    eventually(lambda: has_ended(int((tmp_path / "pid").read_text())))


def test_a_suite_is_counted_and_its_failures_named(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import pytest\ndef test_a(): pass\ndef test_b(): assert 0\ndef test_c(): pytest.skip()"
    )
    report = tmp_path / "report.xml"
    script = f"cd {tmp_path} && {sys.executable} -m pytest --junitxml {report} test_it.py"
    suite = run(tmp_path, shell("suite", script, junit_report=report))["suite"]
    assert suite["outcome"] == "failed"
    assert suite["figures"] == {
        "Tests": [{"passed": 1, "failed": 1, "skipped": 1}],
        "Failed tests": [{"test": "test_it.test_b"}],
    }
    assert not run(tmp_path, shell("suite", "exit 1", junit_report=report))["suite"]["figures"]


def test_results_from_a_gpu_are_never_overwritten(tmp_path):
    run(tmp_path, shell("rehearsed", "true"))
    run(tmp_path, shell("precious", ROW), on_hardware=True)
    assert list(run(tmp_path, shell("later", "true"))) == ["later"]
    (earlier,) = tmp_path.glob("earlier-*")
    assert saved_steps(earlier)["precious"]["figures"]
    assert "precious" in (earlier / "gpu-check.log").read_text()


def test_steps_are_chosen_by_name_or_family_and_rule_breakers_by_whole_name_alone():
    steps = [shell(name, "") for name in ("card", "race-a", "race-b")]
    steps.append(shell("rule-breaking", "", only_by_name=True))

    def chosen(wanted):
        return [step.name for step in choose(steps, wanted)]

    assert chosen("") == chosen(" Race, card") == ["card", "race-a", "race-b"]
    assert chosen("rule-breaking race-b") == ["race-b", "rule-breaking"]
    for word in ("rule", "rac"):
        with pytest.raises(ValueError, match=f"no step '{word}'.*race-a"):
            chosen(word)


def test_a_copy_without_git_takes_its_commit_from_the_kit(tmp_path, monkeypatch):
    tree, kit = tmp_path / "tree", tmp_path
    tree.mkdir()
    (tree / "file").write_text("one")
    git = "git -c user.name=test -c user.email=test@example.invalid"
    script = f"git init -q && git add . && {git} commit -qm test && git rev-parse HEAD"
    commit = subprocess.check_output(script, shell=True, cwd=tree, text=True).strip()
    monkeypatch.setattr(source, "ROOT", tree)
    assert source.identify(kit) == (commit, False)

    source.write_stamp(kit)
    shutil.rmtree(tree / ".git")
    assert source.identify(kit) == (commit, False)
    (tree / "file").write_text("two")
    assert source.identify(kit) == (commit, True)
    assert source.identify(tmp_path / "no kit") == (None, True)


@pytest.mark.parametrize("guess", [1, 2, 37, 400])
def test_the_search_finds_the_largest_batch_from_any_guess(guess):
    for answer in range(600):
        tried = []

        def fits(batch, answer=answer, tried=tried):
            tried.append(batch)
            return batch <= answer

        assert largest(fits, guess) == answer
        assert min(tried) >= 1 and len(set(tried)) == len(tried) <= 20


def test_only_the_allocator_that_ignores_the_limit_is_judged_by_what_it_reserves():
    rounded_up = Measurement(True, peak_live=95, peak_reserved=101, refusals=0)
    outcomes = [outcome_of(SimpleNamespace(allocator=name), rounded_up, 100) for name in CONTENDERS]
    assert outcomes == ["runs", "runs", "reserves more than the limit", "runs"]


def test_a_workers_crash_costs_only_its_own_figures():
    class Fake:
        def __init__(self, allocator):
            self.allocator, self._process = allocator, subprocess.Popen(["true"])

    turns = []

    def turn(worker):
        turns.append(worker.allocator)
        if worker.allocator == "a":
            raise WorkerDiedError("a died")

    assert take_turns([Fake("a"), Fake("b")], turn, turn) == ["a died"]
    assert turns == ["a", "b", "b"]


def test_different_bits_are_excused_only_by_a_refusal():
    def trained(digest, refusals=0):
        return Measurement(digest is not None, 1, 1, refusals, digest=digest)

    assert compare(trained("a"), trained("a", refusals=1)) == "the same"
    assert compare(trained("a"), trained("b")) == "different"
    assert compare(trained("a"), trained("b", refusals=1)).startswith("not compared")
    assert compare(trained("a"), trained(None, refusals=1)).startswith("not compared")
