"""Checks that name a bad argument, which the extension's own messages do not."""

import operator
from typing import TypeVar

from snugfit import _core
from snugfit._errors import BadValueError

_Kind = TypeVar("_Kind")


def instance(name: str, value: object, kind: type[_Kind]) -> _Kind:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {_full_name(kind)}, not {_full_name(type(value))}")
    return value


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}".removeprefix("builtins.")


def text(name: str, value: str) -> str:
    """A file name that is not UTF-8 holds surrogates, which the library cannot take."""
    return instance(name, value, str).encode(errors="backslashreplace").decode()


def unsigned(name: str, value: int) -> int:
    try:
        value = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {_full_name(type(value))}") from None
    if not 0 <= value < 1 << 64:
        raise BadValueError(f"{name} must be from 0 to 2**64 - 1, not {value}")
    return value


def size(name: str, value: int | str) -> int:
    return _core.parse_bytes(text(name, value)) if isinstance(value, str) else unsigned(name, value)
