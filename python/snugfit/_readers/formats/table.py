"""Other tools' CSV files, as spreadsheets and people save them."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from snugfit import _core
from snugfit._errors import BadValueError
from snugfit._readers.formats.source import MAX_TABLE_BYTES, Source, lines_of

_DELIMITERS = ",;\t|"
_LINE_END = re.compile(r"\r\n|\r|\n")
_HAS_CONTENT = re.compile(r'[^\s,;|"]')


@dataclass(frozen=True)
class Header:
    """A row that may name the columns. Its names are trimmed and in lower case."""

    line: int
    delimiter: str
    names: list[str]


def opening_rows(text: str) -> Iterator[Header]:
    """Each of the first rows that is not blank, split at each delimiter in turn."""
    lines = (item for item in enumerate(_LINE_END.split(text), 1) if _HAS_CONTENT.search(item[1]))
    for number, line in islice(lines, _core.MAX_TRACE_TITLE_ROWS):
        if len(line) > _core.MAX_TRACE_ROW_BYTES or "\0" in line:
            return
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            yield Header(number, delimiter, [cell.strip().lower() for cell in cells])


class Table:
    """The rows beneath a header."""

    def __init__(self, source: Source, header: Header) -> None:
        self._header = header
        lines = lines_of(source.text(MAX_TABLE_BYTES), _core.MAX_TRACE_ROW_BYTES)
        self._rows = csv.reader(
            islice(lines, header.line, None),
            delimiter=header.delimiter,
            skipinitialspace=True,
            strict=True,
        )

    @property
    def line(self) -> int:
        return self._header.line + self._rows.line_num

    def error(self, message: str) -> BadValueError:
        return BadValueError(f"line {self.line}: {message}")

    def find(self, *aliases: str) -> int | None:
        """The column that has one of these names."""
        found = [index for index, name in enumerate(self._header.names) if name in aliases]
        if len(found) > 1:
            raise self.error(f"the header has two '{aliases[0]}' columns")
        return found[0] if found else None

    def require(self, *aliases: str) -> int:
        column = self.find(*aliases)
        if column is None:
            raise self.error(f"the header has no '{aliases[0]}' column")
        return column

    def rows(self) -> Iterator[list[str]]:
        """Rows as wide as the header, without blank ones and comments."""
        width = len(self._header.names)
        try:
            for row in self._rows:
                if not "".join(row).strip() or row[0].startswith("# "):
                    continue
                if len(row) != width:
                    if "".join(row[width:]).strip():
                        raise self.error("the row has more cells than the header")
                    row += [""] * (width - len(row))
                yield row
        except csv.Error as error:
            raise self.error(f"the row is not valid CSV ({error})") from None

    def ends_mid_line(self) -> bool:
        """Whether the row just read is the last, with no line end. It ends the reading."""
        return next(self._rows, None) is None

    def number(self, row: list[str], column: int, *, signed: bool = False) -> int:
        cell = row[column]
        if cell.isdecimal() and len(cell) < 19:
            return int(cell)
        cell = cell.strip()
        name = self._header.names[column]
        if not cell:
            raise self.error(f"{name} is missing")
        negative = signed and cell.startswith("-")
        try:
            value = _core.parse_number(
                cell[negative:], "," if self._header.delimiter == ";" else "."
            )
        except BadValueError as error:
            raise self.error(f"{name} '{cell[:60]}' {error}") from None
        return -value if negative else value
