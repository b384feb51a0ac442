"""The checks that every hook makes before it takes a framework over, and what it leaves alone."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from snugfit import _core
from snugfit._errors import Error
from snugfit.hooks._lock import ForkSafeLock


class HookError(Error, RuntimeError):
    """A hook cannot be installed. It is no ImportError, which libraries catch and ignore.

    :ivar code: Always "failed_precondition".
    """

    code = "failed_precondition"


_installed: set[str] = set()
_lock = ForkSafeLock()


@contextmanager
def installing(name: str, oldest: tuple[int, int]) -> Iterator[Any]:
    """Yields the framework's module, and counts its hook as installed if the body succeeds."""
    try:
        framework = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise HookError(f"{name} is not installed: run `pip install {name}`") from None

    version = str(getattr(framework, "__version__", "of unknown version"))
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < oldest:
        needed = f"{oldest[0]}.{oldest[1]}"
        raise HookError(f"{name} {version} is too old for snugfit: upgrade it to {needed} or later")

    with _lock:
        if name in _installed:
            raise HookError(
                f"the {name} hook is already installed: call install() once, and not at all "
                "under `snugfit run`"
            )
        try:
            yield framework
        except Error as error:
            if error.code != "unsupported":
                raise
            raise HookError(str(error)) from None
        except Exception as error:
            raise HookError(
                f"{name} {version} is not as its hook expects ({error!r}): upgrade snugfit"
            ) from error
        _installed.add(name)


def note_left_alone(what: str, why: str) -> None:
    """Says once that some memory is not on snugfit: now, and in the summary of `snugfit run`."""
    _core.note_left_alone(what, why.encode(errors="backslashreplace"))
