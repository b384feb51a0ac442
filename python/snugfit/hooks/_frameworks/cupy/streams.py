"""The extension's object for each of CuPy's streams, and the announcement of their captures."""

import functools
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any

from snugfit import _core

_PER_THREAD_HANDLE = 2


@dataclass
class _Kept:
    """For as long as the stream lives. A later one may get the same handle."""

    by_gpu: dict[int, _core.CupyStream] = field(default_factory=dict)
    capture: _core.CupyCapture | None = None


class _ThreadsOwn(threading.local):
    def __init__(self) -> None:
        self.kept = _Kept()


_by_id: dict[int, _Kept] = {}
_this_thread = _ThreadsOwn()


def _kept_for(stream: Any) -> _Kept:
    """Not in the stream's own attributes, which are copied and pickled with it."""
    if stream.ptr == _PER_THREAD_HANDLE:
        return _this_thread.kept
    if id(stream) not in _by_id:
        weakref.finalize(stream, _by_id.pop, id(stream), None).atexit = False
        _by_id.setdefault(id(stream), _Kept())
    return _by_id[id(stream)]


def own_stream(stream: Any, gpu: int) -> _core.CupyStream:
    by_gpu = _kept_for(stream).by_gpu
    return by_gpu.get(gpu) or by_gpu.setdefault(gpu, _core.CupyStream(gpu, stream.ptr))


def announce_captures(cuda: Any) -> None:
    streams = cuda.stream._BaseStream
    plain_begin, plain_end = streams.begin_capture, streams.end_capture
    # By handle, since another object for the same stream may end the capture.
    captures = weakref.WeakValueDictionary[tuple[int, int], _core.CupyCapture]()

    def key(stream: Any) -> tuple[int, int]:
        return stream.ptr, threading.get_ident() if stream.ptr == _PER_THREAD_HANDLE else 0

    @functools.wraps(plain_begin)
    def begin_capture(self: Any, *arguments: Any, **named: Any) -> None:
        gpu = self.device_id if self.device_id >= 0 else cuda.get_device_id()
        capture = _core.CupyCapture(own_stream(self, gpu)) if key(self) not in captures else None
        try:
            plain_begin(self, *arguments, **named)
        except BaseException:
            if capture:
                capture.end()
            raise
        if capture:
            captures[key(self)] = _kept_for(self).capture = capture
            capture.find_graph()

    @functools.wraps(plain_end)
    def end_capture(self: Any) -> Any:
        try:
            return plain_end(self)
        finally:
            if capture := captures.pop(key(self), None):
                capture.end()

    streams.begin_capture, streams.end_capture = begin_capture, end_capture
