"""How a pool lives with the interpreter: its collector, its lock, Ctrl-C, fork and exit."""

import gc
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import snugfit

HERE = Path(__file__).parent
STACKS = ["", "mode=regions", "allocator=direct", "guard=on", "guard=on,allocator=direct"]


def run(program, *arguments, status=0):
    command = [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)]
    result = subprocess.run(command, cwd=HERE, capture_output=True, text=True, timeout=60)
    assert result.returncode == status, result.stderr
    return result


def leave_in_a_cycle(buffer):
    cycle = [buffer]
    cycle.append(cycle)


@pytest.fixture
def no_automatic_collection():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_automatic_collection")
@pytest.mark.parametrize("options", STACKS)
def test_garbage_is_collected_before_a_refusal(options, tmp_path):
    pool = snugfit.Pool("simulated", "256MiB", options=options, trace=tmp_path / "run.csv")
    for _ in range(10):
        leave_in_a_cycle(pool.allocate("100MiB"))
    assert pool.stats().failure_count == 0
    assert "failed" not in pool.close_trace().read_text()


@pytest.mark.usefixtures("no_automatic_collection")
def test_a_wake_collects_too_and_a_refusal_collects_once():
    pool = snugfit.Pool("simulated", "64MiB", options="retry_time=100ms")
    group = pool.group()
    kept = pool.allocate("48MiB", group=group)
    group.sleep()
    leave_in_a_cycle(pool.allocate("48MiB"))
    group.wake()

    before = gc.get_stats()[2]["collections"]
    with pytest.raises(snugfit.OutOfMemoryError):
        pool.allocate(kept.size, retry_on_failure=True)
    assert gc.get_stats()[2]["collections"] == before + 1


@pytest.mark.usefixtures("no_automatic_collection")
def test_a_resize_collects_too_and_an_optional_request_never():
    pool = snugfit.Pool("simulated", "64MiB")
    cache = pool.allocate(0, max_bytes="1GiB")
    leave_in_a_cycle(pool.allocate("48MiB"))
    for ask in (pool.allocate, cache.resize):
        with pytest.raises(snugfit.OutOfMemoryError):
            ask("48MiB", optional=True)
    assert (cache.size, pool.stats().live_bytes) == (0, 48 << 20)
    cache.resize("50MiB")
    assert pool.stats().live_bytes == 50 << 20


def test_numpy_collects_garbage_before_a_refusal():
    run("""
        import gc, numpy, snugfit
        gc.disable()
        snugfit.numpy.install(limit="64MiB")
        for _ in range(5):
            cycle = [numpy.empty(40 << 20, numpy.uint8)]
            cycle.append(cycle)
            del cycle
        """)


@pytest.mark.parametrize("options", [*STACKS, "trace={}/run.csv"])
def test_numpy_grows_and_shrinks_arrays_on_any_stack(options, tmp_path, monkeypatch):
    monkeypatch.setenv("SNUGFIT_CONF", options.format(tmp_path))
    run("""
        import numpy, snugfit
        snugfit.numpy.install(limit="64MiB")
        usage = lambda: snugfit.hooks.usage("host")["numpy"].live_bytes
        array, neighbours = numpy.full(100, 5, numpy.uint8), []
        for size in (5000, 3 << 20, 20 << 20, 9 << 20, 100):
            neighbours.append(numpy.empty(array.size, numpy.uint8))
            growth, before = size - array.size, usage()
            array.resize(size, refcheck=False)
            assert usage() == before + growth
            assert array[:100].all() and not array[100:].any()
        del array, neighbours
        array = numpy.full(48 << 20, 5, numpy.uint8)
        array.resize(40 << 20, refcheck=False)  # There is no room for a copy.
        assert array[:100].all()
        assert usage() == snugfit.hooks.shared_pool("host").stats().live_bytes
        """)


# The thread that sends Ctrl-C needs the GIL, and the work outlasts the test. So a wait that keeps
# the lock, or that does not end, times out.
WAITING = """
    import os, queued_work, signal, sys, threading, time, snugfit
    signal.signal(signal.SIGINT, signal.default_int_handler)
    options, wait = sys.argv[1:]
    if "numpy" in wait:
        import numpy
        snugfit.numpy.install(limit="256MiB")
        pool = snugfit.hooks.shared_pool()
    else:
        pool = snugfit.Pool("host", "256MiB", options=options + ",retry_time=1h")
    stream = pool.stream()
    group = pool.group() if "group" in wait else None
    buffer = pool.allocate("200MiB", stream=stream, group=group)
    queued_work.keep_busy(buffer, stream)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        exec(compile(wait, "wait", "exec"))
        time.sleep(0)
        print("it did not wait")
    except KeyboardInterrupt:
        print("interrupted")
    """
