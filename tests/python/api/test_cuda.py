"""The CUDA pool on the stand-in driver, which exits with status 70 if its rules are broken."""

import os
import subprocess
import sys

import pytest
from checkout import STAND_IN

PRELUDE = """
import ctypes, pytest, snugfit
driver = ctypes.CDLL("libcuda.so.1")
pool = snugfit.Pool("cuda:1", "64MiB")
stall = driver._ZN13cuda_stand_in5stallEP11CUstream_stb

def fill(buffer, value, stream):
    context = ctypes.c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 1) == 0
    assert driver.cuCtxSetCurrent(context) == 0
    address, size = ctypes.c_uint64(buffer.address), ctypes.c_size_t(buffer.size)
    assert driver.cuMemsetD8Async(address, value, size, ctypes.c_void_p(stream.handle)) == 0
    stall(ctypes.c_void_p(stream.handle), True)  # Or a few queries would make the work run.

def read(buffer, stream):
    handle, bytes = ctypes.c_void_p(stream.handle), ctypes.create_string_buffer(buffer.size)
    address, size = ctypes.c_uint64(buffer.address), ctypes.c_size_t(buffer.size)
    assert driver.cuMemcpyAsync(bytes, address, size, handle) == 0
    stream.synchronize()
    return bytes.raw
"""
SCRIPTS = {
    "the array interface describes the memory, and keeps it as long as the object": """
stream = pool.stream()
buffer = pool.allocate(100, stream=stream)
assert buffer.__cuda_array_interface__ == {
    "version": 3, "shape": (100,), "typestr": "|u1", "data": (buffer.address, False),
    "strides": None, "stream": stream.handle,
}
buffer.free()
assert pool.stats().live_bytes == 100
del buffer
assert pool.stats().live_bytes == 0
""",
    "DLPack orders the consumer's stream behind the buffer's": """
producer, consumer = pool.stream(), pool.stream()
buffer = pool.allocate(64, stream=producer)
fill(buffer, 7, producer)
capsule = buffer.__dlpack__(stream=consumer.handle, max_version=(1, 1))
assert buffer.__dlpack_device__() == (2, 1)
assert read(buffer, consumer) == bytes([7]) * 64
pytest.raises(BufferError, buffer.free)
del capsule
buffer.free()
""",
    "work of a consumer on the default stream holds the memory back": """
buffer, default = pool.allocate(64), pool.stream(1)
buffer.__dlpack__()
fill(buffer, 7, default)
buffer.free()
assert pool.trim() == 0 < pool.trim(wait=True)
""",
    "memory waits for every stream that it was made on or handed to": """
side, other, per_thread = pool.stream(), pool.stream(), pool.stream(2)
for made_on, handed_to in ((per_thread, None), (None, side), (side, per_thread), (other, side)):
    buffer = pool.allocate(64, stream=made_on)
    if handed_to:
        buffer.__dlpack__(stream=handed_to.handle)
    fill(buffer, 7, handed_to or made_on)
    buffer.free()
    assert pool.trim() == 0 < pool.trim(wait=True)
""",
    "a buffer with no stream is ordered on the default one": """
default, consumer = pool.stream(1), pool.stream()
buffer = pool.allocate(64)
fill(buffer, 7, default)
buffer.__dlpack__(stream=consumer.handle)
assert read(buffer, consumer) == bytes([7]) * 64
assert buffer.__cuda_array_interface__["stream"] == 1
pinned = snugfit.Pool("cuda:1:pinned", "8MiB").allocate(8)
fill(pinned, 9, default)
assert bytes(pinned) == bytes([9]) * 8
""",
    "a view on the device stops a resize, and only pinned memory is copied": """
buffer = pool.allocate(64, max_bytes="8MiB")
capsule = buffer.__dlpack__()
pytest.raises(BufferError, buffer.resize, 32).match("view")
del capsule
buffer.resize("4MiB")
assert buffer.__cuda_array_interface__["shape"] == (4 << 20,)
pytest.raises(BufferError, buffer.resize, 32).match("__cuda_array_interface__")
pytest.raises(BufferError, buffer.__dlpack__, copy=True).match("host memory")
pinned = snugfit.Pool("cuda:1:pinned", "8MiB").allocate(8)
capsule = pinned.__dlpack__(copy=True)
pinned.free()
""",
    "the host sees pinned memory only": """
pytest.raises(BufferError, memoryview, pool.allocate(8))
pinned = snugfit.Pool("cuda:1:pinned", "8MiB")
stream = pinned.stream()
buffer = pinned.allocate(8, stream=stream)
fill(buffer, 9, stream)
assert bytes(buffer) == bytes([9]) * 8 and buffer.__dlpack_device__() == (1, 0)
""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_on_the_stand_in_driver(name):
    assert (STAND_IN / "libcuda.so.1").exists(), "make test-python builds it"
    environment = {**os.environ, "LD_LIBRARY_PATH": str(STAND_IN)}
    subprocess.run([sys.executable, "-c", PRELUDE + SCRIPTS[name]], env=environment, check=True)
