"""A command's answer, as text or as JSON. Nothing that is printed is ever read as markup."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from snugfit._text import printable

_WIDEST = 100
# In less, Rich would break figures apart. A narrower terminal wraps the rows itself.
_NARROWEST_TABLE = 72
_UNLIMITED = 1 << 30


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit with 1, which here means that a replay ran out of memory."""
        raise BrokenPipeError


class Output:
    """Prints the JSON or the text, whichever was asked for."""

    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="backslashreplace")
        self._console = _Console(quiet=as_json, highlight=False)
        # In a pipe or a log, lines stay whole so that they can be searched.
        wraps = self._console.is_terminal
        self._console.width = min(self._console.width, _WIDEST) if wraps else _UNLIMITED

    def say(
        self, text: str = "", *, lead: str = "", style: str = "bold", wraps: bool = True
    ) -> None:
        line = Text.assemble((printable(lead), style), printable(text))
        self._console.print(line, soft_wrap=not wraps)

    def table(self, rows: Iterable[Sequence[str]], *, right: Sequence[int] = ()) -> None:
        """`right` numbers the columns of figures. At a terminal, a long cell wraps under itself."""
        cells = [[Text(printable(cell)) for cell in row] for row in rows]
        columns = (
            Column(justify="right" if number in right else "left", overflow="fold")
            for number in range(max(map(len, cells), default=0))
        )
        table = Table(*columns, box=None, show_header=False, padding=(0, 0, 0, 2))
        for row in cells:
            table.add_row(*row)
        options = self._console.options.update_width(max(self._console.width, _NARROWEST_TABLE))
        # Printing the table itself would leave spaces at the ends of its lines.
        for line in self._console.render_lines(table, options, pad=False):
            self.say("".join(segment.text for segment in line).rstrip(), wraps=False)

    def result(self, figures: Mapping[str, object]) -> None:
        if self._as_json:
            print(json.dumps(figures, indent=2))
