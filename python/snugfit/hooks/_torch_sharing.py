"""Lets the CUDA shim import a received tensor before PyTorch turns to the sender's event."""

import ctypes
from typing import Any

from snugfit.hooks._shims import Shim


def import_first(torch: Any, shim: Shim) -> None:
    """PyTorch would blame the event for a sender that has gone, and keeps its counter from us."""
    rebuild = torch.UntypedStorage._new_shared_cuda

    def new_shared_cuda(
        device: int, handle: bytes, size: int, offset: int, counter: bytes, slot: int, *event: Any
    ) -> Any:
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
