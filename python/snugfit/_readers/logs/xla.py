"""The errors that TensorFlow and XLA raise, which may follow a BFC dump."""

import math
import re

from snugfit._api.records import Holder
from snugfit._core import MAX_REQUEST_BYTES
from snugfit._readers.failure import Failure, Framework
from snugfit._readers.logs.excerpt import Excerpt, Message, pattern, to_bytes
from snugfit._readers.logs.lines import flatten

_ELEMENT_BYTES = {
    **dict.fromkeys(("bool", "int8", "uint8"), 1),
    **dict.fromkeys(("half", "bfloat16", "int16", "uint16"), 2),
    **dict.fromkeys(("float", "int32", "uint32"), 4),
    **dict.fromkeys(("double", "int64", "uint64", "complex64"), 8),
    "complex128": 16,
}
_BUFFER = re.compile(r"Buffer \d{1,3}:")
_SOURCE = re.compile(r'source_file=\W{0,4}([^"\\]{1,500})\W{0,4}\s{1,8}source_line=(\d{1,7})')
_SHAPE = re.compile(r"Shape: (\S{1,100})")


def read_tensor_error(text: Excerpt) -> Message:
    shape = text.word(r"shape ([\d,_]{1,200}) and type")
    element = _ELEMENT_BYTES.get(text.word("and type ([a-z0-9]{3,10}?) on/") or "")
    requested = None
    if shape and element:
        sides = (int(side[:20] or 1) for side in shape.replace("_", "").split(","))
        requested = min(math.prod(sides) * element, MAX_REQUEST_BYTES)
    device = "cpu" if text.has("by allocator (?:cpu|[a-z]{3,4}host|mkl)") else None
    device = device or text.word(r"device gpu (\d{1,3}) by")
    return Message(Failure(Framework.TENSORFLOW, requested), device, is_echo=True)


def read_error(text: Excerpt) -> Message:
    requested = text.size(r"^failed to allocate request for [\d_.a-z]{1,40}\(<bytes>b\)")
    failure = Failure(
        Framework.TENSORFLOW if "resourceexhaustederror" in text.before else Framework.JAX,
        requested or text.size("^[a-z]{1,40} <size>"),
        program_bytes=text.size("total allocation <size>"),
    )
    device = text.word(r"^.{0,120} on device (?:ordinal)?(\d{1,3})")
    return Message(failure, device, _peak_buffers(text), is_echo=True)


def _peak_buffers(text: Excerpt) -> list[Holder]:
    holders = []
    for entry in _BUFFER.split("\n".join(text.lines))[1:]:
        size = pattern("^size <size>").match(flatten(entry))
        source, shape = _SOURCE.search(entry), _SHAPE.search(entry)
        place = f"{source[1].rpartition('/')[2]}:{source[2]}" if source else ""
        if size:
            name = f"{place} {shape[1] if shape else ''}".strip()
            holders.append(Holder(name, to_bytes(size[1]), 1))
    return holders


def read_tpu_error(text: Excerpt) -> Message:
    failure = Failure(
        Framework.JAX,
        text.size("(?:used|to allocate|to reserve) <short size>"),
        available_bytes=text.size("there are <short size> free"),
        capacity_bytes=text.size("of <short size> hbm"),
    )
    return Message(failure, is_echo=True)


def read_back_off(text: Excerpt) -> Message:
    """The driver refused a region, and the allocator asks for a smaller one."""
    requested = text.size(r"\(<bytes> bytes\)")
    return Message(Failure(Framework.TENSORFLOW_OR_JAX, requested), was_survived=True)
