"""Puts TensorFlow's memory on the shared pools."""

import ctypes
import importlib
import os
import re
import sys
import threading
from pathlib import Path
from typing import Any

from snugfit.hooks import _pools
from snugfit.hooks._cuda import has_cuda_driver
from snugfit.hooks._install import HookError, installing, note_left_alone
from snugfit.hooks._settings import Limit, Settings, TracePath
from snugfit.hooks._shims import Recipe, Shim

_OWN_POOL = "TF_CPU_ALLOCATOR_USE_BFC"
# Every eager operation and tf.function runs through one of these. The first runs no function.
_EXECUTORS = ("TFE_Py_FastPathExecute", "TFE_Py_Execute", "TFE_Py_ExecuteCancelable")
# How tf.data and XLA report a refusal.
_REFUSED = re.compile("Failed to allocate memory for the batch|Out of memory while trying to alloc")


def install(*, limit: Limit = None, trace: TracePath = None, guard: bool = False) -> None:
    """Puts this process's CPU tensors on snugfit's host pool, or raises HookError.

    Call it once, before the first tensor. The arguments are those of `snugfit.torch.install`.
    """
    settings = Settings.of(limit, trace, guard)
    with installing("tensorflow", oldest=(2, 18)) as tf:
        if os.environ.get(_OWN_POOL, "").lower() in ("1", "true"):
            raise HookError(f"{_OWN_POOL} makes TensorFlow use a pool of its own: unset it")
        eager = importlib.import_module("tensorflow.python.pywrap_tfe")
        executors = {name: getattr(eager, name) for name in _EXECUTORS}
        shim = Shim(_recipe(tf))
        _pools.configure(settings)
        shim.install()
        for name, execute in executors.items():
            setattr(eager, name, _explaining(execute, tf, shim, name != _EXECUTORS[0]))
        if tf.test.is_built_with_rocm() or (tf.test.is_built_with_cuda() and has_cuda_driver()):
            note_left_alone("the GPU memory of tensorflow", "it has no hook for that")


def _explaining(plain_execute: Any, tf: Any, shim: Shim, runs_functions: bool) -> Any:
    """Explains errors that name no allocator, and fails a call that passed the limit unrefused."""
    address = ctypes.c_void_p()
    shim.tell("find_overdraft_count", ctypes.byref(address))
    overdrafts = ctypes.cast(address, ctypes.POINTER(ctypes.c_uint64)).contents

    def refusal(message: str, explanation: str) -> Any:
        return tf.errors.ResourceExhaustedError(None, None, f"{message}\nsnugfit: {explanation}")

    def is_to_blame() -> bool:
        """An operation runs on its caller's thread, and a function on TensorFlow's own too."""
        thread = ctypes.c_ulong()
        shim.tell("find_overdraft_thread", ctypes.byref(thread))
        is_tensorflows = thread.value not in sys._current_frames()
        return thread.value == threading.get_ident() or (runs_functions and is_tensorflows)

    def execute(*arguments: Any) -> Any:
        before = overdrafts.value
        try:
            results = plain_execute(*arguments)
        except Exception as error:
            message = str(getattr(error, "message", ""))
            if overdrafts.value != before and is_to_blame():
                shim.call("settle_overdraft")
            if _REFUSED.search(message) and (why := shim.call("take_refusal")):
                raise refusal(message, why) from None
            raise
        if overdrafts.value != before and is_to_blame() and (why := shim.call("settle_overdraft")):
            del results  # The traceback would keep them.
            raise refusal("OOM when allocating tensor", why)
        return results

    return execute


def _recipe(tf: Any) -> Recipe:
    # Its own choice of standard is older than ours.
    flags = [flag for flag in tf.sysconfig.get_compile_flags() if not flag.startswith("--std=")]
    library = Path(tf.sysconfig.get_lib(), "libtensorflow_framework.so.2")
    return Recipe(
        source="tensorflow_cpu",
        title="CPU hook",
        framework="TensorFlow",
        version=tf.__version__,
        known_releases="2.18 to 2.22",
        build=(tf.version.GIT_VERSION, library.stat().st_size),
        flags=lambda: [*flags, *tf.sysconfig.get_link_flags()],
    )
