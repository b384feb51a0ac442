"""`snugfit run` itself, with NumPy as the framework since it starts quickly."""

import os
import pty
import re
import signal
import subprocess
import sys

import pytest
from launch import SNUGFIT, code, hooked_tests, run, snugfit_run

ALLOCATE = "import numpy; numpy.ones(1 << 20)"
WAIT_FOR_SIGNALS = """
    import signal
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    print("ready", flush=True)
    first = signal.sigtimedwait(signal.valid_signals(), 60)
    second = signal.sigtimedwait(signal.valid_signals(), 0.3)
    raise SystemExit(first.si_signo + (100 if second else 0))
"""


def test_numpy():
    hooked_tests("numpy")


@pytest.mark.parametrize("form", [["show.py"], ["-m", "show"], ["--", sys.executable, "show.py"]])
def test_arguments_input_and_status_pass_through(form, tmp_path):
    (tmp_path / "show.py").write_text("import sys; print(sys.argv[1:], input()); sys.exit(7)")
    words = ["--limit", "-m", "--", "a b", "--help"]
    result = snugfit_run("--guard", *form, *words, cwd=tmp_path, input="in", status=7)
    assert result.stdout == f"{words} in\n"


def start(program, **options):
    process = subprocess.Popen([*SNUGFIT, "run", *code(program)], stdout=subprocess.PIPE, **options)
    assert process.stdout.readline() == b"ready\n"
    return process


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_signals_are_forwarded_once(number):
    with start(WAIT_FOR_SIGNALS) as process:
        process.send_signal(number)
        assert process.wait() == number


def test_ctrl_c_arrives_once():
    keyboard, terminal = pty.openpty()
    name = os.ttyname(terminal)
    take_terminal = {"start_new_session": True, "preexec_fn": lambda: os.open(name, os.O_RDWR)}
    with start(WAIT_FOR_SIGNALS, **take_terminal) as process:
        os.write(keyboard, b"\x03")
        assert process.wait() == signal.SIGINT
    os.close(keyboard)
    os.close(terminal)


def test_killing_the_launcher_kills_the_command(tmp_path):
    with start(WAIT_FOR_SIGNALS, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        process.kill()
        process.communicate(timeout=30)  # The pipe stays open while the command lives.


@pytest.mark.parametrize(
    ("number", "words"),
    [(signal.SIGTERM, "numpy: peak live 8."), (signal.SIGKILL, "1 process left no figures")],
)
def test_a_fatal_signal_passes_through_and_is_summarised(number, words):
    program = code(f"{ALLOCATE}; import os; os.kill(os.getpid(), {number:d})")
    assert words in snugfit_run(*program, status=-number).stderr


def test_a_signal_before_the_command_starts_leaves_no_folder(tmp_path):
    program = """
        import os, signal, sys
        from snugfit._cli.main import main
        make_folder = os.mkdir
        os.mkdir = lambda *words: (make_folder(*words), signal.raise_signal(signal.SIGTERM))
        main(["run", "sleep", "600"])
    """
    run(*code(program), env={"TMPDIR": tmp_path}, status=-signal.SIGTERM)
    assert list(tmp_path.iterdir()) == []


def test_the_summary():
    program = f"{ALLOCATE}\ntry: numpy.ones(1 << 30)\nexcept MemoryError: pass"
    result = snugfit_run("--limit", "1GiB", "--limit", "host=64MiB", *code(program))
    assert result.stdout == ""
    assert re.fullmatch(
        r"snugfit: process \d+\n"
        r"  host: peak live 8\.\d+ MiB, held [\d.]+ MiB, resident [\d.]+ MiB, limit 64\.00 MiB, "
        r"1 request refused\n"
        r"    numpy: peak live 8\.\d+ MiB, \d+ allocations\n",
        result.stderr,
    )


def test_dropped_hooks_are_pointed_out():
    assert "nothing ran on snugfit" in snugfit_run(sys.executable, "-E", "-c", ALLOCATE).stderr


def test_the_guard_finds_an_overrun():
    program = "import ctypes, numpy; a = numpy.ones(100); ctypes.memset(a.ctypes.data, 0, 801)"
    assert "guard: 1 damaged block" in snugfit_run("--guard", *code(program), status=1).stderr


def test_an_existing_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"{ALLOCATE}; mark = 'mine'")
    path = os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])
    program = code("import sitecustomize; print(sitecustomize.mark)")
    result = snugfit_run(*program, env={"PYTHONPATH": path})
    assert result.stdout == "mine\n"
    assert "numpy: peak live 8." in result.stderr


