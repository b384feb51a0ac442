"""PyTorch's memory snapshots."""

import io
import pickle
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple, NoReturn, TypeVar

import msgspec

from snugfit import _core
from snugfit._errors import BadValueError
from snugfit._readers.formats.format import FileFormat
from snugfit._readers.formats.frames import Stacks
from snugfit._readers.formats.history import HOST_DEVICE, PROGRESS_ROWS, History, Op, add_note, warn
from snugfit._readers.formats.source import Progress, Source

MAX_CONTAINERS = 40_000_000
_NO_HISTORY = (
    "the snapshot has no history, so only the blocks live when it was saved are known. To record "
    "one, call torch.cuda.memory._record_memory_history() before the job allocates"
)
_NO_ALLOCS = (
    "the history has frees but no allocations, as when skip_actions has 'alloc', so its peak and "
    "its holders are not the job's; record it without skip_actions"
)
_NO_FREES = (
    "the history has no frees, as when skip_actions has them. Blocks that were gone when the "
    "snapshot was saved count as live until the last allocation, so the peak may be too high; "
    "record it without skip_actions"
)
_HELD_CHANGE = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_FREES = {"free", "free_requested", "free_completed"}
_REQUESTS = {"alloc", *_FREES}
_ADDRESS_MASK = (1 << 64) - 1
_SHARED_POOL = (0, 0)

Size = Annotated[int, msgspec.Meta(ge=0, le=_core.MAX_REQUEST_BYTES)]
_Record = TypeVar("_Record")
_BINARY_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_OLD_PICKLE = re.compile(
    rb"\(*[ci][\w.]+\n[\w.]+\n(?:[()]|p\d+\n|q\x00|\.$)|\([dl]p\d+\n|[]}]q\x00"
)


class _Entry(msgspec.Struct, gc=False):
    action: str
    size: Annotated[int, msgspec.Meta(ge=0)] = 0
    addr: int | None = None
    stream: int = 0
    device_free: Size | None = None
    frames: Any = None


class _Segment(msgspec.Struct):
    total_size: Size
    blocks: Any
    address: int = 0
    device: Annotated[int, msgspec.Meta(ge=-1, lt=HOST_DEVICE)] = 0
    stream: int = 0
    is_expandable: bool = False
    segment_pool_id: tuple[int, int] = _SHARED_POOL


class _Block(msgspec.Struct):
    size: Size
    state: str
    address: int | None = None
    requested_size: Size | None = None
    frames: Any = None
    history: Any = None


class _OldRecord(msgspec.Struct):
    real_size: Size
    frames: Any = None


class _Placed(NamedTuple):
    """A block as it was when the snapshot was saved."""

    address: int
    block: _Block
    segment: _Segment
    place: str


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("it names a class")


def _is_pickle(source: Source) -> bool:
    return bool(_BINARY_PICKLE.match(source.head) or _OLD_PICKLE.match(source.head))


def read_pickle(data: bytes, progress: Progress) -> _core.Trace:
    _core.check_pickle(data, MAX_CONTAINERS)
    try:
        content = _DataOnly(io.BytesIO(data)).load()
    except (pickle.UnpicklingError, ValueError, EOFError) as error:
        raise BadValueError(
            f"within bytes 0-{len(data)}: the pickle is damaged ({error})"
        ) from None
    del data
    return read(content, progress)


def read(content: object, progress: Progress) -> _core.Trace:
    if isinstance(content, list):
        content = {"segments": content}
    if not isinstance(content, dict) or content.keys().isdisjoint(("segments", "device_traces")):
        raise BadValueError("top level: no 'segments', so this is not a PyTorch memory snapshot")
    return _Reader(progress).read(content)


