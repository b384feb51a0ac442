"""Names the files that people have and snugfit does not read, and what to record instead."""

import re

from snugfit._readers.formats.source import Source

_UNPACK = "unpack it first"
_SNAPSHOT = (
    "give the job's log, or a snapshot: call torch.cuda.memory._record_memory_history() at the "
    "start and torch.cuda.memory._dump_snapshot() at the end"
)
_RMM_LOG = "record each allocation with rmm.reinitialize(logging=True, log_file_name='rmm.csv')"
_XLA_DUMP = (
    "give the job's log, or the *-buffer-assignment.txt that XLA_FLAGS=--xla_dump_to=DIR writes"
)
_BY_BYTES = {
    rb"PK\x03\x04": "a zip archive, a workbook or a torch.save file",
    rb".{257}ustar(\0|  \0)": f"a tar archive; {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"compressed with zstd; {_UNPACK}",
    rb"\xfd7zXZ": f"compressed with xz; {_UNPACK}",
    rb"BZh[1-9]1AY": f"compressed with bzip2; {_UNPACK}",
    rb"\x1f\x8b": f"compressed with gzip twice; {_UNPACK}",
    rb"\x89PNG|\xff\xd8\xff": "a picture; paste the message as text, to 'snugfit explain -'",
    rb"(\n\x04\x08.\x10.){2}": "a pprof profile, such as JAX's device memory profile, which has "
    f"one moment and no failed request; {_XLA_DUMP}",
    rb"\n.{1,16}\x12.(/host:|/device:|/TPU|Task Environment)": "an xplane.pb of TensorFlow's or "
    "JAX's profiler (XProf); give the job's log instead, with the BFC allocator's dump",
}
_BY_TEXT = {
    r"version https://git-lfs": "a Git LFS pointer, whose content 'git lfs pull' fetches",
    r".{0,100}- RMM LOG BEGIN": f"RMM's debug log, which does not say what was live; {_RMM_LOG}",
    r"\W{0,9}event type\W{1,4}device id\W{1,4}address": "RMM's event log of 2019, in a form that "
    f"RMM no longer writes; with a newer RMM, {_RMM_LOG}",
    r".{0,300}PyTorch \w{1,5} memory summary": "the table of torch.cuda.memory_summary(), which "
    f"has totals but no request; {_SNAPSHOT}",
    r"\[\s*\[\s*-?\d+\s*[,\]]": "a timeline from PyTorch's export_memory_timeline, which has "
    f"neither addresses nor failures; {_SNAPSHOT}",
    r"Total bytes( used)?: \d.{0,300}(allocations sorted by size|cumulative_size)": "XLA's memory "
    f"usage report, which has no lifetimes; {_XLA_DUMP}",
    r'[^{\[].*"(traceEvents|device_traces)"\s*:': "a PyTorch profile or snapshot with other text "
    "before its JSON; delete that text",
    r"<(!DOCTYPE|html|head|body|\?xml|svg|script)": "a web page or XML, with neither a PyTorch "
    f"snapshot nor an out-of-memory message in it; {_SNAPSHOT}",
}
_BINARY_MARK = re.compile("[\0-\x06\x0e-\x1a\ufffd]")
_SAMPLE_CHARACTERS = 4096


def binary_kind(source: Source) -> str | None:
    kinds = (kind for magic, kind in _BY_BYTES.items() if re.match(magic, source.head, re.DOTALL))
    return next(kinds, None)


def text_kind(source: Source) -> str | None:
    start, flags = source.opening.lstrip()[:_SAMPLE_CHARACTERS], re.DOTALL | re.IGNORECASE
    return next((kind for words, kind in _BY_TEXT.items() if re.match(words, start, flags)), None)


def is_text(source: Source) -> bool:
    """A log may hold stray bytes, or be in a code page whose letters do not decode."""
    sample = source.opening[:_SAMPLE_CHARACTERS]
    return len(_BINARY_MARK.findall(sample)) < len(sample) / 2
