"""Every format of recording. The first that matches reads the file, and tables are tried last."""

from snugfit._readers.formats import minimalloc, own, profiler, rmm, snapshot, trace_plot, xla
from snugfit._readers.formats.format import FileFormat, TableFormat

FORMATS: list[FileFormat | TableFormat] = [
    own.FORMAT,
    snapshot.FORMAT,
    trace_plot.FORMAT,
    xla.FORMAT,
    profiler.FORMAT,
    rmm.FORMAT,
    minimalloc.FORMAT,
]


def describe_formats() -> str:
    *others, last = (each.description for each in FORMATS)
    return f"{', '.join(others)} or {last}, plain or gzipped"
