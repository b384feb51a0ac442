"""A file's bytes, unpacked if they are gzipped, within the limits on size."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator

from snugfit._core import format_bytes
from snugfit._errors import BadValueError

Progress = Callable[[int, int], object]

MAX_FILE_BYTES = 32 << 30
MAX_WHOLE_BYTES = 8 << 30
# Real files pack 5 to 20 times, and deflate cannot pass 1,032.
MAX_EXPANSION = 700
_EXPANSION_ALLOWED_UP_TO = 16 << 20
_PIECE_BYTES = 1 << 20


class _Counted(io.RawIOBase):
    """Counts what is read, since a pipe cannot tell its position."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self.position = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        piece = self._file.read(size)
        self.position += len(piece)
        return piece


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise BadValueError(
            f"byte {limit}: the file is past the limit of {format_bytes(limit)} for its format; "
            "record a shorter stretch of the run"
        )


def read_pieces(path: str, progress: Progress) -> Iterator[bytes]:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        _check_size(size, MAX_FILE_BYTES)
        packed = _Counted(file)
        reader: _Counted | gzip.GzipFile = packed
        if file.peek(2).startswith(b"\x1f\x8b"):
            reader = gzip.GzipFile(fileobj=packed, mode="rb")
        unpacked = 0
        while True:
            try:
                piece = reader.read(_PIECE_BYTES)
            except EOFError:
                raise BadValueError(f"byte {packed.position}: the gzip file is cut off") from None
            except (gzip.BadGzipFile, zlib.error) as error:
                raise BadValueError(
                    f"before byte {packed.position}: the gzip file is damaged ({error})"
                ) from None
            if not piece:
                return
            unpacked += len(piece)
            _check_size(unpacked, MAX_FILE_BYTES)
            if unpacked > max(_EXPANSION_ALLOWED_UP_TO, packed.position * MAX_EXPANSION):
                raise BadValueError(
                    f"byte {packed.position}: the gzip file expands past the limit of "
                    f"{MAX_EXPANSION} times its size; unpack it yourself if it is really a trace"
                )
            progress(packed.position, size)
            yield piece


def read_whole(path: str, pieces: Iterator[bytes]) -> bytes:
    """For the formats that are parsed in memory."""
    _check_size(os.stat(path).st_size, MAX_WHOLE_BYTES)
    whole = io.BytesIO()
    for piece in pieces:
        whole.write(piece)
        _check_size(whole.tell(), MAX_WHOLE_BYTES)
    return whole.getvalue()
