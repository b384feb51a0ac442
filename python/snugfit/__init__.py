"""A device-memory allocator. Start with `Pool`, or put a framework on one with its hook.

Every name without a leading underscore is public. All others may change.
"""

import importlib as _importlib
import typing as _typing

from snugfit import _core, _hooked
from snugfit._api.buffer import Buffer
from snugfit._api.imported import ImportedBuffer, import_buffer
from snugfit._api.pool import Group, Pool
from snugfit._api.records import Alias, Block, Holder, Region, Snapshot, Stats
from snugfit._api.stream import Stream
from snugfit._api.tag import tag
from snugfit._errors import Error, OutOfMemoryError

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

# The hooks are loaded when they are first named, since most programs need none.
if _typing.TYPE_CHECKING:
    from snugfit import cupy as cupy
    from snugfit import hooks as hooks
    from snugfit import numpy as numpy
    from snugfit import onnxruntime as onnxruntime
    from snugfit import tensorflow as tensorflow
    from snugfit import torch as torch
else:

    def __getattr__(name: str) -> object:
        if name.startswith("_") or name not in ("hooks", *_hooked.frameworks()):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _importlib.import_module(f"{__name__}.{name}")
