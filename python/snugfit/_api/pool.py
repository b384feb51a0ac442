"""Pools and their sleep groups."""

import os
import sys
from pathlib import Path

from snugfit import _core, _damage, _ending
from snugfit._api.arguments import instance, size, text, unsigned
from snugfit._api.buffer import Buffer
from snugfit._api.records import Alias, Block, Holder, Region, Snapshot, Stats
from snugfit._api.stream import Stream
from snugfit._errors import BadValueError


def _join_the_parents_job() -> None:
    """A spawned worker would otherwise count as a later job, and replace its siblings' traces."""
    processes = sys.modules.get("multiprocessing")
    if processes and (parent := processes.parent_process()):
        os.environ.setdefault("SNUGFIT_JOB", str(parent.pid))


class Group:
    """Buffers that can give their memory back and keep their addresses, from `Pool.group`."""

    def __init__(self, native: _core.Group) -> None:
        self._native = native

    @property
    def asleep(self) -> bool:
        """Whether its memory has been given back."""
        return self._native.asleep()

    def sleep(self, *, keep_contents: bool = True) -> None:
        """Gives the memory back. Nothing may touch the group's buffers until `wake`.

        Without `keep_contents`, their bytes are undefined after that.
        """
        self._native.set_asleep(True, bool(keep_contents))

    def wake(self) -> None:
        """Backs the same addresses again, or raises OutOfMemoryError and stays asleep."""
        self._native.set_asleep(False, True)


class Pool:
    """An allocator on one device. It is thread-safe, and lasts as long as any of its buffers.

    `device` is "host" (the default), "simulated", "cuda:0", "opencl:0" or a plug-in's path.
    `limit` is in bytes, or text such as "8GiB" or "80%". `trace` names a file to record to.
    `options` is an option string such as "guard=on". SNUGFIT_CONF overrides all but the device.
    """

    def __init__(
        self,
        device: str | os.PathLike[str] | None = None,
        limit: int | str | None = None,
        *,
        trace: str | os.PathLike[str] | None = None,
        options: str = "",
    ) -> None:
        if isinstance(device, os.PathLike):
            device = os.path.abspath(device)
        if isinstance(limit, str) and "," in limit:
            raise BadValueError(f"limit must be one size, written without commas, not {limit!r}")
        if limit is not None:
            limit = (
                text("limit", limit) if isinstance(limit, str) else str(unsigned("limit", limit))
            )
        _join_the_parents_job()
        stack = _core.Stack(
            b"" if device is None else os.fsencode(instance("device", device, str)),
            text("options", options),
            limit,
            os.fsencode(trace or ""),
            environment=True,
        )
        _damage.watch_pool(stack)
        _ending.watch_trace(stack)
        self._adopt(stack)

    def _adopt(self, stack: _core.Stack) -> "Pool":
        self._stack = stack
        self._info = stack.info()
        return self

    def __repr__(self) -> str:
        limit = _core.format_bytes(self.stats().limit_bytes)
        return f"<snugfit.Pool on {self.device}, limit {limit}>"

    @property
    def device(self) -> str:
        """The device's name, such as "cuda:0"."""
        return self._info["name"]

    def allocate(
        self,
        nbytes: int | str,
        alignment: int = 256,
        *,
        stream: Stream | None = None,
        tag: str = "",
        group: Group | None = None,
        retry_on_failure: bool = False,
        optional: bool = False,
        max_bytes: int | str | None = None,
    ) -> Buffer:
        """Returns uninitialised memory, or raises OutOfMemoryError.

        With a `stream`, the buffer is ready for work queued there, and is freed in that stream's
        order. With `retry_on_failure`, the call waits a while for other threads to free memory.
        An `optional` request evicts nothing and collects no garbage, and its refusal is quick.
        `max_bytes` reserves addresses, and no memory, for `Buffer.resize` to grow into.
        """
        max_bytes = None if max_bytes is None else size("max_bytes", max_bytes)
        if max_bytes == 0:
            raise BadValueError("max_bytes must be more than 0, or None")
        buffer = Buffer(
            self._stack,
            size("nbytes", nbytes),
            unsigned("alignment", alignment),
            None if stream is None else instance("stream", stream, Stream)._native,
            text("tag", tag),
            None if group is None else instance("group", group, Group)._native,
            bool(retry_on_failure),
            bool(optional),
            max_bytes,
        )
        buffer._pool = self
        buffer._stream = stream
        return buffer

    def stats(self) -> Stats:
        """The pool's figures just now."""
        return Stats(**self._stack.stats())

    def holders(self) -> list[Holder]:
        """Live bytes by tag, largest first. Unlike `snapshot`, it is cheap enough to poll."""
        return [Holder(*holder) for holder in self._stack.holders()]

    def available_bytes(self) -> int:
        """The most that a request is sure to get just now."""
        return self._stack.available_bytes()

    def reset_peaks(self) -> None:
        """Lowers the peaks to the present figures."""
        self._stack.reset_peaks()

    def trim(self, *, wait: bool = False) -> int:
        """Gives idle memory back and returns its size. `wait` blocks for work still using it."""
        return self._stack.trim(bool(wait))

    def snapshot(self) -> Snapshot:
        """Every block and region just now. Its cost grows with their number."""
        stats, blocks, regions, holders, aliases = self._stack.snapshot()
        return Snapshot(
            Stats(**stats),
            [Block(*block) for block in blocks],
            [Region(*region) for region in regions],
            [Holder(*holder) for holder in holders],
            [Alias(*alias) for alias in aliases],
        )

    def stream(self, handle: int | None = None) -> Stream:
        """Makes a stream, or borrows `handle`, which must outlive the result and its buffers."""
        handle = None if handle is None else unsigned("handle", handle)
        return Stream(_core.Stream(self._stack, handle))

    def group(self) -> Group:
        """Makes a sleep group, which shares no physical memory with any other."""
        return Group(_core.Group(self._stack))

    def capsule(self) -> object:
        """For an extension module: a capsule named "snugfit_allocator" with the C API's handle.

        The capsule owns the handle, and keeps the pool alive.
        """
        return self._stack.capsule()

    def close_trace(self) -> Path:
        """Ends the recording and returns its file. The pool goes on working."""
        return Path(os.fsdecode(self._stack.close_trace()))
