"""Runs a command so that nothing it starts outlives its time limit, or this process."""

import contextlib
import ctypes
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO

from gpu_check import ROOT

GRACE_SECONDS = 3
PR_SET_PDEATHSIG = 1

Listener = Callable[[str], None]


def run_limited(
    command: Sequence[object],
    environment: Mapping[str, str],
    seconds: float,
    on_output: Listener,
    on_error: Listener,
) -> int | None:
    """The exit status, or None if time ran out. The listeners hear each line as it comes."""
    if seconds <= 0:
        return None
    prctl = ctypes.CDLL(None).prctl
    deadline = time.monotonic() + seconds
    # `timeout` signals the command's whole process group, even once this process has been killed.
    process = subprocess.Popen(
        ["timeout", f"--kill-after={GRACE_SECONDS}", str(seconds), *map(str, command)],
        cwd=ROOT,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
        preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM)),
    )
    readers = [
        threading.Thread(target=_relay, args=pair, daemon=True)
        for pair in ((process.stdout, on_output), (process.stderr, on_error))
    ]
    try:
        for reader in readers:
            reader.start()
        status = process.wait()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    ended = time.monotonic()
    # A process that is stuck in the driver cannot die, and keeps its pipes open.
    for reader in readers:
        reader.join(ended + GRACE_SECONDS - time.monotonic())
    return None if status != 0 and ended >= deadline else status


def _relay(pipe: IO[str], listener: Listener) -> None:
    with pipe:
        for line in pipe:
            listener(line.rstrip("\n"))
