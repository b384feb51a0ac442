"""Import this before CuPy. On the stand-in driver it points CuPy at the stand-in runtime.

CuPy links the real runtime statically, so preloading does nothing. But its modules call that
through a table of one module's functions, which they read as they are imported.
"""

import ctypes
from ctypes import byref, c_int, c_size_t, c_ssize_t, c_uint, c_void_p, py_object

from cupy_backends.cuda.api import runtime

process = ctypes.CDLL(None)
failures = []
"""A callback cannot raise."""
STREAM_CAPTURE_MODE_RELAXED = 2
NEW_STREAM = "StreamCreateWithPriority"


def call(name, *arguments):
    if status := getattr(process, f"cuda{name}")(*arguments):
        failures.append((name, status))


def made_by(name, before=(), after=(), kind=c_void_p):
    made = kind()
    call(name, *before, byref(made), *after)
    return made.value or 0


def replace(name, returned, kinds, function):
    """The arguments that Cython adds after `kinds` are ignored."""
    callback = ctypes.PYFUNCTYPE(returned, *kinds)(
        lambda *values: function(*(kind(value) for kind, value in zip(kinds, values, strict=True)))
    )
    ctypes.pythonapi.Py_IncRef(py_object(callback))  # Graphs die during the exit.
    capsule = py_object(runtime.__pyx_capi__[name])
    ctypes.pythonapi.PyCapsule_SetPointer(capsule, ctypes.cast(callback, c_void_p))


def forward(name, *kinds, then=()):
    capitalised = name[0].upper() + name[1:]
    replace(name, py_object, kinds, lambda *values: call(capitalised, *values, *then))


def install():
    handle = c_ssize_t
    replace("getDevice", c_int, [], lambda: made_by("GetDevice", kind=c_int))
    replace("getDeviceCount", c_int, [], lambda: made_by("GetDeviceCount", kind=c_int))
    # CuPy 13 makes its streams by the first, and later releases by the second.
    for name in runtime.__pyx_capi__.keys() & {"streamCreateWithFlags", "streamCreateWithPriority"}:
        replace(name, handle, [c_uint], lambda flags: made_by(NEW_STREAM, after=[flags, 0]))
    replace(
        "eventCreateWithFlags",
        handle,
        [c_uint],
        lambda flags: made_by("EventCreateWithFlags", after=[flags]),
    )
    replace("streamEndCapture", handle, [handle], lambda on: made_by("StreamEndCapture", [on]))
    replace(
        "streamIsCapturing",
        c_int,
        [handle],
        lambda on: made_by("StreamIsCapturing", [on], kind=c_int),
    )
    replace(
        "graphInstantiate",
        handle,
        [handle],
        lambda graph: made_by("GraphInstantiateWithFlags", after=[graph, c_size_t()]),
    )
    forward("setDevice", c_int)
    forward("deviceSynchronize")
    forward("memcpy", handle, handle, c_size_t, c_int)
    forward("memcpyAsync", handle, handle, c_size_t, c_int, handle)
    forward("memsetAsync", handle, c_int, c_size_t, handle)
    forward("streamBeginCapture", handle, then=[STREAM_CAPTURE_MODE_RELAXED])
    forward("streamWaitEvent", handle, handle, then=[0])
    forward("eventRecord", handle, handle)
    forward("graphLaunch", handle, handle)
    for name in ("streamSynchronize", "streamDestroy", "eventDestroy"):
        forward(name, handle)
    for name in ("graphDestroy", "graphExecDestroy"):
        forward(name, handle)


if hasattr(process, "stand_in_calls"):
    install()
