"""Runs a command as if it had replaced this process, yet lets us speak after it ends."""

import ctypes
import os
import resource
import signal
import subprocess
from collections.abc import Mapping, Sequence
from signal import Signals
from typing import NoReturn

FORWARDED = {
    Signals.SIGALRM,
    Signals.SIGHUP,
    Signals.SIGINT,
    Signals.SIGQUIT,
    Signals.SIGTERM,
    Signals.SIGUSR1,
    Signals.SIGUSR2,
}
WATCHED = FORWARDED | {Signals.SIGCHLD}
PR_SET_PDEATHSIG = 1


def hold_signals() -> set[int | Signals]:
    """From now on they wait for `supervise`. Returns the mask that the command is to start with.

    They stay blocked to the end: a late one must not replace the command's status with its own.
    """
    signal.signal(Signals.SIGCHLD, signal.SIG_DFL)
    return signal.pthread_sigmask(signal.SIG_BLOCK, WATCHED)


def supervise(
    command: Sequence[str], environment: Mapping[str, str], mask: set[int | Signals]
) -> int:
    """Returns the exit status, or minus the fatal signal. Raises OSError if it cannot start."""
    prctl = ctypes.CDLL(None).prctl

    def prepare_child() -> None:
        # SIGKILL cannot be forwarded, so the kernel is asked to.
        prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(Signals.SIGKILL))
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    # Not even the terminal can have sent these to a command that had not started.
    early = FORWARDED & signal.sigpending()
    for number in early:
        signal.sigwait({number})
    child = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare_child)
    for number in early:
        child.send_signal(number)
    while child.poll() is None:
        received = signal.sigwaitinfo(WATCHED)
        if received.si_signo in FORWARDED and not _reached_child(received, child.pid):
            child.send_signal(received.si_signo)
    return child.returncode


def _reached_child(received: signal.struct_siginfo, child: int) -> bool:
    """The terminal signals the whole foreground group, but hangs up on the session leader alone."""
    if received.si_code <= 0:
        return received.si_pid == child
    return received.si_signo != Signals.SIGHUP or os.getsid(0) != os.getpid()


def die_of(number: int) -> NoReturn:
    """Ends by the command's signal, so that a shell's loop stops on Ctrl-C as it would have."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != Signals.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    os.kill(os.getpid(), number)
    os._exit(128 + number)  # A container's first process survives its own signals.
