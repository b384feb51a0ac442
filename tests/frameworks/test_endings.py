"""However a process ends, short of SIGKILL, its trace is whole and its status is its own."""

import os
import signal
import subprocess

import pytest
from launch import SNUGFIT, code, heed_signals, run, snugfit_run

JOB = """
import ctypes, multiprocessing, os, signal, sys, threading, snugfit
import numpy
{start}
kept = [allocate(1000) for _ in range(500)]

def die_of(number):
    os.kill(os.getpid(), number)
    print("went on", flush=True)

def clean_up_and_die(number, frame):
    signal.signal(number, signal.SIG_DFL)
    die_of(number)

{main}
"""
STARTS = {
    "run": "allocate = numpy.empty",
    "install": "snugfit.numpy.install(trace='run.csv'); allocate = numpy.empty",
    "pool": "allocate = snugfit.Pool(trace='run.csv').allocate\n"
    "ctypes.pythonapi.Py_IncRef(ctypes.py_object(allocate))  # Not even exit frees it.",
}


def is_whole(trace):
    return trace.read_text().splitlines()[-1].startswith("end,")


def command(way, main):
    job = code(JOB.format(start=STARTS[way], main=main))
    return [*SNUGFIT, "run", "--trace", "run.csv", *job] if way == "run" else job


@pytest.mark.parametrize("way", STARTS)
@pytest.mark.parametrize(
    ("end", "status"),
    [
        ("die_of(signal.SIGINT)", -signal.SIGINT),
        ("die_of(signal.SIGTERM)", -signal.SIGTERM),
        ("die_of(signal.SIGHUP)", -signal.SIGHUP),
        ("os._exit(7)", 7),
        ("signal.signal(signal.SIGINT, signal.SIG_DFL); die_of(signal.SIGINT)", -signal.SIGINT),
        ("signal.signal(signal.SIGTERM, clean_up_and_die); die_of(15)", -signal.SIGTERM),
        ("threading.Thread(target=os._exit, args=[7]).start(); signal.pause()", 7),
    ],
)
def test_the_trace_is_ended(way, end, status, tmp_path):
    assert run(*command(way, end), cwd=tmp_path, status=status).stdout == ""
    assert is_whole(tmp_path / "run.csv")
    assert (tmp_path / "run.csv").read_text().count("\nalloc,") >= 500


@pytest.mark.parametrize("work", ["ctypes.PyDLL(None).sleep(600)", "allocate(1 << 20)"])
def test_a_busy_process_ends_its_trace_when_terminated(work, tmp_path):
    job = command("run", f"print(flush=True)\nwhile True: {work}")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(job, cwd=tmp_path, preexec_fn=heed_signals, **pipes) as process:
        process.stdout.readline()
        process.terminate()
        assert b"numpy: peak live" in process.stderr.read()
        assert process.wait() == -signal.SIGTERM
    assert is_whole(tmp_path / "run.csv")


@pytest.mark.parametrize("order", ["{handle}; import numpy", "import numpy; {handle}"])
def test_a_program_that_handles_termination_still_does(order, tmp_path):
    start = order.format(handle="signal.signal(signal.SIGTERM, lambda *_: print('handled'))")
    program = code(f"import signal; {start}; signal.raise_signal(15); numpy.empty(4711, 'u1')")
    assert snugfit_run("--trace", "run.csv", *program, cwd=tmp_path).stdout == "handled\n"
    assert ",4711," in (tmp_path / "run.csv").read_text()


def test_a_trace_that_nobody_reads_does_not_keep_a_terminated_process_alive(tmp_path):
    os.mkfifo(tmp_path / "run.csv")
    main = """
filler = os.open("run.csv", os.O_WRONLY | os.O_NONBLOCK)
try:
    while True: os.write(filler, b"#")
except BlockingIOError:
    os.kill(os.getpid(), signal.SIGTERM)
    signal.pause()
"""
    unread = os.open(tmp_path / "run.csv", os.O_RDWR)
    assert run(*command("pool", main), cwd=tmp_path, status=-signal.SIGTERM).stderr == ""
    os.close(unread)


def test_exit_can_still_be_sent_to_a_worker():
    program = """
        import multiprocessing, numpy, os
        worker = multiprocessing.get_context("spawn").Process(target=os._exit, args=[7])
        worker.start()
        worker.join()
        print(worker.exitcode)
    """
    assert snugfit_run(*code(program)).stdout == "7\n"


def test_another_wrapper_of_exit_still_runs(tmp_path):
    program = """
        import os, snugfit
        plain_exit = os._exit
        os._exit = lambda status: (print("wrapped", flush=True), plain_exit(status))
        pool = snugfit.Pool(trace="run.csv")
        os._exit(7)
    """
    assert run(*code(program), cwd=tmp_path, status=7).stdout == "wrapped\n"
    assert is_whole(tmp_path / "run.csv")
