"""Makes a job fail if a guard finds damage in any of its processes.

Each guard adds its process's id to one log as soon as it finds any. The log's owner, which is
`snugfit run` or else the process that installed the hooks, reads it at the end.
"""

import atexit
import functools
import os
from pathlib import Path
from typing import NoReturn

from snugfit import _core

VARIABLE = "SNUGFIT_DAMAGE_LOG"


def damaged_processes(log: Path) -> list[int]:
    try:
        return sorted(set(map(int, log.read_bytes().split())))
    except FileNotFoundError:  # The job emptied the temporary folder.
        return []


def watch_pool(stack: _core.Stack) -> None:
    """A pool's user hears of damage from `free`, so it fails only a job that has a log already."""
    if _core.is_guarded(stack) and _has_log():
        _core.watch_guard(stack)
        _check_at_every_end()


def watch_shared_pools() -> None:
    """A framework's frees cannot fail, so the exit status is all that can tell of damage."""
    if not _has_log():
        import tempfile  # Slow to import, and seldom needed.

        descriptor, path = tempfile.mkstemp(prefix="snugfit-damage-")
        os.close(descriptor)
        _core.own_damage_log(os.fsencode(path))
        os.environ[VARIABLE] = path
    _check_at_every_end()


def _has_log() -> bool:
    return os.access(os.environ.get(VARIABLE, ""), os.W_OK)


@functools.cache
def _check_at_every_end() -> None:
    """Damage to a block that is never freed is found only by looking."""
    plain_exit = os._exit

    # Forked workers end this way, which runs no exit handler.
    def checked_exit(status: int) -> NoReturn:
        plain_exit(_core.check_guards_at_hasty_exit(status))

    os._exit = checked_exit
    atexit.register(_core.check_guards_at_exit)
    _core.check_guards_at_termination()
    os.register_at_fork(after_in_child=_core.check_guards_at_termination)
