"""A lock that a forked child does not find held by a thread that it lacks."""

import os
import threading


class ForkSafeLock:
    """Re-entrant. A fork does not wait for it, since it may be held while a shim compiles."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=self._forget_other_threads)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _forget_other_threads(self) -> None:
        if self._lock.acquire(blocking=False):  # It is free, or the forking thread's own.
            self._lock.release()
        else:
            self._lock = threading.RLock()
