"""A pool's memory, and the protocols that share it without a copy."""

from typing import Any, Protocol

from snugfit import _core
from snugfit._api.arguments import instance, size
from snugfit._api.stream import Stream

_DLPACK_CPU = 1
DLPACK_CUDA = 2
_CUDA_LEGACY_STREAM = 1
_CUDA_PER_THREAD_STREAM = 2
_NO_SYNCHRONISATION = -1


def cuda_array(address: int, nbytes: int, stream: int | None) -> dict[str, Any]:
    return {
        "version": 3,
        "shape": (nbytes,),
        "typestr": "|u1",
        "data": (address, False),
        "strides": None,
        "stream": stream,
    }


class Owner(Protocol):
    """All that a buffer needs of the pool that it keeps alive."""

    _info: "_core.DeviceInfo"

    def stream(self, handle: int) -> Stream: ...


class Buffer(_core.Block):
    """Bytes from `Pool.allocate`, freed by `free`, by leaving a `with` block, or when collected."""

    __slots__ = ("__weakref__", "_pool", "_stream")
    _pool: Owner
    _stream: Stream | None

    def free(self) -> None:
        """Frees the memory, or raises BufferError if a view is alive. Again, it does nothing."""
        self._release(True)

    def resize(
        self, nbytes: int | str, *, retry_on_failure: bool = False, optional: bool = False
    ) -> None:
        """Changes the size with no move and no copy, in the order of the buffer's stream.

        It grows up to `max_bytes`, or without one into free room after it. New bytes are
        uninitialised. An error, such as BufferError if a view is alive, changes nothing.
        """
        self._resize(size("nbytes", nbytes), bool(retry_on_failure), bool(optional))

    def record_use(self, stream: Stream) -> None:
        """Declares that another stream uses the buffer, so that its free waits for that one too."""
        self._record_use(instance("stream", stream, Stream)._native)

    def export(self, *, wait: bool = True) -> str:
        """Gives the text with which other processes can `import_buffer` it, until it is freed.

        While one has it, a free is put off, it cannot shrink, and its group cannot sleep. Unless
        `wait` is off, the device's queued work finishes first. Only for CUDA device memory.
        """
        return self._export(bool(wait))

    @property
    def _device(self) -> str:
        return self._pool._info["name"]

    def __enter__(self) -> "Buffer":
        return self

    def __exit__(self, *exception: object) -> None:
        """Frees the memory now, or when the last view of it goes."""
        self._release(False)

    def __repr__(self) -> str:
        place = "freed" if self.freed else f"at {self.address:#x}"
        return f"<snugfit.Buffer of {self.size} bytes on {self._device}, {place}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        info = self._pool._info
        # PyTorch knows neither of DLPack's codes for pinned and unified memory.
        if info["backend"] == "cuda" and info["memory_type"] != "pinned_host":
            return DLPACK_CUDA, info["ordinal"]
        if info["host_accessible"]:
            return _DLPACK_CPU, 0
        raise BufferError(f"memory on {info['name']} cannot be shared through DLPack")

    def __dlpack__(
        self, *, stream: int | None = None, copy: bool | None = None, **options: Any
    ) -> object:
        device = self.__dlpack_device__()
        if copy:
            return self._dlpack_copy(device, options)
        capsule = self._array(*device).__dlpack__(**options)
        if device[0] == DLPACK_CUDA and stream != _NO_SYNCHRONISATION:
            self._hand_to(stream or _CUDA_LEGACY_STREAM)
        return capsule

    def _dlpack_copy(self, device: tuple[int, int], options: dict[str, Any]) -> object:
        if device[0] != _DLPACK_CPU:
            raise BufferError(
                f"copy=True is only for host memory, not {self._device}: copy a view instead"
            )
        capsule = self._copied_array().__dlpack__(**options)
        _core.mark_as_dlpack_copy(capsule)
        return capsule

    def _producer(self) -> int:
        """The handle after whose work the bytes are ready, in whichever thread it is used."""
        handle = self._stream.handle if self._stream else _CUDA_LEGACY_STREAM
        return handle if handle > _CUDA_PER_THREAD_STREAM else _CUDA_LEGACY_STREAM

    def _hand_to(self, handle: int) -> None:
        if handle != self._producer():
            self._pool.stream(handle).wait_for(self._pool.stream(self._producer()))
        # By its handle, since a consumer's stream may be destroyed without notice.
        self._record_use_by_handle(handle)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._pool._info["backend"] != "cuda":
            raise AttributeError(f"memory on {self._device} is not a CUDA array")
        # The interface has no release: a consumer just keeps this object, so that keeps the memory.
        self._pin()
        self._hand_to(_CUDA_LEGACY_STREAM)
        return cuda_array(self.address, self.size, self._producer())
