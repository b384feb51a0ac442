"""Puts CuPy's memory on the shared pools."""

import functools
import gc
import os
from typing import Any

from snugfit import _core
from snugfit._api.pool import Pool
from snugfit._errors import Error
from snugfit.hooks import _nccl, _pools
from snugfit.hooks._frameworks.cupy import streams
from snugfit.hooks._install import HookError, installing, note_left_alone
from snugfit.hooks._settings import Limit, Settings, TracePath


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
        streams.announce_captures(cupy.cuda)
        cupy._default_memory_pool = pool = _make_pool(cupy.cuda)
        cupy.cuda.set_allocator(pool.malloc)
        _note_other_allocators(cupy.cuda, pool.malloc)
        os.environ |= _nccl.environment()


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
            stream = streams.own_stream(current, gpu)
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
    pickled = (*error.__reduce__(), {"args": error.args})
    error.__reduce__ = lambda: pickled  # Its own would leave the explanation in a worker process.
    return error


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
