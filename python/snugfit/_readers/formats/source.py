"""A file's bytes or text, unpacked if it is gzipped, within the limits on size."""

import codecs
import gzip
import io
import json
import os
import re
import stat
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from typing import BinaryIO

from snugfit._core import format_bytes
from snugfit._errors import BadValueError
from snugfit._text import STANDARD_INPUT

Progress = Callable[[int, int], object]

MAX_TABLE_BYTES = 32 << 30
# These are parsed in memory, where a snapshot takes eight times its size and a profile up to four.
MAX_WHOLE_BYTES = 2 << 30
MAX_PROFILE_BYTES = 6 << 30
# Real files pack 5 to 20 times, and deflate cannot pass 1,032.
MAX_EXPANSION = 700
_EXPANSION_ALLOWED_UP_TO = 16 << 20
_PIECE_BYTES = 1 << 20
# What is left at the start of a log that was rotated while its writer had it open.
_HOLE = re.compile(rb"^\0{4,}")


class _Counted(io.RawIOBase):
    """Counts what is read, since a pipe cannot tell its position."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._unread = self.start = file.read(2)
        self.position = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        unread, self._unread = self._unread[:size], self._unread[size:]
        piece = unread + self._file.read(size - len(unread))
        self.position += len(piece)
        return piece


class Source:
    """It can be read once, in one of these ways. Its start is at hand before that."""

    def __init__(self, path: str, progress: Progress) -> None:
        self._file_bytes = 0
        self._pieces = self._read(path, progress)
        self.head = next(self._pieces, b"")
        self.is_all_in_head = len(self.head) < _PIECE_BYTES
        self._text_head = _HOLE.sub(b"", self.head)
        self._encoding = json.detect_encoding(self._text_head)
        self.opening = self._text_head.decode(self._encoding, "replace")

    def pieces(self, limit: int) -> Iterator[bytes]:
        return self._within(limit, self.head)

    def text(self, limit: int | None) -> Iterator[str]:
        return codecs.iterdecode(self._within(limit, self._text_head), self._encoding, "replace")

    def whole(self) -> bytes:
        return _joined(self.pieces(MAX_WHOLE_BYTES))

    def whole_text(self, limit: int = MAX_WHOLE_BYTES) -> bytes:
        """As UTF-8."""
        return _joined(text.encode() for text in self.text(limit))

    def check_size(self, limit: int, size: int = 0) -> None:
        if max(size, self._file_bytes) > limit:
            raise BadValueError(
                f"byte {limit}: the file is past the limit of {format_bytes(limit)} for its "
                "format; record a shorter stretch of the run"
            )

    def _within(self, limit: int | None, head: bytes) -> Iterator[bytes]:
        size = 0
        for piece in chain([head], self._pieces):
            size += len(piece)
            if limit is not None:
                self.check_size(limit, size)
            yield piece

    def _read(self, path: str, progress: Progress) -> Iterator[bytes]:
        with _open(path) as file:
            if path != STANDARD_INPUT and stat.S_ISREG((status := os.stat(path)).st_mode):
                self._file_bytes = status.st_size
            packed = _Counted(file)
            reader: _Counted | gzip.GzipFile = packed
            if packed.start == b"\x1f\x8b":
                reader = gzip.GzipFile(fileobj=packed, mode="rb")
            unpacked = 0
            # A short piece is the last. Asking a terminal again would wait for a second Ctrl-D.
            while unpacked % _PIECE_BYTES == 0 and (piece := _next_piece(reader, packed)):
                unpacked += len(piece)
                if unpacked > max(_EXPANSION_ALLOWED_UP_TO, packed.position * MAX_EXPANSION):
                    raise BadValueError(
                        f"byte {packed.position}: the gzip file expands past the limit of "
                        f"{MAX_EXPANSION} times its size; unpack it yourself if that is right"
                    )
                progress(packed.position, self._file_bytes)
                yield piece


def _open(path: str) -> "io.BufferedReader | nullcontext[BinaryIO]":
    if path != STANDARD_INPUT:
        return open(path, "rb")
    if sys.stdin is None:
        raise BadValueError("standard input is closed")
    if sys.stdin.isatty():
        print("Paste the message, then press Enter and Ctrl-D.", file=sys.stderr)
    return nullcontext(sys.stdin.buffer)


def _next_piece(reader: _Counted | gzip.GzipFile, packed: _Counted) -> bytes:
    try:
        return reader.read(_PIECE_BYTES)
    except EOFError:
        raise BadValueError(f"byte {packed.position}: the gzip file is cut off") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise BadValueError(
            f"before byte {packed.position}: the gzip file is damaged ({error})"
        ) from None


def _joined(pieces: Iterable[bytes]) -> bytes:
    whole = io.BytesIO()  # Unlike join, it never has the pieces and the whole at once.
    whole.writelines(pieces)
    return whole.getvalue()


def lines_of(text: Iterable[str], longest: int) -> Iterator[str]:
    """Without their ends. The last is what follows the last end, and may be empty."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    count = 0
    rest = ""
    for piece in chain(filter(None, text), [""]):
        lines = (rest + newlines.decode(piece, final=not piece)).split("\n")
        if len(line := max(lines, key=len)) > longest:
            raise BadValueError(
                f"line {count + lines.index(line) + 1}: the line is longer than the limit of "
                f"{longest} bytes"
            )
        rest = lines.pop()
        count += len(lines)
        yield from lines
    yield rest
