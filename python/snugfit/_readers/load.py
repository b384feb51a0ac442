"""Reads any supported file. The format is chosen by content, never by name."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager

from snugfit import _core
from snugfit._errors import BadValueError
from snugfit._readers.formats import own, profiler, unread
from snugfit._readers.formats.format import FileFormat, TableFormat
from snugfit._readers.formats.registry import FORMATS, describe_formats
from snugfit._readers.formats.source import MAX_TABLE_BYTES, Progress, Source
from snugfit._readers.formats.table import opening_rows
from snugfit._readers.logs.log import Log, read_log

_SIGN_OF_A_LOG = re.compile(
    r"\d\d:\d\d|it/s|\b(?:info|warn|error|traceback|epoch|step|iter|batch|loss|rank|cuda|gpu|train"
    r"|memory|model|start|finish|complete|done|sav|load|run)",
    re.IGNORECASE,
)
_CELL_END = re.compile(r"[,;\t](?! )")
_TABLE_SAMPLE = 4096


def load_trace(path: str, progress: Progress) -> _core.Trace:
    """Raises BadValueError with one line that names the file, the place and the cause."""
    with _naming(path):
        source = Source(path, progress)
        if trace := _read_trace(source, progress):
            return trace
        start = read_log([source.opening] if unread.is_text(source) else [])
        if _is_a_log(source, start):
            raise BadValueError(
                "line 1: the file is a job's log, which has no history of requests; "
                "'snugfit explain' and 'snugfit report' read it"
            )
        if profiler.is_json(source):
            return profiler.read(source, progress)
        raise _refusal(source)


def load_trace_or_log(path: str, progress: Progress) -> _core.Trace | Log:
    with _naming(path):
        source = Source(path, progress)
        if trace := _read_trace(source, progress):
            return trace
        log = read_log(source.text(None) if unread.is_text(source) else [])
        if _is_a_log(source, log):
            return log
        if profiler.is_json(source) and source.is_all_in_head:
            return profiler.read(source, progress)
        raise _refusal(source)


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except BadValueError as error:
        raise BadValueError(f"{path}: {error}") from None


def _read_trace(source: Source, progress: Progress) -> _core.Trace | None:
    # Snapshots hold millions of containers and no garbage, so collecting would only cost time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return _read_by_its_start(source, progress)
    finally:
        if collecting:
            gc.enable()


def _read_by_its_start(source: Source, progress: Progress) -> _core.Trace | None:
    if kind := unread.binary_kind(source):
        raise BadValueError(f"line 1: the file is {kind}")
    for each in FORMATS:
        if isinstance(each, FileFormat) and each.matches(source):
            return each.read(source, progress)
    for row in opening_rows(source.opening):
        for each in FORMATS:
            if isinstance(each, TableFormat) and (header := each.header_from(row)):
                return each.read(source, header, progress)
        if own.is_event(row):
            break
    return None


def _headless_event_line(source: Source) -> int | None:
    return next((row.line for row in opening_rows(source.opening) if own.is_event(row)), None)


def _is_a_log(source: Source, log: Log) -> bool:
    if log.failures or log.survived_count or log.host_kill_line:
        return True
    if unread.text_kind(source) or _headless_event_line(source) or _is_a_table(source):
        return False
    return unread.is_text(source) and _SIGN_OF_A_LOG.search(source.opening) is not None


def _is_a_table(source: Source) -> bool:
    """One with a header that is not known must not pass for a log with no failure."""
    rows = [row for row in source.opening[:_TABLE_SAMPLE].splitlines()[:-1] if row.strip()][-5:]
    widths = {len(_CELL_END.findall(row)) for row in rows}
    is_json = profiler.JSON_START.match(source.opening)
    return len(widths) == 1 and min(widths) >= 2 and not is_json


def _refusal(source: Source) -> BadValueError:
    if kind := unread.text_kind(source):
        return BadValueError(f"line 1: the file is {kind}")
    if line := _headless_event_line(source):
        return BadValueError(f"line {line}: an event, but no header op,id,bytes,stream")
    source.check_size(MAX_TABLE_BYTES)
    if not source.opening.strip() and source.is_all_in_head and b"\0\0" not in source.head:
        return BadValueError("line 1: the file is empty")
    return BadValueError(
        "line 1: the file has no out-of-memory message, and is in no known format; expected a "
        f"job's log, {describe_formats()}"
    )
