"""Forked workers in the summary of `snugfit run`, and their traces."""

import json
import os
import re

import pytest
from launch import code, snugfit_run

from snugfit._run import reports

JOB = """
import multiprocessing, os, signal, subprocess, sys
import numpy

def refuse():
    try:
        numpy.empty(1 << 30, "u1")
    except MemoryError:
        pass

def work(barrier=None):
    numpy.empty(8 << 20, "u1")
    refuse()
    if barrier:
        barrier.wait()  # So each worker gets one task.

def fork(*steps, times=3):
    for _ in range(times):
        if os.fork() == 0:
            for step in steps:
                step()
            os._exit(0)
        os.wait()

def pool(method):
    context = multiprocessing.get_context(method)
    context.set_forkserver_preload(["numpy"])
    barrier = context.Barrier(4)
    with context.Pool(3, initializer=work, initargs=[barrier]):
        barrier.wait()

def die_of(number):
    return lambda: (os.kill(os.getpid(), number), signal.pause())

if __name__ == "__main__":
    {main}
"""
THREE_WORKERS = (
    r"snugfit: 3 forked workers of process \d+\n"
    r"  host: peak live 8\.00 MiB( above [\d.]+ \w+ inherited)?, limit 256\.00 MiB, "
    r"3 requests refused in 3 workers\n"
    r"    numpy: peak live 8\.00 MiB, 3 allocations\n"
)


@pytest.fixture
def summary(tmp_path):
    def launch(main, *options, **more):
        (tmp_path / "job.py").write_text(JOB.format(main=main))
        return snugfit_run(
            "--limit", "host=256MiB", *options, "job.py", cwd=tmp_path, **more
        ).stderr

    return launch


def whole_traces(folder):
    last_rows = [path.read_text().splitlines()[-1] for path in folder.glob("*.csv")]
    assert all(row.startswith("end,") for row in last_rows)
    return len(last_rows)


@pytest.mark.parametrize(
    "main",
    [
        "fork(work)",
        "fork(work, sys.exit)",
        "fork(work, die_of(signal.SIGTERM))",
        "fork(lambda: fork(work), times=1)",
        "pool('fork')",
        "pool('forkserver'); multiprocessing.forkserver._forkserver._stop()",
    ],
)
def test_workers_are_counted_and_end_their_traces(summary, main, tmp_path):
    text = summary(main, "--trace", "{pid}.csv")
    assert re.search(THREE_WORKERS + r"(    trace: \S+\n){3}", text), text
    assert "left no figures" not in text
    assert whole_traces(tmp_path) >= 4


def test_what_a_worker_inherits_is_not_its_own(summary):
    main = "numpy.empty(100 << 20, 'u1'); kept = numpy.empty(32 << 20, 'u1'); refuse(); fork(work)"
    text = summary(main, "--trace", "run.csv")
    parent = (
        r"snugfit: process \d+\n  host: peak live 100\.00 MiB, .*, 1 request refused\n"
        r"    numpy: peak live 100\.00 MiB, 2 allocations\n    trace: \S+/run\.csv\n"
    )
    assert re.fullmatch(parent + THREE_WORKERS, text), text
    assert "above 32.00 MiB inherited" in text


@pytest.mark.parametrize(
    "main",
    [
        "fork()",
        "fork(sys.exit)",
        "fork(die_of(signal.SIGKILL))",
        "fork(lambda: os.execvp('true', ['true']))",
        "subprocess.run('true', preexec_fn=os.getpid)",
    ],
)
def test_a_fork_that_allocates_nothing_is_left_out(summary, main, tmp_path):
    assert summary(f"work(); {main}", "--trace", "{pid}.csv").count("snugfit:") == 1
    assert whole_traces(tmp_path) == 1


def test_a_killed_workers_refusal_is_not_hidden(summary):
    main = "fork(work, die_of(9), times=1); fork(lambda: numpy.empty(8), die_of(9), times=2)"
    assert summary(main) == (
        "snugfit: 3 processes left no figures: killed or still running; 1 had requests refused\n"
    )


def test_hundreds_of_workers_make_a_short_summary(summary):
    main = "fork(lambda: numpy.empty(64 << 20, 'u1'), times=300); fork(refuse, times=1)"
    text = summary(main, "--trace", "{pid}.csv")
    assert "301 forked workers" in text and "1 request refused in 1 worker\n" in text
    assert len(text.splitlines()) < 10


def test_processes_that_are_not_shown_hide_no_refusal(summary):
    child = "import job; job.refuse()"
    text = summary(f"[subprocess.run([sys.executable, '-c', {child!r}]) for _ in range(10)]")
    assert text.count(", 1 request refused") == 8
    assert "2 more processes not shown, with 2 requests refused" in text


def test_processes_with_the_same_id_are_told_apart(summary):
    again = "os.execv(sys.executable, [sys.executable, '-c', 'import job; job.work()'])"
    text = summary(f"refuse(); {again}")
    assert "1 request refused" in text
    assert "1 process left no figures: killed or still running; 1 had requests refused" in text


def test_a_process_that_ends_just_after_the_command_is_waited_for(tmp_path, monkeypatch):
    begun = {"id": "a", "pid": os.getpid()}
    path = tmp_path / "reports"
    path.write_text(json.dumps(begun) + '\n{"id": "cut sh')
    ended = path.read_text() + "\n" + json.dumps(begun | {"pools": {}})
    monkeypatch.setattr(reports, "_GRACE_SECONDS", 600)
    monkeypatch.setattr(reports.time, "sleep", lambda _: path.write_text(ended))
    assert reports.collect(path) == [begun | {"pools": {}}]


def test_any_name_of_a_trace_reaches_the_summary(summary):
    assert 'é "\\ \\x01' in summary("work()", "--trace", 'é "\\ \x01\udcff.csv')


@pytest.mark.parametrize("persistent", [False, True])
def test_data_loader_workers(persistent, torch_release, tmp_path):
    program = f"""
        import torch
        def collate(batch):
            return int(torch.ones(8 << 20, dtype=torch.uint8)[0])
        loader = torch.utils.data.DataLoader(
            range(4), num_workers=2, collate_fn=collate, persistent_workers={persistent})
        assert sum(loader) == 4
    """
    words = ["--trace", "{pid}.csv", *code(program)]
    text = snugfit_run(*words, env=torch_release, cwd=tmp_path).stderr
    assert "2 forked workers" in text and "torch: peak live 8.00 MiB" in text
    assert "left no figures" not in text and "Error" not in text
    assert whole_traces(tmp_path) == 3


def test_a_worker_reports_nothing_of_a_gpu_that_it_cannot_use(summary, stand_in_gpus, tmp_path):
    main = """import contextlib, snugfit
    gpu = snugfit.hooks.shared_pool("cuda:0")
    kept = gpu.allocate(1000)
    def try_gpu():
        with contextlib.suppress(snugfit.Error):
            gpu.allocate(1000)
    fork(work, try_gpu)"""
    text = summary(main, "--guard", "--trace", "{pid}.csv", env=stand_in_gpus)
    assert re.search(THREE_WORKERS, text), text
    assert text.count("cuda:0:") == 1 and "trouble" not in text
    assert whole_traces(tmp_path) == 5
