"""MiniMalloc's table of buffers and their half-open lifetimes."""

import re
from collections.abc import Iterator

from snugfit import _core
from snugfit._errors import BadValueError
from snugfit._readers.formats.format import TableFormat
from snugfit._readers.formats.history import add_note, warn
from snugfit._readers.formats.lifetimes import Lifetimes
from snugfit._readers.formats.source import Progress, Source
from snugfit._readers.formats.table import Header, Table
from snugfit._text import count

_ID = ("id", "buffer", "buffer_id")
_LOWER = ("lower", "begin", "start")
_UPPER = ("upper", "end")
_GAP = re.compile(r"(-?\d{1,19})-(-?\d{1,19})(?:@(\d{1,19}):(\d{1,19}))?")
_TOTALS = ("total", "totals", "grand total")


def _header_from(row: Header) -> Header | None:
    known = sum(not set(row.names).isdisjoint(name) for name in (_ID, _LOWER, _UPPER, ["size"]))
    return row if known >= 3 else None


def _lifetimes(
    lower: int, upper: int, size: int, gaps: str, past_end: int
) -> Iterator[tuple[int, int, int]]:
    """During a gap the buffer needs no memory, or only the window that the gap names."""
    for gap in gaps.split():
        match = _GAP.fullmatch(gap)
        if match is None:
            raise BadValueError(f"gap '{gap[:60]}' is not of the form 2-4 or 2-4@0:16")
        start, stop = int(match[1]), int(match[2]) + past_end
        window = int(match[4] or 0) - int(match[3] or 0)
        if not (lower <= start <= stop <= upper and 0 <= window <= size):
            raise BadValueError(f"gap '{gap}' is out of order, or lies outside its buffer")
        yield lower, start, size
        yield start, stop, window
        lower = stop
    if upper < lower:
        raise BadValueError("the lifetime ends before it starts")
    yield lower, upper, size


def _read(source: Source, header: Header, progress: Progress) -> _core.Trace:
    table = Table(source, header)
    id_at, lower_at, upper_at = (table.require(*names) for names in (_ID, _LOWER, _UPPER))
    size_at, alignment_at, gaps_at = table.require("size"), *map(table.find, ("alignment", "gaps"))
    past_end = int(table.find("end") is not None)
    lifetimes = Lifetimes()
    empty_count, first_empty = 0, 0
    for row in table.rows():
        if row[id_at].strip().lower() in _TOTALS:
            raise table.error("this looks like a row of totals; delete it, or rename the buffer")
        lower = table.number(row, lower_at, signed=True)
        upper = table.number(row, upper_at, signed=True) + past_end
        size = table.number(row, size_at)
        alignment = 1
        if alignment_at is not None and row[alignment_at].strip():
            alignment = table.number(row, alignment_at)
        if lower == upper and size:
            empty_count, first_empty = empty_count + 1, first_empty or table.line
        name, gaps = f"buffer {row[id_at].strip()}", "" if gaps_at is None else row[gaps_at]
        try:
            for start, stop, used in _lifetimes(lower, upper, size, gaps, past_end):
                # Any multiple is allowed there; an address can honour only its power of two.
                lifetimes.add(start, stop, used, name, alignment & -alignment)
        except BadValueError as error:
            raise table.error(str(error)) from None

    trace = _core.Trace()
    add_note(trace, "source", "MiniMalloc CSV")
    if empty_count:
        advice = (
            "" if past_end else "; if 'upper' is inclusive in this file, name that column 'end'"
        )
        warn(
            trace,
            f"line {first_empty}: {count(empty_count, 'buffer')} with an empty lifetime, such as "
            f"this one, could not be counted{advice}",
        )
    lifetimes.write_to(trace, progress)
    return trace


FORMAT = TableFormat("a MiniMalloc CSV", _header_from, _read)
