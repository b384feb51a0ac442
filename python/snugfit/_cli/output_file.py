"""Writes a command's output without losing what was there."""

import errno
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from snugfit import _core
from snugfit._errors import BadValueError
from snugfit._text import STANDARD_INPUT

_START_BYTES = 4096
_GZIP_WINDOW = 16 + zlib.MAX_WBITS


@contextmanager
def replacing(
    path: str, input_path: str, kind: str, starts_as_kind: Callable[[bytes], bool]
) -> Iterator[BinaryIO]:
    """Opens a file to write, which replaces only an earlier one of its kind, and once whole."""
    if not os.path.basename(path):
        raise BadValueError(f"the output '{path}' names no file")
    exists = os.path.exists(path)
    if exists and os.path.samestat(
        os.stat(path), os.stat(0 if input_path == STANDARD_INPUT else input_path)
    ):
        raise BadValueError(f"{path}: the output would replace the input; choose another name")
    special = exists and not os.path.isfile(path)
    if exists and not special:
        if os.path.getsize(path) and not starts_as_kind(_start_of(path)):
            raise BadValueError(
                f"{path}: it is not a {kind} that snugfit wrote; choose another name, or delete it"
            )
        # Renaming a draft over it would need no leave from the file.
        if not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    try:
        with open(path, "wb") if special else _draft_of(path) as file:
            yield file
    except OSError as error:
        # A failed write names no file.
        error.filename = path
        raise


def _start_of(path: str) -> bytes:
    """The file's first bytes, unpacked if it is gzipped."""
    with open(path, "rb") as file:
        start = file.read(_START_BYTES)
    try:
        return zlib.decompressobj(_GZIP_WINDOW).decompress(start, _START_BYTES) or start
    except zlib.error:
        return start


@contextmanager
def _draft_of(path: str) -> Iterator[BinaryIO]:
    # A link may lead to a file that is not there yet.
    draft = _core.Draft(os.fsencode(os.path.realpath(path) if os.path.islink(path) else path))
    with open(draft.descriptor(), "wb", closefd=False) as file:
        yield file
    draft.publish()