WAITS = [
    "pool.allocate('100MiB', retry_on_failure=True)",
    "buffer.free(); pool.allocate('100MiB')",
    "buffer.free(); pool.trim(wait=True)",
    "stream.synchronize()",
    "memoryview(buffer)",
    "del pool, stream, buffer; time.sleep(3600)",
]


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("options", ["", "allocator=direct", "guard=on"])
def test_ctrl_c_ends_a_wait_which_lets_other_threads_run(options, wait):
    assert run(WAITING, options, wait).stdout == "interrupted\n"


def test_ctrl_c_ends_the_wait_before_a_sleep():
    assert run(WAITING, "", "group.sleep()").stdout == "interrupted\n"


def test_ctrl_c_ends_the_wait_of_a_numpy_array():
    wait = "buffer.free()\ntry: numpy.empty(100 << 20, 'u1')\nexcept MemoryError: pass"
    assert run(WAITING, "", wait).stdout == "interrupted\n"


def test_the_exit_after_ctrl_c_does_not_wait_for_queued_work():
    program = """
        import queued_work, signal, snugfit
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pool = snugfit.Pool("host")
        stream = pool.stream()
        buffer = pool.allocate("200MiB", stream=stream)
        queued_work.keep_busy(buffer, stream)
        signal.raise_signal(signal.SIGINT)
        """
    run(program, status=-signal.SIGINT)


def test_an_old_interruption_does_not_spare_a_later_exit_the_guards_check():
    program = """
        import ctypes, queued_work, signal, snugfit
        pool = snugfit.Pool("host", "256MiB", options="guard=on,retry_time=1h")
        stream = pool.stream()
        busy = pool.allocate("200MiB", stream=stream)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            pool.allocate("100MiB", retry_on_failure=True)
        except KeyboardInterrupt:
            pass
        small = pool.allocate(10, stream=stream)
        ctypes.memset(small.address + 10, 0, 1)
        queued_work.fill(busy, stream, times=30)
        """
    assert "write past the end" in run(program).stderr


def test_a_child_that_a_thread_forked_ends_with_that_thread(tmp_path):
    program = """
        import os, sys, threading, snugfit
        pool = snugfit.Pool("host", trace=sys.argv[1])
        thread = threading.Thread(target=lambda: os.fork() or pool.allocate(1 << 20))
        thread.start()
        thread.join()
        sys.exit(os.wait()[1])
        """
    run(program, tmp_path / "run.csv")


def test_a_handler_that_returns_may_use_the_pool_and_the_wait_goes_on():
    run("""
        import signal, snugfit
        pool = snugfit.Pool("simulated", "64MiB", options="retry_time=1h")
        kept = pool.allocate("60MiB")
        signal.signal(signal.SIGALRM, lambda *_: (pool.snapshot(), kept.free()))
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        pool.allocate("32MiB", retry_on_failure=True)
        """)


def test_a_child_forked_during_a_sleep_can_wake_the_group():
    run("""
        import os, queued_work, threading, time, snugfit
        pool = snugfit.Pool("host", "512MiB")
        group, stream = pool.group(), pool.stream()
        kept = pool.allocate(100, group=group)
        memoryview(kept)[0] = 7
        busy = pool.allocate("200MiB", group=group, stream=stream)
        queued_work.keep_busy(busy, stream)
        threading.Thread(target=group.sleep, daemon=True).start()
        while True:
            try:
                memoryview(kept)
            except BufferError:
                break
        if os.fork() == 0:
            group.sleep()
            group.wake()
            os._exit(memoryview(kept)[0])
        os._exit(os.waitstatus_to_exitcode(os.wait()[1]) != 7)
        """)


@pytest.mark.parametrize("options", [*STACKS, "idle_time=1ms", "trace=TRACE"])
def test_a_loaded_program_forks_is_interrupted_and_exits_at_random_points(options, tmp_path):
    options = options.replace("TRACE", str(tmp_path / "run.{pid}.csv"))
    for seed in range(int(os.environ.get("SNUGFIT_TEST_SEEDS", "5"))):
        command = [sys.executable, HERE / "loaded_program.py", options, str(seed)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        expected, _, _ = result.stdout.partition("\n")
        complaints = [line for line in result.stderr.splitlines() if "leak" not in line]
        assert (str(result.returncode), complaints) == (expected, []), f"seed {seed}"
        for trace in tmp_path.glob("*.csv"):
            assert trace.read_text().splitlines()[-1].startswith("end,"), f"seed {seed}"
            trace.unlink()
