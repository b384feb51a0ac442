"""Queues real work on a host stream, through the C API, as a runtime would."""

import ctypes
from pathlib import Path

import snugfit

_library = ctypes.CDLL(str(Path(snugfit.__file__).with_name("libsnugfit.so")))


def fill(buffer, stream, times=1):
    device, queue = ctypes.c_void_p(), ctypes.c_void_p()
    assert _library.snugfit_device_open(b"host", ctypes.byref(device)) == 0
    handle = ctypes.c_void_p(stream.handle)
    assert _library.snugfit_stream_borrow(device, handle, ctypes.byref(queue)) == 0
    address, size = ctypes.c_void_p(buffer.address), ctypes.c_size_t(buffer.size)
    for _ in range(times):
        assert _library.snugfit_device_fill(device, address, 1, size, queue) == 0
    _library.snugfit_stream_destroy(queue)
    _library.snugfit_device_destroy(device)


def keep_busy(buffer, stream):
    """For longer than any test lasts: ten terabytes of fills."""
    fill(buffer, stream, times=10**13 // buffer.size)
