"""Text, JSON and progress bars. Nothing that is printed is ever read as markup."""

import argparse
import json
import signal
import sys
import textwrap
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import zip_longest

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from snugfit import Holder
from snugfit._core import format_bytes
from snugfit.diagnosis import open_file
from snugfit.formats import source
from snugfit.log_file import LogFile
from snugfit.run_file import RunFile, open_run
from snugfit.text import count, file_name, holder_name, printable

HOLDERS_SHOWN = 5
HOLDERS_IN_JSON = 20
_WIDEST = 100
_NARROWEST_CELL = 30
_QUIET_SECONDS = 0.3


class Output:
    """Prints the JSON or the text, whichever was asked for."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._json: bool = arguments.json
        self._warnings: list[str] = []
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="backslashreplace")
        self._console = Console(quiet=self._json, highlight=False)
        # In a pipe or a log, lines stay whole so that they can be searched.
        wraps = self._console.is_terminal
        self._console.width = min(self._console.width, _WIDEST) if wraps else 10_000

    def say(
        self, text: str = "", *, lead: str = "", style: str = "bold", wraps: bool = True
    ) -> None:
        line = Text.assemble((printable(lead), style), printable(text))
        self._console.print(line, soft_wrap=not wraps)

    def table(self, rows: Iterable[Sequence[str]], *, right: Sequence[int] = ()) -> None:
        """Lines the cells up. At a terminal, the last of a row wraps under itself."""
        texts = [[printable(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip_longest(*texts, fillvalue="")]
        for row in texts:
            *first, last = (
                cell.rjust(width) if column in right else cell.ljust(width)
                for column, (cell, width) in enumerate(zip(row, widths, strict=False))
            )
            start = "  ".join(["", *first, ""])
            room = max(self._console.width - len(start), _NARROWEST_CELL)
            lines = textwrap.wrap(last, room, break_long_words=False, break_on_hyphens=False)
            text = start + ("\n" + " " * len(start)).join(lines)
            self._console.print(Text(text.rstrip()), soft_wrap=True)

    def holders(
        self,
        title: str,
        holders: list[Holder],
        *,
        is_all: bool = True,
        remarks: Mapping[str, str] | None = None,
    ) -> None:
        if not holders:
            return
        total = sum(holder.bytes for holder in holders)
        self.say()
        self.say(lead=f"{title} ({format_bytes(total)} {'live' if is_all else 'in all'})")
        self.table(
            (
                (
                    format_bytes(holder.bytes),
                    f"{holder.bytes / max(total, 1):.0%}",
                    count(holder.blocks, "block"),
                    *([remarks.get(holder.tag, "")] if remarks else []),
                    holder_name(holder.tag),
                )
                for holder in holders[:HOLDERS_SHOWN]
            ),
            right=(0, 1, 2),
        )

    def result(self, figures: Mapping[str, object], run: RunFile | LogFile | None = None) -> None:
        if run is not None:
            figures = {
                **figures,
                "file": run.path,
                "format": run.source,
                "has_history": run.has_history,
                "trace_device": run.device,
                "trace_devices": run.devices,
                "warnings": self._warnings,
            }
        if self._json:
            print(json.dumps(figures, indent=2))

    def open_run(
        self, arguments: argparse.Namespace, path: str | None = None, *, keep_all: bool = False
    ) -> RunFile:
        with progress_bar("Reading") as progress:
            run = open_run(
                path or arguments.file, arguments.trace_device, progress, keep_all=keep_all
            )
        self._introduce(run)
        return run

    def open_run_or_log(self, arguments: argparse.Namespace) -> RunFile | LogFile:
        with progress_bar("Reading") as progress:
            file = open_file(arguments.file, arguments.trace_device, progress)
        self._introduce(file)
        return file

    def warn(self, file: RunFile | LogFile, warnings: list[str]) -> None:
        self._warnings += warnings
        for warning in warnings:
            print(printable(f"snugfit: warning: {file.path}: {warning}"), file=sys.stderr)

    def _introduce(self, file: RunFile | LogFile) -> None:
        self.warn(file, file.warnings)
        self.say(file.describe(), lead=f"{file_name(file.path)}: ")


def holders_json(holders: list[Holder]) -> list[dict[str, object]]:
    return [asdict(holder) for holder in holders[:HOLDERS_IN_JSON]]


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
