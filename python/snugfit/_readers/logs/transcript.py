"""Finds the messages in what one rank wrote."""

import re
from bisect import bisect_right
from collections.abc import Callable

from snugfit._readers.logs import bfc, wordings, xla
from snugfit._readers.logs.excerpt import Excerpt, Message
from snugfit._readers.logs.lines import flatten

_BETWEEN_NUMBERS = re.compile(r"(?<=\d)[^\dA-Za-z.,;()/]+(?=\d)", re.ASCII)
# In flattened characters.
_LONGEST_START = 250
_CONTEXT = 100
_LONGEST_MESSAGE = 1500
_LONGEST_XLA_ERROR = 12_000
_LONGEST_LINE = 1000
_BATCH = 16 << 10
# More than the search can leave, which is one for each character.
_BATCH_LINES = 2 * (_LONGEST_START + _CONTEXT)


def _joint(flat: str, lines_on: int) -> str:
    """What goes between a line that ends in a digit, and this one that starts with one."""
    if lines_on > 1:
        return "/"
    # A line of digits alone is the end of a number. Any other may be a line of its own.
    return "" if flat.isdigit() else "_"


class _Open:
    """A message whose end has not come yet."""

    def __init__(self, read: wordings.Reader | None, excerpt: Excerpt, line: int) -> None:
        self._read, self._excerpt = read, excerpt
        self._line = self._last_line = line
        self._dump = bfc.Dump() if read in (None, bfc.read_opening) else None
        self._room = _LONGEST_XLA_ERROR if read is xla.read_error else _LONGEST_MESSAGE

    @property
    def takes_rows(self) -> bool:
        return self._dump is not None and not self._dump.has_ended

    def extend(self, flat: str, lines: list[str], last_line: int) -> None:
        if self._dump and not self._dump.has_ended:
            self._last_line = last_line
            self._dump.feed(flat)
        if len(self._excerpt.flat) < self._room:
            self._excerpt.flat = (self._excerpt.flat + flat)[: self._room]
            self._excerpt.lines += lines

    def close(self) -> Message | None:
        text = self._excerpt
        message = self._dump.finish(text) if self._dump else self._read and self._read(text)
        if message:
            message.line, message.last_line = self._line, self._last_line
            message.was_survived = message.was_survived or wordings.was_caught(text)
        return message or None


class Transcript:
    """Keeps only the text that it has not searched yet, and the message that is open."""

    def __init__(self, found: Callable[[Message], None]) -> None:
        self._found = found
        self._open: _Open | None = None
        self._flats: list[str] = []
        self._lines: list[str] = []
        self._numbers: list[int] = []
        self._offsets: list[int] = []
        self._length = 0
        # How much of the text has gone to a message, where the search goes on, and the first line
        # that the open message lacks.
        self._given = 0
        self._searched = 0
        self._next_line = 0

    def add(self, number: int, line: str) -> None:
        for start in range(0, len(line), _LONGEST_LINE):
            part = line[start : start + _LONGEST_LINE]
            if not (flat := flatten(_BETWEEN_NUMBERS.sub("/", part))):
                continue
            if start == 0 and flat[0].isdigit() and self._flats and self._flats[-1][-1].isdigit():
                flat = _joint(flat, number - self._numbers[-1]) + flat
            self._flats.append(flat)
            self._lines.append(part.strip()[: 2 * len(flat) + _CONTEXT])  # Rules and bars go.
            self._numbers.append(number)
            self._offsets.append(self._length)
            self._length += len(flat)
            if self._length - self._given > _BATCH or len(self._lines) > _BATCH_LINES:
                self._search(self._length - _LONGEST_START)

    def finish(self) -> None:
        self._search(self._length)
        self._close()

    def _search(self, end: int) -> None:
        text = "".join(self._flats)
        for start in wordings.START.finditer(text, self._searched):
            place = start.start()
            if place >= end:
                break
            self._searched = start.end()
            read = wordings.reader_at(start)
            if read is None and self._open and self._open.takes_rows:
                continue
            self._give(text, place)
            self._close()
            line = self._next_line = self._line_at(place)
            before = text[max(place - _CONTEXT, 0) : place]
            lead = text[max(place - _CONTEXT, self._offsets[line]) : place]
            self._open = _Open(read, Excerpt("", [], before, lead), self._numbers[line])
        self._give(text, end)
        self._searched = max(self._searched, end)
        self._forget_before(end - _CONTEXT)

    def _line_at(self, place: int) -> int:
        return max(bisect_right(self._offsets, place) - 1, 0)

    def _give(self, text: str, end: int) -> None:
        if self._open:
            last = self._line_at(min(end, self._given + _LONGEST_XLA_ERROR) - 1) + 1
            lines, number = self._lines[self._next_line : last], self._numbers[self._line_at(end)]
            self._open.extend(text[self._given : end], lines, number)
            self._next_line = last
        self._given = end

    def _close(self) -> None:
        if self._open and (message := self._open.close()):
            self._found(message)
        self._open = None

    def _forget_before(self, place: int) -> None:
        if not (count := self._line_at(place)):
            return
        gone = self._offsets[count]
        del self._flats[:count], self._lines[:count], self._numbers[:count]
        self._offsets = [offset - gone for offset in self._offsets[count:]]
        self._length -= gone
        self._given -= gone
        self._searched -= gone
        self._next_line = max(self._next_line - count, 0)
