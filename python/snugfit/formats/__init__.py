"""Reads any supported file as a trace. The format is chosen by content, never by name."""

import gc
import re
from collections.abc import Iterator
from itertools import chain

from snugfit import _core
from snugfit._errors import BadValueError
from snugfit.formats import minimalloc, profiler, rmm, snapshot
from snugfit.formats.source import Progress, read_pieces, read_whole
from snugfit.formats.table import Table, opening_rows, opening_text

_BINARY_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_OLD_PICKLE = re.compile(rb"\(*[ci][\w.]+\n[\w.]+\n|\([dl]p\d+\n|[]}]q\x00")
_JSON = re.compile(r"\s*(\{|\[\s*([{\[\]]|$))")
_NOT_READ = {
    rb"PK\x03\x04": "a zip archive, a workbook or a torch.save file",
    rb".{257}ustar": "a tar archive",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd",
    rb"\xfd7zXZ": "compressed with xz",
    rb"BZh": "compressed with bzip2",
    rb"\x1f\x8b": "compressed with gzip twice",
    rb"version https://git-lfs": "a Git LFS pointer, whose content 'git lfs pull' fetches",
    rb"<": "a web page or XML",
    rb".*CUDA out of memory": "a job's log, not a snapshot from torch.cuda.memory._dump_snapshot",
}
_EXPECTED = (
    "expected a snugfit trace, a PyTorch snapshot or profiler trace, an RMM log or a MiniMalloc "
    "CSV, plain or gzipped"
)


def load(path: str, progress: Progress) -> _core.Trace:
    """Raises BadValueError with one line that names the file, the place and the cause."""
    # Snapshots hold millions of containers and no garbage, so collecting would only cost time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return _read(path, read_pieces(path, progress), progress)
    except BadValueError as error:
        raise BadValueError(f"{path}: {error}") from None
    finally:
        if collecting:
            gc.enable()


def _read(path: str, pieces: Iterator[bytes], progress: Progress) -> _core.Trace:
    head = next(pieces, b"")
    pieces = chain([head], pieces)
    if _BINARY_PICKLE.match(head) or _OLD_PICKLE.match(head):
        return snapshot.read_pickle(read_whole(path, pieces), progress)

    text = opening_text(head)
    for row in opening_rows(text):
        own_names = {"op", "id", "bytes", "stream"}.intersection(row.names)
        if len(own_names) >= 3 or row.names[:2] == ["op", "id"]:
            return _read_own(pieces)
        if rmm.is_header(row):
            return rmm.read(Table(pieces, row), progress)
        if rmm.is_event(row):
            return rmm.read(Table(pieces, rmm.implied_header(row)), progress)
        if minimalloc.is_header(row):
            return minimalloc.read(Table(pieces, row), progress)
        if "alloc" in row.names and len(row.names) > 2:
            raise BadValueError(f"line {row.line}: an event, but no header op,id,bytes,stream")

    if _JSON.match(text):
        return profiler.read_json(read_whole(path, pieces), progress)
    if not text.strip():
        raise BadValueError("line 1: the file is empty")
    kinds = (kind for magic, kind in _NOT_READ.items() if re.match(magic, head, re.DOTALL))
    raise BadValueError(f"line 1: the file is {next(kinds, 'in no known format')}; {_EXPECTED}")


def _read_own(pieces: Iterator[bytes]) -> _core.Trace:
    reader = _core.TraceReader()
    for piece in pieces:
        reader.feed(piece)
    return reader.finish()
