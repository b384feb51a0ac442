"""Forks, is interrupted and exits at random points, while its threads keep a nearly full pool busy.

It takes an option string and a seed, prints the status that it means to end with, and complains on
standard error.
"""

import contextlib
import gc
import os
import random
import signal
import sys
import threading
import time
import warnings

import queued_work

import snugfit

MIB = 1 << 20
options, seed = sys.argv[1], int(sys.argv[2])
has_groups = "direct" not in options and "regions" not in options
pool = snugfit.Pool("host", "48MiB", options=f"retry_time=30ms,quarantine=4MiB,{options}")
group = pool.group() if has_groups else None
treasure = pool.allocate(5 * MIB, group=group)
memoryview(treasure)[-1] = 7


def use_a_stream(dice):
    stream = pool.stream()
    size = dice.randrange(1, 16 * MIB)
    with pool.allocate(size, stream=stream, retry_on_failure=dice.random() < 0.5) as buffer:
        queued_work.fill(buffer, stream, times=dice.randrange(4))
        if dice.random() < 0.3:
            assert memoryview(buffer).nbytes == size
    if dice.random() < 0.3:
        stream.synchronize()


def leave_garbage(dice):
    cycle = [pool.allocate(dice.randrange(1, 8 * MIB))]
    cycle.append(cycle)


def sleep_or_wake(dice):
    try:
        if group is not None:
            dice.choice([group.sleep, group.wake])()
    except snugfit.Error as error:
        if "another thread" not in str(error):
            raise


def drop_a_pool(dice):
    other = snugfit.Pool("host", "8MiB", options=options + ",trace=off")
    stream = other.stream()
    queued_work.fill(other.allocate(4 * MIB, stream=stream), stream, times=dice.randrange(4))


CALLS = [
    use_a_stream,
    use_a_stream,
    use_a_stream,
    leave_garbage,
    sleep_or_wake,
    drop_a_pool,
    lambda dice: pool.trim(wait=dice.random() < 0.5),
    lambda dice: (pool.snapshot(), pool.stats(), pool.reset_peaks()),
    lambda dice: pool.allocate(100 * MIB),
]


def make_a_call(dice):
    with contextlib.suppress(snugfit.OutOfMemoryError):
        dice.choice(CALLS)(dice)


def keep_calling(dice):
    while True:
        make_a_call(dice)


def check_the_child(dice):
    """The other threads' blocks may be live for good, so a refusal is still right."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(60)
    for _ in range(20):
        make_a_call(dice)
    gc.collect()
    pool.trim(wait=True)
    with contextlib.suppress(snugfit.OutOfMemoryError):
        if group is not None:
            group.wake()
        assert memoryview(treasure)[-1] == 7


def fork(dice):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child == 0:
        try:
            check_the_child(dice)
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def be_interrupted(dice):
    """By a timer, which Python treats as it does Ctrl-C."""

    def interrupt(*_):
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt)
    with contextlib.suppress(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, dice.uniform(0.001, 0.03))
        keep_calling(dice)


def die_of_ctrl_c():
    sys.excepthook = lambda *_: None
    raise KeyboardInterrupt


dice = random.Random(seed)
status, end = [
    (0, lambda: None),
    (3, lambda: sys.exit(3)),
    (-signal.SIGINT, die_of_ctrl_c),
    (4, lambda: os._exit(4)),
    (-signal.SIGTERM, lambda: os.kill(os.getpid(), signal.SIGTERM)),
][seed % 5]
print(int(status), flush=True)
for index in range(3):
    threading.Thread(
        target=keep_calling, args=[random.Random(3 * seed + index)], daemon=True
    ).start()
for _ in range(8):
    time.sleep(dice.uniform(0, 0.01))
    dice.choice([fork, be_interrupted])(dice)
end()
