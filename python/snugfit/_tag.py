"""The label on all that a thread allocates."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from snugfit import _core
from snugfit._arguments import text


class _OpenScopes(threading.local):
    """In order of opening. Coroutines and generators close theirs in any order."""

    def __init__(self) -> None:
        self.names: dict[object, str] = {}

    def apply(self) -> None:
        _core.set_thread_tag(next(reversed(self.names.values()), ""))


_scopes = _OpenScopes()


@contextmanager
def tag(name: str) -> Iterator[None]:
    """Labels this thread's allocations, in any pool, that name no tag themselves."""
    names, key = _scopes.names, object()
    names[key] = text("name", name)
    try:
        _scopes.apply()
        yield
    finally:
        del names[key]
        _scopes.apply()
