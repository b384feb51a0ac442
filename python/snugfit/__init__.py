"""A device-memory allocator. The names in `__all__` are public; all others may change."""

from snugfit._buffer import Buffer
from snugfit._core import VERSION
from snugfit._errors import Error, OutOfMemoryError
from snugfit._pool import Group, Pool, Stream, tag
from snugfit._records import Block, Holder, Region, Snapshot, Stats

__version__ = VERSION
__all__ = [
    "Block",
    "Buffer",
    "Error",
    "Group",
    "Holder",
    "OutOfMemoryError",
    "Pool",
    "Region",
    "Snapshot",
    "Stats",
    "Stream",
    "tag",
]

# Tracebacks and help() should show the names that users can rely on.
for _name in __all__:
    globals()[_name].__module__ = __name__
