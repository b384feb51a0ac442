"""Which files a recording may replace, where that takes more than one process to show."""

import os
import subprocess
import sys

import pytest

import snugfit


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def recorder(tag):
    """The command of a process that records one block to run.csv."""
    program = f"import snugfit; snugfit.Pool(trace='run.csv').allocate(8, tag={tag!r})"
    return [sys.executable, "-c", program]


def tags(folder):
    """The tag of each trace's block; that of run.csv first."""
    paths = sorted(folder.glob("run*.csv"), key=lambda path: (len(path.name), path.name))
    rows = (line.split(",") for path in paths for line in path.read_text().splitlines())
    return [row[5] for row in rows if row[0] == "alloc"]


@pytest.mark.parametrize(
    ("arguments", "variable"),
    [({"trace": "run.csv"}, ""), ({"options": "trace=run.csv"}, ""), ({}, "trace=run.csv")],
)
def test_no_route_empties_another_file(arguments, variable, tmp_path, monkeypatch):
    monkeypatch.setenv("SNUGFIT_CONF", variable)
    (tmp_path / "run.csv").write_text("epoch,loss\n")
    with pytest.raises(ValueError, match="not a trace"):
        snugfit.Pool(**arguments)
    assert (tmp_path / "run.csv").read_text() == "epoch,loss\n"


def test_a_job_replaces_an_earlier_ones_trace_even_before_it_is_reaped(tmp_path):
    subprocess.run(recorder("first"), check=True)
    with subprocess.Popen(recorder("second")) as second:
        os.waitid(os.P_PID, second.pid, os.WEXITED | os.WNOWAIT)
        subprocess.run(recorder("third"), check=True)
    assert tags(tmp_path) == ["third"]


def test_a_child_keeps_its_parents_finished_trace_and_says_so(tmp_path):
    pool = snugfit.Pool(trace="run.csv")
    pool.allocate(8, tag="parent")
    pool.close_trace()
    child = subprocess.run(recorder("child"), check=True, capture_output=True, text=True)
    assert tags(tmp_path) == ["parent", "child"]
    assert "'run.csv' holds a running job's trace; recording to 'run." in child.stderr


def test_the_processes_of_one_run_keep_each_others_traces(tmp_path):
    program = f"from subprocess import run; run({recorder('first')}); run({recorder('second')})"
    command = [sys.executable, "-m", "snugfit", "run", sys.executable, "-c", program]
    subprocess.run(command, check=True)
    assert tags(tmp_path) == ["first", "second"]
    subprocess.run([*command[:4], *recorder("next run")], check=True)
    assert tags(tmp_path) == ["next run", "second"]


def test_spawned_workers_keep_each_others_traces(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import multiprocessing, snugfit\n"
        "def work():\n"
        "    snugfit.Pool(trace='worker.csv').allocate(1).free()\n"
        "if __name__ == '__main__':\n"
        "    for _ in range(2):\n"
        "        worker = multiprocessing.get_context('spawn').Process(target=work)\n"
        "        worker.start()\n"
        "        worker.join()\n"
    )
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("worker*.csv"))) == 2
