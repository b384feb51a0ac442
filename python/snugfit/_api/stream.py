"""Queues of device work."""

from snugfit import _core
from snugfit._api.arguments import instance


class Stream:
    """A queue of device work, from `Pool.stream`."""

    def __init__(self, native: _core.Stream) -> None:
        self._native = native

    @property
    def handle(self) -> int:
        """The driver's own handle, such as a CUstream."""
        return self._native.handle()

    def synchronize(self) -> None:
        """Blocks until the work queued so far has finished."""
        self._native.synchronize()

    def wait_for(self, other: "Stream") -> None:
        """Makes later work here wait for what `other` has queued so far, without blocking."""
        self._native.wait_for(instance("other", other, Stream)._native)
