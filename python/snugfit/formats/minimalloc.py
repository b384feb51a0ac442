"""MiniMalloc's table of buffers and their half-open lifetimes."""

import re
from array import array
from collections.abc import Iterator

from snugfit import _core
from snugfit._errors import BadValueError
from snugfit.formats.history import PROGRESS_ROWS, Op, Tags, add_note, check_bytes
from snugfit.formats.source import Progress
from snugfit.formats.table import Header, Table

_ID = ("id", "buffer", "buffer_id")
_LOWER = ("lower", "begin", "start")
_UPPER = ("upper", "end")
_GAP = re.compile(r"(-?\d{1,19})-(-?\d{1,19})(?:@(\d{1,19}):(\d{1,19}))?")
_TOTALS = ("total", "totals", "grand total")
_INDEX_BITS = 32


def is_header(row: Header) -> bool:
    return sum(not set(row.names).isdisjoint(name) for name in (_ID, _LOWER, _UPPER, ["size"])) >= 3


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


def read(table: Table, progress: Progress) -> _core.Trace:
    id_at, lower_at, upper_at = (table.require(*names) for names in (_ID, _LOWER, _UPPER))
    size_at, alignment_at, gaps_at = table.require("size"), *map(table.find, ("alignment", "gaps"))
    past_end = int(table.find("end") is not None)
    tag_of = Tags()
    sizes, alignments = array("Q"), array("Q")
    tags: list[str] = []
    # One integer an event, which sorts by time, then frees before allocations, then by row.
    events: list[int] = []
    for row in table.rows():
        if row[id_at].strip().lower() in _TOTALS:
            raise table.error("this looks like a row of totals; delete it, or rename the buffer")
        lower = table.number(row, lower_at, signed=True)
        upper = table.number(row, upper_at, signed=True) + past_end
        size = table.number(row, size_at)
        alignment = 1
        if alignment_at is not None and row[alignment_at].strip():
            alignment = table.number(row, alignment_at)
        try:
            check_bytes(max(size, alignment))
            if len(events) >= _core.MAX_TRACE_ROWS:
                raise BadValueError(f"the file is past the limit of {_core.MAX_TRACE_ROWS} events")
            gaps = "" if gaps_at is None else row[gaps_at]
            for start, stop, used in _lifetimes(lower, upper, size, gaps, past_end):
                if start == stop or used == 0:
                    continue
                events.append((2 * start + 1) << _INDEX_BITS | len(sizes))
                events.append((2 * stop) << _INDEX_BITS | len(sizes))
                sizes.append(used)
                # Any multiple is allowed there; an address can honour only its power of two.
                alignments.append(alignment & -alignment)
                tags.append(tag_of(f"buffer {row[id_at].strip()}"))
        except BadValueError as error:
            raise table.error(str(error)) from None

    trace = _core.Trace()
    add_note(trace, "source", "MiniMalloc CSV")
    events.sort()
    for done, event in enumerate(events):
        moment, index = divmod(event, 1 << _INDEX_BITS)
        if moment % 2:
            trace.append(Op.ALLOC, index, sizes[index], 0, alignments[index], tags[index], 0)
        else:
            trace.append(Op.FREE, index, 0, 0, 0, "", 0)
        if done % PROGRESS_ROWS == 0:
            progress(done, len(events))
    return trace
