"""The messages of CuPy, RMM, Paddle and ONNX Runtime, none of which says what was live."""

from snugfit._core import MAX_REQUEST_BYTES, format_bytes
from snugfit._readers.failure import Cause, Failure, Finding, Framework
from snugfit._readers.logs import xla
from snugfit._readers.logs.excerpt import Excerpt, Message


def _capped(allocator: str, held: int, cap: int) -> Finding:
    return Finding(
        Cause.ALLOCATOR_LIMIT,
        f"{allocator} held {format_bytes(held)}, and the request would have taken it past its "
        f"limit of {format_bytes(cap)}.",
    )


def read_cupy(text: Excerpt) -> Message:
    is_cupys = "outofmemoryerror" in text.before[-40:] or text.has(
        r"^[a-z]{1,30}[\d_]{1,4},|^.{0,60}bytes\("
    )
    if not is_cupys:  # XLA's CPU back end starts with the same words.
        return xla.read_error(text)
    requested = text.size("^[a-z]{1,30} <bytes> bytes")
    held = text.size("allocated so far <bytes> bytes")
    if (with_request := text.size(r"\(total <bytes> bytes")) and requested is not None:
        held = max(with_request - requested, 0)
    cap = text.size("limit set to <bytes> bytes")
    stated = None
    if held is not None and requested is not None and cap and cap < held + requested:
        stated = _capped("CuPy's pool", held, cap) if cap <= MAX_REQUEST_BYTES else None
    return Message(Failure(Framework.CUPY, requested, held_bytes=held, stated=stated))


def read_rmm(text: Excerpt) -> Message | None:
    if not text.has("^.{0,600}(?:rmm|pool size exceeded|failed to allocate)"):
        return None
    requested = text.size(r"\(failed to allocate <size>\)|try size [^,]{1,40},[^,]{1,40},<size>")
    held, cap = text.size("try size <size>"), text.size("try size [^,]{1,40},<size>")
    # The pool also blames its maximum size when it is the device that is full.
    stated = None
    if held is not None and cap is not None:
        stated = _capped("RMM's pool", held, cap)
    elif text.has("exceeded memory limit"):
        stated = Finding(Cause.ALLOCATOR_LIMIT, "RMM's limiting adaptor refused the request.")
    return Message(Failure(Framework.RMM, requested, held_bytes=held, stated=stated), is_echo=True)


def read_paddle(text: Excerpt) -> Message:
    # What it calls allocated is all that is used on the device, by anyone.
    used = text.size(",<size> memory has been allocated")
    free = text.size("available memory is only <size>")
    stated, capacity = None, None if used is None or free is None else used + free
    if text.has(r"currently flags gpu memory limit mb is [1-9]"):
        capacity = None
        stated = Finding(Cause.ALLOCATOR_LIMIT, "FLAGS_gpu_memory_limit_mb capped the allocator.")
    failure = Failure(
        Framework.PADDLE,
        text.size("^cannot allocate <size>"),
        available_bytes=free,
        capacity_bytes=capacity,
        stated=stated,
    )
    return Message(failure, text.word(r"memory on gpu (\d{1,3})"))


def read_onnx_runtime(text: Excerpt) -> Message:
    available = text.size("^available memory of <bytes> is")
    stated = None
    if available is not None:
        stated = Finding(
            Cause.ALLOCATOR_LIMIT,
            f"ONNX Runtime's arena could take only {format_bytes(available)} more before its cap.",
        )
    failure = Failure(
        Framework.ONNX_RUNTIME,
        text.size("requested (?:bytes of|buffer of size) <last bytes>"),
        available_bytes=available,
        stated=stated,
    )
    return Message(failure, is_echo=True)
