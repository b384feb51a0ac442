"""The label on all that a task or thread allocates."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token

from snugfit import _core
from snugfit._api.arguments import text

_Scopes = tuple[_core.TagScope, ...]

# Outermost first. The extension finds this tuple by its items' type: see context_tag.cpp.
_scopes: ContextVar[_Scopes] = ContextVar("snugfit.tag", default=())


@contextmanager
def tag(name: str) -> Iterator[None]:
    """Labels the allocations of this task or thread, in any pool, that name no tag themselves.

    Tasks that are started inside the block inherit the tag, and keep it after the block ends.
    """
    scope = _core.TagScope(text("name", name))
    token = _scopes.set((*_still_needed(_scopes.get()), scope))
    try:
        yield
    finally:
        _end(scope, token)


def _still_needed(scopes: _Scopes) -> list[_core.TagScope]:
    """Keeps a line of tasks, each started inside its parent's block, from piling up scopes."""
    needed: list[_core.TagScope] = []
    for scope in scopes:
        if scope.ended:
            needed.clear()  # It was inherited and stays for good, so it hides those outside it.
        if not scope.revoked:
            needed.append(scope)
    return needed


def _end(scope: _core.TagScope, token: Token[_Scopes]) -> None:
    """Generators end their blocks in any order, and in any context."""
    others = tuple(other for other in _scopes.get() if other is not scope)
    try:
        _scopes.reset(token)
    except ValueError:
        scope.revoked = True  # The context that opened it is out of reach.
    else:
        scope.ended = True
        _scopes.set(others)