class _Reader:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._trace = _core.Trace()
        self._origin = Stacks(self._trace)
        self._lists_seen: set[int] = set()

    def _list(self, items: object, place: str) -> list[object]:
        if items is None:
            return []
        if not isinstance(items, list):
            raise BadValueError(f"{place}: expected a list")
        # Through shared references, a small pickle could stand for billions of entries.
        if items and id(items) in self._lists_seen:
            raise BadValueError(f"{place}: the same list appears twice")
        self._lists_seen.add(id(items))
        return items

    def _records(self, items: object, kind: type[_Record], place: str) -> Iterator[_Record]:
        for index, item in enumerate(self._list(items, place)):
            try:
                yield msgspec.convert(item, kind)
            except (msgspec.ValidationError, UnicodeError) as error:
                raise BadValueError(f"{place}[{index}]: {error}") from None

    def read(self, content: dict[Any, object]) -> _core.Trace:
        segments: defaultdict[int, list[tuple[str, _Segment]]] = defaultdict(list)
        for key in ("segments", "host_segments"):
            for index, segment in enumerate(self._records(content.get(key), _Segment, key)):
                on_host = key == "host_segments" or segment.device < 0
                device = HOST_DEVICE if on_host else segment.device
                segments[device].append((f"{key}[{index}].blocks", segment))
        lists = self._list(content.get("device_traces"), "device_traces")
        if len(lists) > HOST_DEVICE:
            raise BadValueError(f"device_traces: past the limit of {HOST_DEVICE} devices")
        histories = {
            number: (f"device_traces[{number}]", each) for number, each in enumerate(lists)
        }
        histories[HOST_DEVICE] = "host_traces", content.get("host_traces")

        trace = self._trace
        add_note(trace, "source", "PyTorch snapshot")
        has_history = False
        expandable = any(each.is_expandable for some in segments.values() for _, each in some)
        for device in sorted({*histories, *segments}):
            place, items = histories.get(device, ("", None))
            entries = list(self._records(items, _Entry, place))
            if entries or device in segments:
                self._add_device(trace, device, entries, segments[device], place)
            actions = {entry.action for entry in entries}
            expandable |= "segment_map" in actions
            # Legacy recording keeps one entry, unless it is told otherwise.
            has_history |= len(entries) > 1 and not actions.isdisjoint(_REQUESTS)

        settings = content.get("allocator_settings")
        expandable |= isinstance(settings, dict) and settings.get("expandable_segments") is True
        add_note(trace, "expandable_segments", "on" if expandable else "off")
        if not has_history:
            add_note(trace, "history", "none")
            warn(trace, _NO_HISTORY)
        return trace

    def _add_device(
        self,
        trace: _core.Trace,
        device: int,
        entries: list[_Entry],
        segments: list[tuple[str, _Segment]],
        place: str,
    ) -> None:
        blocks = list(self._final_blocks(segments))
        held = sum(segment.total_size for _, segment in segments)
        held -= sum(_HELD_CHANGE.get(entry.action, 0) * entry.size for entry in entries)
        history = History(device)
        if segments or held > 0:
            history.opening_readings[Op.HELD] = max(held, 0)
        if doubt := _mend_skipped_actions(entries, blocks):
            warn(trace, doubt)
            add_note(trace, f"skipped_actions.{device}", "yes")
        awaited = self._add_entries(history, entries, max(held, 0), place)
        self._add_survivors(history, blocks, awaited)
        if idle := sum(
            each.block.size
            for each in blocks
            if each.block.state == "inactive" and each.segment.segment_pool_id != _SHARED_POOL
        ):
            add_note(trace, f"idle_private_bytes.{device}", str(idle))
        if device == HOST_DEVICE:
            add_note(trace, f"device.{HOST_DEVICE}", "cpu")
        history.write_to(trace, self._progress)

    def _final_blocks(self, segments: list[tuple[str, _Segment]]) -> Iterator[_Placed]:
        for place, segment in segments:
            end = segment.address
            for index, block in enumerate(self._records(segment.blocks, _Block, place)):
                address = end if block.address is None else block.address
                end = address + block.size
                yield _Placed(address, block, segment, f"{place}[{index}].history")

    def _add_entries(
        self, history: History, entries: list[_Entry], held: int, place: str
    ) -> set[int | None]:
        """Returns the addresses whose free was requested and has yet to complete."""
        awaited: set[int | None] = set()
        # Memory is reusable only once a free completes, but recording can leave those entries out.
        completes = any(entry.action == "free_completed" for entry in entries)
        frees = ("free", "free_completed" if completes else "free_requested")
        try:
            for index, entry in enumerate(entries):
                stream = entry.stream & _ADDRESS_MASK
                if entry.action == "alloc" or entry.action in frees:
                    if entry.addr is None:
                        raise BadValueError(f"'{entry.action}' has no 'addr'")
                    if entry.action == "alloc":
                        history.alloc(entry.addr, entry.size, stream, *self._origin(entry.frames))
                    else:
                        history.free(entry.addr, entry.size, stream)
                        awaited.discard(entry.addr)
                elif entry.action == "free_requested":
                    awaited.add(entry.addr)
                elif entry.action in _HELD_CHANGE:
                    held += _HELD_CHANGE[entry.action] * entry.size
                    history.reading(Op.HELD, held)
                elif entry.action == "oom":
                    if entry.device_free is not None:
                        history.reading(Op.AVAILABLE, entry.device_free)
                    history.failed(entry.size, stream, *self._origin(entry.frames))
                if index % PROGRESS_ROWS == 0:
                    self._progress(index, len(entries))
        except BadValueError as error:
            raise BadValueError(f"{place}[{index}]: {error}") from None
        return awaited

    def _add_survivors(
        self, history: History, blocks: list[_Placed], awaited: set[int | None]
    ) -> None:
        """Adds the blocks that were live at the end and that the history never allocated."""
        for address, block, segment, place in blocks:
            live = block.state == "active_allocated" or address in awaited
            if not live or history.is_live(address):
                continue
            size, frames = block.requested_size, block.frames
            for old in self._records(block.history, _OldRecord, place):
                size, frames = size or old.real_size, frames or old.frames
            history.earlier(
                size or block.size, segment.stream & _ADDRESS_MASK, *self._origin(frames)
            )


