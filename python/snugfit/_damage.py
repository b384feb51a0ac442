"""Makes a job fail if a guard finds damage in any of its processes.

Each guard adds its process's id to one log as soon as it finds any. The log's owner, which is
`snugfit run` or else the process that installed the hooks, reads it at the end.
"""

import os
from pathlib import Path

from snugfit import _core, _ending

VARIABLE = "SNUGFIT_DAMAGE_LOG"


def watch_pool(stack: _core.Stack) -> None:
    """A pool's user hears of damage from `free`, so it fails only a job that has a log already."""
    if _core.is_guarded(stack) and _has_log():
        _core.watch_guard(stack)
        _ending.act_at_every_end()


def watch_shared_pools() -> None:
    """A framework's frees cannot fail, so the exit status is all that can tell of damage."""
    _ending.act_at_every_end()
    if not _has_log():
        import tempfile  # Slow to import, and seldom needed.

        path = _ending.scratch_path(Path(tempfile.gettempdir()), "snugfit-damage-")
        _core.own_damage_log(os.fsencode(path))
        path.touch(0o600, exist_ok=False)
        os.environ[VARIABLE] = str(path)


def _has_log() -> bool:
    return os.access(os.environ.get(VARIABLE, ""), os.W_OK)
