"""Turns another tool's log of addresses into a consistent trace."""

from array import array
from enum import IntEnum

from snugfit import _core
from snugfit._errors import BadValueError
from snugfit._readers.formats.source import Progress

EARLIER_TAG = "(allocated before recording began)"
# Files that mix host and accelerator memory get the last device number for the host.
HOST_DEVICE = _core.MAX_TRACE_DEVICES - 1
_MAX_TAGS = _core.MAX_TRACE_TEXTS // 10
_MAX_TAG_CHARACTERS = 300
PROGRESS_ROWS = 1 << 14
# Fewer than a trace holds, since these also wait in Python, at several times the cost.
_MAX_EVENTS = 50_000_000


class Op(IntEnum):
    """The numbers of TraceOp."""

    ALLOC = 1
    FREE = 2
    FAILED = 4
    HELD = 5
    AVAILABLE = 6
    CAPACITY = 7
    NOTE = 8
    FRAME = 19


def add_note(trace: _core.Trace, key: str, value: str) -> None:
    trace.append(Op.NOTE, 0, 0, 0, 0, f"{key}={value}", 0)


def warn(trace: _core.Trace, text: str) -> None:
    """Also a note, so that a converted file still carries the doubt."""
    trace.add_warning(text)
    add_note(trace, f"warning.{len(trace.warnings())}", text)


def check_bytes(size: int) -> None:
    if size > _core.MAX_REQUEST_BYTES:
        raise BadValueError(f"a size of {size} bytes is larger than any address space")


def check_room_after(events: int) -> None:
    if events >= _MAX_EVENTS:
        raise BadValueError(f"the file is past the limit of {_MAX_EVENTS} events")


class Tags:
    """Cuts names down to what a trace can hold."""

    def __init__(self) -> None:
        self._known: dict[str, str] = {}

    def __call__(self, name: str) -> str:
        tag = self._known.get(name)
        if tag is None:
            if len(self._known) >= _MAX_TAGS:
                return "(others)"
            tag = name[:_MAX_TAG_CHARACTERS].encode(errors="backslashreplace").decode()
            self._known[name] = tag
        return tag


class History:
    """One device's events. They wait here because blocks from before the log must come first."""

    def __init__(self, device: int = 0) -> None:
        self._device = device
        self._ops = bytearray()
        self._blocks = array("I")
        self._sizes = array("Q")
        self._streams = array("Q")
        self._tags: list[str] = []
        self._stacks = array("I")
        self._tag_of = Tags()
        self._live: dict[int, int] = {}
        self._earlier: list[tuple[int, int, str, int]] = []
        self._lost_frees = 0
        self.earlier_bytes = 0
        self.opening_readings: dict[Op, int] = {}

    def _add(
        self, op: Op, block: int | None, size: int, stream: int, tag: str, stack: int = 0
    ) -> int:
        row = len(self._ops)
        check_room_after(row + len(self._earlier))
        check_bytes(size)
        self._ops.append(op)
        self._blocks.append(row if block is None else block)
        self._sizes.append(size)
        self._streams.append(stream)
        self._tags.append(tag and self._tag_of(tag))
        self._stacks.append(stack)
        return row

    def is_live(self, address: int) -> bool:
        return address in self._live

    def alloc(
        self, address: int, size: int, stream: int = 0, tag: str = "", stack: int = 0
    ) -> None:
        if size == 0:
            return
        if address in self._live:
            self._lost_frees += 1
            self.free(address, 0, self._streams[self._live[address]])
        self._live[address] = self._add(Op.ALLOC, None, size, stream, tag, stack)

    def free(self, address: int, size: int, stream: int = 0) -> None:
        """A block that the log never allocated was live from the start."""
        block = self._live.pop(address, None)
        if block is None:
            if size == 0:
                return
            block = self.earlier(size, stream)
        self._add(Op.FREE, block, 0, stream, "")

    def earlier(self, size: int, stream: int = 0, tag: str = "", stack: int = 0) -> int:
        check_bytes(size)
        self._earlier.append((size, stream, self._tag_of(tag or EARLIER_TAG), stack))
        self.earlier_bytes += size
        return _core.MAX_TRACE_ROWS + len(self._earlier)

    def failed(self, size: int, stream: int = 0, tag: str = "", stack: int = 0) -> None:
        # A program that miscalculates can ask for any size at all.
        self._add(Op.FAILED, None, min(size, _core.MAX_REQUEST_BYTES), stream, tag, stack)

    def reading(self, op: Op, size: int) -> None:
        self._add(op, None, max(size, 0), 0, "")

    def write_to(self, trace: _core.Trace, progress: Progress) -> None:
        append, device = trace.append, self._device
        for op, size in self.opening_readings.items():
            check_bytes(size)
            append(op, 0, max(size, 0), 0, 0, "", device)
        for block, (size, stream, tag, stack) in enumerate(self._earlier, _core.MAX_TRACE_ROWS + 1):
            append(Op.ALLOC, block, size, stream, 0, tag, device, stack)
        columns = self._ops, self._blocks, self._sizes, self._streams, self._tags, self._stacks
        for row, (code, block, size, stream, tag, stack) in enumerate(zip(*columns, strict=True)):
            append(code, block, size, stream, 0, tag, device, stack)
            if row % PROGRESS_ROWS == 0:
                progress(row, len(self._ops))
        if self._lost_frees:
            warn(
                trace,
                f"{self._lost_frees} allocations reuse an address whose free was not recorded; "
                "each older block counts as live until then",
            )
