"""Buffers between two processes, both on the stand-in driver."""

import os
import subprocess
import sys

import pytest
from checkout import STAND_IN
from test_cuda import PRELUDE

import snugfit

BOTH = f"""{PRELUDE}
import ast, os, signal, subprocess, sys, threading
stream, context = pool.stream(), ctypes.c_void_p()
assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 1) == 0
assert driver.cuCtxSetCurrent(context) == 0
"""
# The other process runs each line that it is sent, and answers with its value.
OTHER = f"""{BOTH}
for line in sys.stdin:
    print(repr(eval(line)), flush=True)
"""
START = f"""{BOTH}
other = subprocess.Popen(
    [sys.executable, "-c", {OTHER!r}], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
)

def ask(expression):
    print(expression, file=other.stdin, flush=True)
    return ast.literal_eval(other.stdout.readline())

def lend(buffer):
    assert ask(f"(theirs := snugfit.import_buffer({{buffer.export()!r}}, 'cuda:1')).size") > 0

def new_handle(size=64):
    return ask(f"(fill(own := pool.allocate({{size}}), 7, stream), own.export())")[1]

def borrow():
    imported = snugfit.import_buffer(new_handle(), "cuda:1")
    ask("own.free()")
    return imported

def is_held():
    return ask("(pool.trim(), pool.stats().live_bytes)")[1] != 0

def stop_the_other():
    other.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, other.pid, os.WSTOPPED)
"""
END = """
other.send_signal(signal.SIGCONT)
other.stdin.close()
assert other.wait() in (0, -signal.SIGKILL)
"""
SCRIPTS = {
    "both processes see each other's writes, and export and close wait for them": """
buffer = pool.allocate("5MiB", stream=stream)
fill(buffer, 7, stream)
lend(buffer)
assert ask("set(read(theirs, stream))") == {7}
ask("fill(theirs, 9, stream), theirs.close()")
assert set(read(buffer, stream)) == {9}
assert buffer.export(wait=False) == buffer.export()
""",
    "a freed buffer stays out of a full pool until its importer closes it or dies": """
for let_go in (lambda: ask("theirs.close()"), lambda: (other.kill(), other.wait())):
    with pool.allocate("48MiB") as buffer:
        lend(buffer)
    error = pytest.raises(snugfit.OutOfMemoryError, pool.allocate, "32MiB").value
    assert error.imported_bytes == 48 << 20
    let_go()
    pool.allocate("64MiB").free()
assert pytest.raises(snugfit.OutOfMemoryError, pool.allocate, "1GiB").value.imported_bytes == 0
""",
    "an imported buffer cannot shrink or sleep, and outlives its pool's object": """
group = pool.group()
buffer = pool.allocate("4MiB", group=group)
fill(buffer, 7, stream)
lend(buffer)
pytest.raises(snugfit.Error, buffer.resize, 64).match("imported")
pytest.raises(snugfit.Error, group.sleep).match("imported")
del buffer, group, pool
assert ask("set(read(theirs, stream))") == {7}
""",
    "it closes by a call, by the end of a with block, or when collected": """
imported = borrow()
assert (imported.size, imported.device, imported.closed) == (64, "cuda:1", False)
assert repr(imported) == f"<snugfit.ImportedBuffer of 64 bytes on cuda:1, at {imported.address:#x}>"
assert is_held()
imported.close()
imported.close()
assert imported.closed and "closed" in repr(imported) and not is_held()
for use in (lambda: imported.address, imported.__dlpack__):
    pytest.raises(ValueError, use).match("closed")
with borrow() as imported:
    assert read(imported, stream) == bytes([7]) * 64
assert not is_held()
fill(borrow(), 9, stream)
assert not is_held()
""",
    "a DLPack consumer keeps it": """
with borrow() as imported:
    capsule = imported.__dlpack__(stream=stream.handle, max_version=(1, 1))
    pointer_of = ctypes.pythonapi.PyCapsule_GetPointer
    pointer_of.restype = ctypes.POINTER(ctypes.c_uint64)
    words = pointer_of(ctypes.py_object(capsule), b"dltensor_versioned")
    assert (words[4], words[5]) == (imported.address, 1 << 32 | 2)
    assert imported.__dlpack_device__() == (2, 1)
    pytest.raises(BufferError, imported.close).match("view")
    pytest.raises(BufferError, imported.__dlpack__, copy=True).match("host memory")
    assert not imported.closed
del imported
assert is_held()
del capsule
assert not is_held()
""",
    "the array interface keeps it as long as the object": """
imported = borrow()
assert imported.__cuda_array_interface__ == {
    "version": 3, "shape": (64,), "typestr": "|u1", "data": (imported.address, False),
    "strides": None, "stream": None,
}
imported.close()
assert is_held()
del imported
assert not is_held()
""",
    "a close that cannot wait leaves it open": """
imported = borrow()
fill(imported, 7, stream)
native, graph = ctypes.c_void_p(stream.handle), ctypes.c_void_p()
assert driver.cuStreamBeginCapture_v2(native, 0) == 0
assert pytest.raises(snugfit.Error, imported.close).value.code == "capturing"
assert driver.cuStreamEndCapture(native, ctypes.byref(graph)) == 0
assert not imported.closed and is_held()
imported.close()
assert not is_held()
""",
    "each handle that cannot be imported says why": """
def refusal(handle, device="cuda:1", **options):
    error = pytest.raises(snugfit.Error, snugfit.import_buffer, handle, device, **options).value
    return f"{error.code}: {error}"

freed, handle = new_handle(), new_handle()
assert refusal(freed).startswith("not_found") and "freed" in refusal(freed)
assert refusal(handle[:-3]).startswith("malformed_input")
assert "another device" in refusal(handle, "cuda:0")
assert snugfit.import_buffer(handle, "cuda:1", timeout=float("inf")).size == 64
stop_the_other()
assert refusal(handle, timeout=0.05).startswith("io_error")
other.kill()
other.wait()
assert f"process {other.pid}: it has ended" in refusal(handle)
""",
    "a wait for the exporter lets other threads run, and Ctrl-C ends it and leaves no hold": """
handle = new_handle()
stop_the_other()
def interrupt_once_connected():
    name = "@snugfit-{}-{}\\n".format(*handle.split(":")[1:3])
    while open("/proc/net/unix").read().count(name) < 2:
        pass
    os.kill(os.getpid(), signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
threading.Thread(target=interrupt_once_connected, daemon=True).start()
pytest.raises(KeyboardInterrupt, snugfit.import_buffer, handle, "cuda:1", timeout=3600)
other.send_signal(signal.SIGCONT)
assert snugfit.import_buffer(handle, "cuda:1").size == 64
ask("own.free()")
assert not is_held()
""",
    "a forked child is refused, and its exit ends no hold": """
handle = new_handle()
imported = snugfit.import_buffer(handle, "cuda:1")
ask("own.free()")
if (child := os.fork()) == 0:
    imported.close()
    error = pytest.raises(snugfit.Error, snugfit.import_buffer, handle, "cuda:1").value
    os._exit(error.code != "forked")
assert os.waitpid(child, 0)[1] == 0 and is_held()
""",
    "both may exit with buffers lent and borrowed": """
imported, buffer = borrow(), pool.allocate(64)
capsule = imported.__dlpack__()
lend(buffer)
assert is_held()
""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_on_the_stand_in_driver(name):
    environment = {**os.environ, "LD_LIBRARY_PATH": str(STAND_IN)}
    command = [sys.executable, "-c", START + SCRIPTS[name] + END]
    subprocess.run(command, env=environment, check=True, timeout=60)


def test_only_a_live_buffer_of_cuda_memory_is_exported():
    buffer = snugfit.Pool().allocate(64)
    with pytest.raises(snugfit.Error, match="only CUDA device memory") as refusal:
        buffer.export()
    assert refusal.value.code == "unsupported"
    buffer.free()
    with pytest.raises(ValueError, match="freed"):
        buffer.export()


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"handle": b"bytes"}, TypeError, "handle must be a str"),
        ({"handle": "text"}, ValueError, "not the handle"),
        ({"device": 0}, TypeError, "device must be a str"),
        ({"timeout": None}, TypeError, "number of seconds"),
        ({"timeout": 0}, ValueError, "more than 0"),
        ({"timeout": float("nan")}, ValueError, "more than 0"),
    ],
)
def test_a_bad_argument_is_named(arguments, kind, message):
    with pytest.raises(kind, match=message):
        snugfit.import_buffer(**{"handle": "", "device": "host"} | arguments)