def _mend_skipped_actions(entries: list[_Entry], blocks: list[_Placed]) -> str | None:
    """Makes a history that lacks a kind of entry end as the segments do, and gives a warning."""
    if not any(entry.action in _FREES for entry in entries):
        return _NO_FREES if _add_missing_frees(entries, blocks) else None
    if not any(entry.action == "alloc" for entry in entries):
        return _NO_ALLOCS if _drop_unmatched_frees(entries) else None
    return None


def _drop_unmatched_frees(entries: list[_Entry]) -> bool:
    # The end of a whole history has only frees too, but it neither grows nor frees twice.
    frees = [(entry.action, entry.addr) for entry in entries if entry.action in _FREES]
    grows = any(_HELD_CHANGE.get(entry.action) == 1 for entry in entries)
    if not grows and len(set(frees)) == len(frees):
        return False
    failures = (index for index, entry in enumerate(entries) if entry.action == "oom")
    for entry in entries[: max(failures, default=len(entries))]:
        entry.action = "" if entry.action in _FREES else entry.action
    return True


def _add_missing_frees(entries: list[_Entry], blocks: list[_Placed]) -> bool:
    allocs = [index for index, entry in enumerate(entries) if entry.action == "alloc"]
    idle = sorted(
        (each.address, each.address + each.block.size)
        for each in blocks
        if each.block.state == "inactive"
    )
    gone = {}
    for entry in (entries[index] for index in allocs):
        place = bisect_right(idle, (entry.addr or 0, _ADDRESS_MASK)) - 1
        if place >= 0 and entry.addr is not None and entry.addr < idle[place][1]:
            gone[entry.addr] = _Entry("free", entry.size, entry.addr, entry.stream)
    if gone:
        entries[allocs[-1] + 1 : allocs[-1] + 1] = gone.values()
    return bool(gone)


FORMAT = FileFormat(
    "a PyTorch memory snapshot",
    _is_pickle,
    lambda source, progress: read_pickle(source.whole(), progress),
)
