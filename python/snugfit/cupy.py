"""The hook for CuPy. Importing this module does not import CuPy."""

import functools
import gc
import os
import threading
import weakref
from typing import Any

from snugfit import _core
from snugfit._errors import Error
from snugfit._pool import Pool
from snugfit.hooks import _nccl, _pools
from snugfit.hooks._install import HookError, installing, note_left_alone
from snugfit.hooks._settings import Limit, Settings, TracePath

__all__ = ["install"]

_PER_THREAD_STREAM = 2
_this_thread = threading.local()


def install(*, limit: Limit = None, trace: TracePath = None, guard: bool = False) -> None:
    """Puts new arrays on snugfit's pool for their GPU, or raises HookError.

    Call it once. The arguments are those of `snugfit.torch.install`.
    """
    settings = Settings.of(limit, trace, guard)
    with installing("cupy", oldest=(13, 0)) as cupy:
        if cupy.cuda.runtime.is_hip:
            raise HookError("snugfit has no ROCm back end: use a CUDA build of CuPy")
        if cupy.cuda.get_allocator() != cupy.get_default_memory_pool().malloc:
            raise HookError("CuPy has been given another allocator: use only one of the two")
        _pools.configure(settings)
        _announce_captures(cupy.cuda)
        cupy._default_memory_pool = pool = _make_pool(cupy.cuda)
        cupy.cuda.set_allocator(pool.malloc)
        _note_other_allocators(cupy.cuda, pool.malloc)
        os.environ |= _nccl.environment()


def _holder(stream: Any) -> object:
    """What lives as long as the stream. A later stream may get the same handle."""
    return _this_thread if stream.ptr == _PER_THREAD_STREAM else stream


def _own_stream(stream: Any, gpu: int) -> _core.CupyStream:
    by_gpu: dict[int, _core.CupyStream] = vars(_holder(stream)).setdefault("_snugfit_streams", {})
    return by_gpu.get(gpu) or by_gpu.setdefault(gpu, _core.CupyStream(gpu, stream.ptr))


def _make_pool(cuda: Any) -> Any:
    def device() -> str:
        return f"cuda:{cuda.get_device_id()}"

    def open_pools() -> list[Pool]:
        """That of the current GPU, or none: to open it would cost a context."""
        return [_pools.shared_pool(device())] if _pools.usage(device()) else []

    class SharedPool(cuda.MemoryPool):  # type: ignore[misc]
        """Stands in for the default pool, which programs measure, cap and empty."""

        def malloc(self, size: int) -> Any:
            if size == 0:
                return cuda.MemoryPointer(cuda.Memory(0), 0)
            gpu, limit = cuda.get_device_id(), self.get_limit()
            current = cuda.get_current_stream(gpu)
            stream = _own_stream(current, gpu)
            if limit and stream.live_bytes + size > limit:
                gc.collect()
                if stream.live_bytes + size > limit:
                    raise cuda.memory.OutOfMemoryError(size, stream.live_bytes, limit)
            try:
                block = _core.CupyBlock(stream, current, size)
            except Error as error:
                if error.code not in ("out_of_memory", "size_overflow"):
                    raise
                raise _refusal(cuda, size, stream.live_bytes, error) from None
            return cuda.MemoryPointer(cuda.UnownedMemory(block.address, size, block, gpu), 0)

        def free_all_blocks(self, stream: Any = None) -> None:
            for pool in open_pools():
                pool.trim(wait=True)

        def used_bytes(self) -> int:
            usage = _pools.usage(device()).get("cupy")
            return usage.live_bytes if usage else 0

        def free_bytes(self) -> int:
            all_stats = [pool.stats() for pool in open_pools()]
            return sum(max(stats.held_bytes - stats.live_bytes, 0) for stats in all_stats)

        def total_bytes(self) -> int:
            return self.used_bytes() + self.free_bytes()

        def n_free_blocks(self) -> int:
            blocks = (block for pool in open_pools() for block in pool.snapshot().blocks)
            return sum(block.state != "live" for block in blocks)

    return SharedPool()


def _refusal(cuda: Any, size: int, used_bytes: int, explanation: Error) -> Any:
    error = cuda.memory.OutOfMemoryError(size, used_bytes)
    error.args = (f"{error}\nsnugfit: {explanation}",)
    return error


def _announce_captures(cuda: Any) -> None:
    streams = cuda.stream._BaseStream
    plain_begin, plain_end = streams.begin_capture, streams.end_capture
    # By handle, since another object for the same stream may end the capture.
    captures = weakref.WeakValueDictionary[tuple[int, int], _core.CupyCapture]()

    def key(stream: Any) -> tuple[int, int]:
        return stream.ptr, threading.get_ident() if stream.ptr == _PER_THREAD_STREAM else 0

    @functools.wraps(plain_begin)
    def begin_capture(self: Any, *arguments: Any, **named: Any) -> None:
        gpu = self.device_id if self.device_id >= 0 else cuda.get_device_id()
        capture = captures.get(key(self)) or _core.CupyCapture(_own_stream(self, gpu))
        try:
            plain_begin(self, *arguments, **named)
        except BaseException:
            if key(self) not in captures:
                capture.end()
            raise
        captures[key(self)] = vars(_holder(self))["_snugfit_capture"] = capture
        capture.find_graph()

    @functools.wraps(plain_end)
    def end_capture(self: Any) -> Any:
        try:
            return plain_end(self)
        finally:
            if capture := captures.pop(key(self), None):
                capture.end()

    streams.begin_capture, streams.end_capture = begin_capture, end_capture


def _note_other_allocators(cuda: Any, ours: object) -> None:
    def noting(plain: Any) -> Any:
        @functools.wraps(plain)
        def choose(allocator: object = None) -> Any:
            if allocator != ours:
                note_left_alone("some memory of cupy", "the program sets an allocator of its own")
            return plain(allocator)

        return choose

    cuda.set_allocator = cuda.memory.set_allocator = noting(cuda.set_allocator)
    cuda.using_allocator = noting(cuda.using_allocator)
