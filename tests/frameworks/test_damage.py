"""Damage that a guard finds fails the job, in whichever process and however that ends."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest
from launch import code, run, snugfit_run

FAILED = "snugfit: the run failed: the guard found damage"
JOB = """
import ctypes, multiprocessing, os, signal, sys, snugfit
import numpy
{start}

def write():
    array = numpy.zeros(1000, numpy.uint8)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(array))  # Not even exit frees it.
    ctypes.memset(array.ctypes.data, 1, {length})

def write_and_hang(pipe):
    write()
    pipe.send("written")
    ctypes.PyDLL(None).sleep(600)  # It keeps the interpreter's lock.

def write_and_allocate(pipe):
    write()
    pipe.send("written")
    while True:
        numpy.empty(1 << 20)  # The signal will often find the guard's lock held.

def worker(method):
    process = multiprocessing.get_context(method).Process(target=write)
    process.start()
    process.join()
    assert process.exitcode == 0

def terminated_worker(method, target=write_and_hang):
    ours, its = multiprocessing.Pipe()
    process = multiprocessing.get_context(method).Process(target=target, args=[its])
    process.start()
    ours.recv()
    process.terminate()
    process.join()
    assert process.exitcode == -signal.SIGTERM

def killed_after_a_free():
    if os.fork() == 0:
        array = numpy.zeros(1000, numpy.uint8)
        ctypes.memset(array.ctypes.data, 1, {length})
        del array
        os.kill(os.getpid(), signal.SIGKILL)
    os.wait()

if __name__ == "__main__":
    {main}
"""
PLACES = [
    "write()",
    "write(); os._exit(0)",
    "worker('fork')",
    "worker('spawn')",
    "terminated_worker('fork')",
    "terminated_worker('spawn')",
    "terminated_worker('fork', write_and_allocate)",
    "killed_after_a_free()",
]


@pytest.fixture(params=["--guard", "SNUGFIT_CONF", "install"])
def guarded_job(request, tmp_path):
    """Runs the job with the guard turned on in one of the ways, and returns its standard error."""

    def launch(main, length, status):
        script, scratch = tmp_path / "job.py", tmp_path / "scratch"
        scratch.mkdir()
        start = "snugfit.numpy.install(guard=True)" if request.param == "install" else ""
        script.write_text(JOB.format(start=start, main=main, length=length))
        env = {"TMPDIR": scratch}
        if request.param == "install":
            result = run(sys.executable, script, env=env, status=status)
        elif request.param == "--guard":
            result = snugfit_run("--guard", script, env=env, status=status)
        else:
            result = snugfit_run(script, env=env | {"SNUGFIT_CONF": "guard=on"}, status=status)
        assert list(scratch.iterdir()) == []
        return result.stderr

    return launch


@pytest.mark.parametrize("place", PLACES)
def test_an_overrun_fails_the_job(guarded_job, place):
    errors = guarded_job(place, length=1001, status=1)
    assert errors.count("write past the end of block") == errors.count(FAILED) == 1
    assert "Traceback" not in errors


def test_a_job_without_damage_passes(guarded_job):
    main = "; ".join(reversed(PLACES))  # Those that end the main process come last.
    assert "the guard found" not in guarded_job(main, length=1000, status=0)


@pytest.mark.parametrize(
    ("end", "status"),
    [
        ("sys.exit(7)", 7),
        ("os._exit(7)", 7),
        ("os.kill(os.getpid(), signal.SIGTERM); os._exit(0)", -signal.SIGTERM),
        ("signal.signal(1, signal.SIG_DFL); os.kill(os.getpid(), 1)", -signal.SIGHUP),
        ("raise KeyboardInterrupt", -signal.SIGINT),
    ],
)
def test_a_jobs_own_failure_is_kept(guarded_job, end, status):
    assert FAILED in guarded_job(f"write(); {end}", length=1001, status=status)


def test_a_program_that_ignores_termination_still_does():
    program = """
        import os, signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        import numpy
        os.kill(os.getpid(), signal.SIGTERM)
        print("alive")
    """
    assert snugfit_run("--guard", *code(program)).stdout == "alive\n"


def test_a_guarded_pool_of_the_jobs_own_fails_the_run():
    program = """
        import ctypes, os, snugfit
        buffer = snugfit.Pool(options="guard=on").allocate(1000)
        if os.fork() == 0:
            ctypes.memset(buffer.address, 1, 1001)
            os._exit(0)
        os.wait()
    """
    assert f"{FAILED} in 1 process" in snugfit_run(*code(program), status=1).stderr


def test_a_job_that_fails_for_damage_still_ends_its_trace(tmp_path):
    start = "snugfit.numpy.install(guard=True, trace='run.csv')"
    run(*code(JOB.format(start=start, main="write()", length=1001)), cwd=tmp_path, status=1)
    assert (tmp_path / "run.csv").read_text().splitlines()[-1].startswith("end,")


@pytest.mark.parametrize("end", ["pass", "os._exit(0)"])
def test_ctrl_c_ends_the_wait_for_the_last_check(end, tmp_path):
    # The guard logs what it finds, and so hangs until somebody reads this pipe.
    os.mkfifo(tmp_path / "log")
    start = (
        "signal.signal(signal.SIGINT, lambda *_: None); "
        "snugfit.numpy.install(guard=True, trace='run.csv')"
    )
    job = code(JOB.format(start=start, main=f"write(); print(flush=True); {end}", length=1001))
    with subprocess.Popen(
        job,
        cwd=tmp_path,
        env=os.environ | {"SNUGFIT_DAMAGE_LOG": "log"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        process.stdout.readline()
        for _ in range(600):  # The job shrugs off those that come before the check.
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
        process.kill()
        assert process.wait() == -signal.SIGINT
        assert b"before its blocks could be checked" in process.stderr.read()
    assert (tmp_path / "run.csv").read_text().splitlines()[-1].startswith("end,")
