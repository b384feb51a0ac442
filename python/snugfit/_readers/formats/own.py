"""snugfit's own traces, which the library reads."""

from snugfit import _core
from snugfit._readers.formats.format import TableFormat
from snugfit._readers.formats.source import MAX_TABLE_BYTES, Progress, Source
from snugfit._readers.formats.table import Header


def _header_from(row: Header) -> Header | None:
    known = {"op", "id", "bytes", "stream"}.intersection(row.names)
    return row if len(known) >= 3 or row.names[:2] == ["op", "id"] else None


def is_event(row: Header) -> bool:
    return "alloc" in row.names and len(row.names) > 2


def _read(source: Source, header: Header, progress: Progress) -> _core.Trace:
    reader = _core.TraceReader()
    for piece in source.pieces(MAX_TABLE_BYTES):
        reader.feed(piece)
    return reader.finish()


FORMAT = TableFormat("a snugfit trace", _header_from, _read)
