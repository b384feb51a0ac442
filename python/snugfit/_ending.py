"""Has a process do its last acts however it ends, short of SIGKILL, a crash or exec.

It checks its guards, ends its traces, reports to `snugfit run` and removes its scratch files. The
extension does all that, and catches the signals; this module tells it of Python's own ways out.
"""

import atexit
import os
import sys
from pathlib import Path
from types import BuiltinFunctionType
from typing import Any, NoReturn

from snugfit import _core

# What the `signal` module calls, under whatever name a program has imported its functions.
_native_signal: Any = sys.modules["_signal"]
_plain_set_handler = _native_signal.signal
_plain_exit = os._exit
_armed = False


def act_at_every_end() -> None:
    global _armed, _plain_exit
    if _armed:
        return
    _armed = True
    _plain_exit, os._exit = os._exit, _exit
    _native_signal.signal = _set_handler
    atexit.register(_core.act_before_finalising)
    os.register_at_fork(after_in_child=_core.prepare_forked_child)
    _core.catch_fatal_signals()


def watch_trace(stack: _core.Stack) -> None:
    if _core.is_recorded(stack):
        _core.watch_trace(stack)
        act_at_every_end()


def scratch_path(folder: Path, prefix: str) -> Path:
    """A new name. What is made under it is removed if the process is cut short, however soon."""
    path = folder / (prefix + os.urandom(8).hex())
    _core.remove_at_end(os.fsencode(path))
    act_at_every_end()
    return path


def act_before_sigterm_handler() -> None:
    """Call it when a handler has been set that ends the process without Python."""
    if _armed:
        _core.precede_fatal_sigterm_handler()


def _exit(status: int) -> NoReturn:
    """Forked workers end this way, which runs no exit handler."""
    if isinstance(_plain_exit, BuiltinFunctionType):
        _core.act_and_exit(status)  # It need not win the GIL back from a thread that keeps it.
    _plain_exit(_core.act_before_exit(status))


def _set_handler(number: int, handler: object) -> object:
    """Python does not know of our handler, so a program that puts the old one back removes it."""
    previous = _plain_set_handler(number, handler)
    _core.catch_fatal_signals()
    return previous
