"""What the CUDA shim cannot do from inside the allocator as a tensor is sent or received."""

import ctypes
import threading
import warnings
from typing import Any

from snugfit.hooks._shims import Shim

_UNSENT = b"the process that sent this CUDA tensor could not export it: "


def install(torch: Any, shim: Shim) -> None:
    _pass_on_a_queues_errors(torch)
    _import_first(torch, shim)


def _pass_on_a_queues_errors(torch: Any) -> None:
    """A queue pickles on its own thread, where an error leaves the receiver waiting for ever."""
    share = torch.UntypedStorage._share_cuda_

    def share_cuda(storage: Any) -> Any:
        try:
            return share(storage)
        except RuntimeError as error:
            if threading.current_thread().name != "QueueFeederThread":
                raise
            warnings.warn(f"{error}, so its receiver will raise", stacklevel=1)
            handle = _UNSENT + str(error).encode()
            return storage.device.index, handle, storage.nbytes(), 0, b"", 0, b"", False

    torch.UntypedStorage._share_cuda_ = share_cuda


def _import_first(torch: Any, shim: Shim) -> None:
    """PyTorch would blame the event for a sender that has gone, and keeps its counter from us."""
    rebuild = torch.UntypedStorage._new_shared_cuda

    def new_shared_cuda(
        device: int, handle: bytes, size: int, offset: int, counter: bytes, slot: int, *event: Any
    ) -> Any:
        if handle.startswith(_UNSENT):
            raise RuntimeError(handle.decode())
        note = b"%s %d" % (counter, slot)
        try:
            arguments = (device, handle, ctypes.c_size_t(len(handle)), note)
            if failure := shim.call("expect_tensor", *arguments):
                raise RuntimeError(failure)
            return rebuild(device, handle, size, offset, counter, slot, *event)
        except RuntimeError:
            # Or the sender would keep the tensor for a receiver that never got it.
            torch.UntypedStorage._release_ipc_counter_cuda(counter, slot)
            raise
        finally:
            shim.tell("stop_expecting")

    torch.UntypedStorage._new_shared_cuda = staticmethod(new_shared_cuda)