def test_nothing_is_imported_early_and_imports_look_as_usual():
    program = """
        import importlib.util, sys
        assert importlib.util.find_spec("torch").loader.is_package("torch")
        assert "snugfit" not in sys.modules
        import snugfit.cupy, snugfit.numpy, snugfit.onnxruntime, snugfit.tensorflow, snugfit.torch
        assert not {"cupy", "numpy", "onnxruntime", "tensorflow", "torch"} & set(sys.modules)
        import numpy
        assert type(numpy.__spec__.loader).__name__ == "SourceFileLoader"
    """
    snugfit_run(*code(program))


def test_no_process_overwrites_anothers_trace(tmp_path):
    program = f"""
        import multiprocessing, subprocess, sys
        child = multiprocessing.get_context("fork").Process(target=exec, args=[{ALLOCATE!r}])
        child.start()
        child.join()
        subprocess.run([sys.executable, "-c", {ALLOCATE!r}], cwd="/")
        {ALLOCATE}
    """
    result = snugfit_run("--trace", "a,b.csv", *code(program), cwd=tmp_path)
    names = sorted(re.sub(r"\d+", "", path.name) for path in tmp_path.iterdir())
    assert names == ["a,b.csv", "a,b.pid.csv", "a,b.pid.csv"]
    assert result.stderr.count("trace: ") == 3
    assert all(str(8 << 20) in path.read_text() for path in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("launcher", "rank", "pattern", "name"),
    [("accelerate", "", "run.csv", "run.csv"), ("torchrun", "0", "run-{rank}.csv", "run-0.csv")],
)
def test_a_launcher_leaves_the_traces_name_to_the_job(launcher, rank, pattern, name, tmp_path):
    (tmp_path / launcher).write_text(
        f"import numpy, os, subprocess; os.environ['RANK'] = {rank!r}\n"
        f"subprocess.run({code(ALLOCATE)!r})"
    )
    snugfit_run("--trace", pattern, sys.executable, tmp_path / launcher, cwd=tmp_path)
    assert [path.name for path in tmp_path.glob("*.csv")] == [name]
    assert str(8 << 20) in (tmp_path / name).read_text()


def test_rank_0_does_not_overwrite_a_process_without_a_rank(tmp_path):
    program = f"""
        import os, subprocess
        for rank in ("", "0"):
            subprocess.run({code(ALLOCATE)!r}, env=os.environ | dict(RANK=rank))
    """
    snugfit_run("--trace", "{rank}.csv", *code(program), cwd=tmp_path)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_trace_replaces_a_trace_and_nothing_else(tmp_path):
    (tmp_path / "train.py").write_text(ALLOCATE)
    for _ in range(2):
        snugfit_run("--trace", "run.csv", "train.py", cwd=tmp_path)
    result = snugfit_run("--trace", "train.py", "train.py", cwd=tmp_path, status=2)
    assert "is not a trace" in result.stderr
    assert (tmp_path / "train.py").read_text() == ALLOCATE


@pytest.mark.parametrize(
    ("words", "variables", "name"),
    [
        (["--trace", "run.csv"], {"RANK": 0}, "run.rank0.csv"),
        ([], {"SNUGFIT_CONF": "trace=run.csv"}, "run.csv"),
    ],
)
def test_a_name_that_only_the_job_knows_is_safe_too(words, variables, name, tmp_path):
    (tmp_path / name).write_text("epoch,loss\n")
    result = snugfit_run(*words, *code(ALLOCATE), env=variables, cwd=tmp_path, status=1)
    assert "is not a trace" in result.stderr
    assert (tmp_path / name).read_text() == "epoch,loss\n"


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ([], 2, "name a script"),
        (["absent.py"], 2, "absent.py: no such script"),
        (["no-such-command"], 127, "cannot run no-such-command"),
        (["/"], 126, "cannot run /"),
        (["--limit", "lots", "true"], 2, "lots"),
        (["--limit", "1GiB,guard", "true"], 2, "one size"),
        (["--limit", "tpu=1GiB", "true"], 2, "'host' or 'cuda'"),
        (["--trace", "absent/run.csv", "true"], 2, "absent/run.csv"),
        (["--trace", "run-{node}.csv", "true"], 2, "not {node}"),
    ],
)
def test_bad_input_gets_one_line(words, status, cause):
    (line,) = run(*SNUGFIT, "run", *words, status=status).stderr.splitlines()
    assert cause in line
