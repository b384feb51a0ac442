"""Turns buffers with half-open lifetimes into a trace."""

from array import array

from snugfit import _core
from snugfit._readers.formats.history import PROGRESS_ROWS, Op, Tags, check_bytes, check_room_after
from snugfit._readers.formats.source import Progress

_INDEX_BITS = 32


class Lifetimes:
    def __init__(self) -> None:
        self._tag_of = Tags()
        self._sizes, self._alignments = array("Q"), array("Q")
        self._tags: list[str] = []
        # One integer an event, which sorts by time, then frees before allocations, then by row.
        self._events: list[int] = []

    def add(self, start: int, stop: int, size: int, name: str, alignment: int = 0) -> None:
        check_bytes(max(size, alignment))
        if start == stop or size == 0:
            return
        check_room_after(len(self._events))
        self._events.append((2 * start + 1) << _INDEX_BITS | len(self._sizes))
        self._events.append((2 * stop) << _INDEX_BITS | len(self._sizes))
        self._sizes.append(size)
        self._alignments.append(alignment)
        self._tags.append(self._tag_of(name))

    def write_to(self, trace: _core.Trace, progress: Progress) -> None:
        self._events.sort()
        for done, event in enumerate(self._events):
            moment, index = divmod(event, 1 << _INDEX_BITS)
            if moment % 2:
                size, alignment = self._sizes[index], self._alignments[index]
                trace.append(Op.ALLOC, index, size, 0, alignment, self._tags[index], 0)
            else:
                trace.append(Op.FREE, index, 0, 0, 0, "", 0)
            if done % PROGRESS_ROWS == 0:
                progress(done, len(self._events))
