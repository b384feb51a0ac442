"""The log of RMM's logging resource adaptor."""

import re

from snugfit import _core
from snugfit._errors import BadValueError
from snugfit._readers.formats.format import TableFormat
from snugfit._readers.formats.history import History, add_note, warn
from snugfit._readers.formats.source import Progress, Source
from snugfit._readers.formats.table import Header, Table

_COLUMNS = ["action", "pointer", "size", "stream"]
_ACTIONS = ("allocate", "free", "allocate failure")
_POINTER = re.compile(r"\s*(?:(?:0x)?([0-9a-f]{1,16})|\(nil\))\s*", re.IGNORECASE)


def _header_from(row: Header) -> Header | None:
    names = row.names
    if {"action", "pointer"} <= set(names):
        return row
    # Spark's logs have no header. The columns before the action vary with the version.
    if len(names) in (5, 6) and names[-4] in _ACTIONS and names[-3].startswith(("0x", "(nil)")):
        return Header(row.line - 1, row.delimiter, [""] * (len(names) - 4) + _COLUMNS)
    return None


def _pointer(table: Table, name: str, cell: str) -> int:
    match = _POINTER.fullmatch(cell)
    if match is None:
        problem = f"'{cell[:60]}' is not a hexadecimal number" if cell.strip() else "is missing"
        raise table.error(f"{name} {problem}")
    return int(match[1] or "0", 16)


def _read(source: Source, header: Header, progress: Progress) -> _core.Trace:
    table = Table(source, header)
    trace = _core.Trace()
    add_note(trace, "source", "RMM log")
    history = History()
    action_at, pointer_at, size_at, stream_at = map(table.require, _COLUMNS)
    for row in table.rows():
        action = row[action_at].strip().lower()
        if action not in _ACTIONS or row[stream_at] in ("", "0x"):
            # Logs that are appended to repeat their header.
            if action == "action":
                continue
            line, stops_short = table.line, row[stream_at] in ("", "0x")
            problem = "the row stops short" if stops_short else f"unknown action '{action[:60]}'"
            if not (stops_short and table.ends_mid_line()):
                raise BadValueError(f"line {line}: {problem}")
            warn(trace, f"line {line}: the log is cut off; it was read up to its last whole row")
            break
        size = table.number(row, size_at)
        stream = _pointer(table, "stream", row[stream_at])
        address = _pointer(table, "pointer", row[pointer_at])
        try:
            if action == "allocate":
                history.alloc(address, size, stream)
            elif action == "free":
                history.free(address, size, stream)
            else:
                history.failed(size, stream)
        except BadValueError as error:
            raise table.error(str(error)) from None
    history.write_to(trace, progress)
    return trace


FORMAT = TableFormat("an RMM log", _header_from, _read)
