"""The web page that PyTorch's trace_plot writes."""

import base64
import binascii
import re
from typing import Annotated, TypeVar

import msgspec

from snugfit import _core
from snugfit._errors import BadValueError
from snugfit._readers.formats import snapshot
from snugfit._readers.formats.format import FileFormat
from snugfit._readers.formats.history import PROGRESS_ROWS, History, add_note, warn
from snugfit._readers.formats.source import Progress, Source

_DATA = r"(?:const|let|var) (local_files|alloc_data) = "
_Index = Annotated[int, msgspec.Meta(ge=0)]
_Value = TypeVar("_Value")


class _File(msgspec.Struct):
    base64: str


class _Timeline(msgspec.Struct):
    """All that older releases kept of the snapshot."""

    actions: list[_Index]
    elements_size: list[snapshot.Size]
    initially_allocated: list[_Index] = []


def _is_page(source: Source) -> bool:
    opening = source.opening
    return opening.lstrip().startswith("<") and re.search(_DATA, opening) is not None


def _read(source: Source, progress: Progress) -> _core.Trace:
    page = source.whole_text()
    found = re.search(_DATA.encode() + rb"([^\r\n]*[\]}])?", page)
    if found is None or found[2] is None:
        raise BadValueError("the page is cut off within its data")
    place = f"line {page.count(0x0A, 0, found.start()) + 1}"
    name, data = found[1], memoryview(page)[found.start(2) : found.end(2)]
    if name == b"alloc_data":
        return _read_timeline(_decode(data, _Timeline, place), place, progress)
    files = _decode(data, list[_File], place)
    if not files:
        raise BadValueError(f"{place}: the page holds no snapshot")
    try:
        pickled = base64.b64decode(files[0].base64, validate=True)
    except (binascii.Error, ValueError) as error:
        raise BadValueError(f"{place}: the snapshot in the page is damaged ({error})") from None
    others = len(files) - 1
    del found, data, page, files
    trace = snapshot.read_pickle(pickled, progress)
    if others:
        warn(trace, f"the page holds {others + 1} snapshots, and only the first was read")
    return trace


def _decode(data: memoryview, kind: type[_Value], place: str) -> _Value:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadValueError(f"{place}: the page's data is cut off or damaged ({error})") from None


def _read_timeline(timeline: _Timeline, place: str, progress: Progress) -> _core.Trace:
    history, sizes = History(), timeline.elements_size
    mentions = timeline.initially_allocated + timeline.actions
    if max(mentions, default=-1) >= len(sizes):
        raise BadValueError(f"{place}: an action names a block that has no size")
    for done, block in enumerate(mentions):
        if history.is_live(block):
            history.free(block, sizes[block])
        else:
            history.alloc(block, sizes[block])
        if done % PROGRESS_ROWS == 0:
            progress(done, len(mentions))
    trace = _core.Trace()
    add_note(trace, "source", "PyTorch trace_plot page")
    warn(
        trace,
        "this older page keeps sizes and their order, but no failed request; for those, give the "
        "snapshot that it was made from, or the job's log",
    )
    history.write_to(trace, progress)
    return trace


FORMAT = FileFormat("a snapshot's web page", _is_page, _read)
