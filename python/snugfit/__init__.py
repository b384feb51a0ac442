"""A device-memory allocator. The names in `__all__` are public; all others may change."""

import importlib
from typing import TYPE_CHECKING

from snugfit import _core
from snugfit._buffer import Buffer
from snugfit._errors import Error, OutOfMemoryError
from snugfit._imported import ImportedBuffer, import_buffer
from snugfit._pool import Group, Pool
from snugfit._records import Alias, Block, Holder, Region, Snapshot, Stats
from snugfit._stream import Stream
from snugfit._tag import tag

__version__ = _core.VERSION
__all__ = [
    "Alias",
    "Block",
    "Buffer",
    "Error",
    "Group",
    "Holder",
    "ImportedBuffer",
    "OutOfMemoryError",
    "Pool",
    "Region",
    "Snapshot",
    "Stats",
    "Stream",
    "import_buffer",
    "tag",
]

# Tracebacks and help() should show the names that users can rely on.
for _name in __all__:
    globals()[_name].__module__ = __name__

# Each has a hook, in the module of its name. Those are public too, and are loaded when first named.
_FRAMEWORKS = ("cupy", "numpy", "onnxruntime", "tensorflow", "torch")
if TYPE_CHECKING:
    from snugfit import cupy as cupy
    from snugfit import hooks as hooks
    from snugfit import numpy as numpy
    from snugfit import onnxruntime as onnxruntime
    from snugfit import tensorflow as tensorflow
    from snugfit import torch as torch
else:

    def __getattr__(name: str) -> object:
        if name not in ("hooks", *_FRAMEWORKS):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")
