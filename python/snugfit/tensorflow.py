"""The hook for TensorFlow. Importing this module does not import TensorFlow."""

import ctypes
import importlib
import os
from pathlib import Path
from typing import Any

from snugfit.hooks import _pools
from snugfit.hooks._cuda import has_cuda_driver
from snugfit.hooks._install import HookError, installing, note_left_alone
from snugfit.hooks._settings import Limit, Settings, TracePath
from snugfit.hooks._shims import Recipe, Shim

__all__ = ["install"]

_OWN_POOL = "TF_CPU_ALLOCATOR_USE_BFC"
# Every eager operation and every tf.function runs through one of these.
_EXECUTORS = ("TFE_Py_Execute", "TFE_Py_ExecuteCancelable", "TFE_Py_FastPathExecute")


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
        status_error = importlib.import_module("tensorflow.python.eager.core")._NotOkStatusException
        shim = Shim(_recipe(tf))
        _pools.configure(settings)
        shim.install()
        for name, execute in executors.items():
            setattr(eager, name, _explaining(execute, tf, status_error, shim))
        if tf.test.is_built_with_rocm() or (tf.test.is_built_with_cuda() and has_cuda_driver()):
            note_left_alone("the GPU memory of tensorflow", "it has no hook for that")


def _explaining(plain_execute: Any, tf: Any, status_error: Any, shim: Shim) -> Any:
    """Explains errors that name no allocator, and fails a call that passed the limit unrefused."""
    address = ctypes.c_void_p()
    shim.tell("find_overdraft_count", ctypes.byref(address))
    overdrafts = ctypes.cast(address, ctypes.POINTER(ctypes.c_uint64)).contents
    exhausted = tf.errors.ResourceExhaustedError

    def execute(*arguments: Any) -> Any:
        before = overdrafts.value
        try:
            results = plain_execute(*arguments)
        except (exhausted, status_error) as error:
            is_exhausted = (
                isinstance(error, exhausted) or error.code == tf.errors.RESOURCE_EXHAUSTED
            )
            lacks_cause = is_exhausted and "snugfit:" not in error.message
            if not lacks_cause or not (refusal := shim.call("take_refusal")):
                raise
            raise exhausted(None, None, f"{error.message}\nsnugfit: {refusal}") from None
        if overdrafts.value == before:
            return results
        del results  # The traceback would keep them.
        refusal = shim.call("explain_overdraft")
        raise exhausted(None, None, f"OOM when allocating tensor\nsnugfit: {refusal}")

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
