"""Another process's buffer, at an address of this one."""

import math
from typing import Any

from snugfit import _core
from snugfit._api.arguments import text
from snugfit._api.buffer import DLPACK_CUDA, cuda_array
from snugfit._errors import BadValueError

_LONGEST_TIMEOUT_MS = 1 << 62


class ImportedBuffer(_core.Import):
    """From `import_buffer`. It lets go by `close`, by leaving a `with` block, or when collected."""

    __slots__ = ("__weakref__",)

    def close(self) -> None:
        """Waits for the device's queued work, and lets go. Again, it does nothing.

        An error, such as BufferError if a view is alive, leaves it open.
        """
        self._release(True)

    def __enter__(self) -> "ImportedBuffer":
        return self

    def __exit__(self, *exception: object) -> None:
        """Lets go now, or when the last view of it goes."""
        self._release(False)

    def __repr__(self) -> str:
        place = "closed" if self.closed else f"at {self.address:#x}"
        return f"<snugfit.ImportedBuffer of {self.size} bytes on {self.device}, {place}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self._ordinal

    def __dlpack__(
        self, *, stream: int | None = None, copy: bool | None = None, **options: Any
    ) -> object:
        # No stream needs ordering: it has none of its own, and closing waits for them all.
        if copy:
            raise BufferError(
                f"copy=True is only for host memory, not {self.device}: copy a view instead"
            )
        return self._array().__dlpack__(**options)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self._pin()
        return cuda_array(self.address, self.size, None)


def import_buffer(handle: str, device: str = "cuda:0", *, timeout: float = 30.0) -> ImportedBuffer:
    """Maps the buffer that `Buffer.export` gave `handle` for, with no copy.

    `device` is this process's name for the GPU that it lies on. `timeout` is how many seconds the
    exporter may leave a question unanswered.
    """
    if not isinstance(timeout, int | float):
        raise TypeError(f"timeout must be a number of seconds, not {type(timeout).__name__}")
    if not timeout > 0:
        raise BadValueError(f"timeout must be more than 0, not {timeout}")
    milliseconds = math.ceil(min(timeout * 1000, _LONGEST_TIMEOUT_MS))
    return ImportedBuffer(text("handle", handle), text("device", device), milliseconds)
