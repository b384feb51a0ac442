"""The progress bar of long work."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from snugfit._readers.formats import source

_QUIET_SECONDS = 0.3


class _ConsoleWithCursor(Console):
    """Never hides the cursor, since a process that is killed or stopped could not show it again."""

    def show_cursor(self, show: bool = True) -> bool:
        return False


def _start_without_signals(bar: Progress) -> None:
    """The bar's thread must not take a signal that the main thread holds off to publish a draft."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        bar.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def progress_bar(activity: str) -> Iterator[source.Progress]:
    """Appears on standard error, if that is a terminal, once the work has taken a moment."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    bar = Progress(
        TextColumn(activity),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=_ConsoleWithCursor(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(activity, total=None)
    appears_at = time.monotonic() + _QUIET_SECONDS

    def update(done: int, total: int) -> None:
        # Work comes in several passes, and a task that reaches its total stops its clock.
        bar.update(task, completed=done, total=total + 1 if total else None)
        if time.monotonic() >= appears_at and not bar.live.is_started:
            _start_without_signals(bar)

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()
