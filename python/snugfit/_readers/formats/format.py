"""What a format's module defines as its `FORMAT`.

A reader raises BadValueError with the place and the cause, as in "line 3: size is missing".
"""

from collections.abc import Callable
from dataclasses import dataclass

from snugfit import _core
from snugfit._readers.formats.source import Progress, Source
from snugfit._readers.formats.table import Header


@dataclass(frozen=True)
class FileFormat:
    """One that is known by how its files start."""

    description: str
    """For help and refusals, such as "a PyTorch memory snapshot"."""
    matches: Callable[[Source], bool]
    """It may look only at `head` and `opening`, as a source can be read once."""
    read: Callable[[Source, Progress], _core.Trace]


@dataclass(frozen=True)
class TableFormat:
    """A CSV file that is known by one of its first rows."""

    description: str
    header_from: Callable[[Header], Header | None]
    """The table's header, if this row is one or implies one."""
    read: Callable[[Source, Header, Progress], _core.Trace]
