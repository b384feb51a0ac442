"""The checks that every hook makes before it takes a framework over."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from snugfit._errors import Error
from snugfit.hooks import _data_loader
from snugfit.hooks._lock import ForkSafeLock


class HookError(Error, RuntimeError):
    """A hook cannot be installed. It is no ImportError, which libraries catch and ignore."""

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
        raise HookError(
            f"{name} {version} is too old for snugfit: run `pip install '{name}>={needed}'`"
        )

    with _lock:
        if name in _installed:
            raise HookError(
                f"the {name} hook is already installed: call install() once, and not at all "
                "under `snugfit run`"
            )
        yield framework
        _installed.add(name)
        if name == "torch":
            _data_loader.let_workers_end_properly()
