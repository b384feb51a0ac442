"""PyTorch's messages. Each figure is looked for alone, since a message may be cut anywhere."""

from snugfit._core import format_bytes
from snugfit._readers.failure import Cause, Failure, Finding, Framework
from snugfit._readers.logs.excerpt import Excerpt, Message, pattern, to_bytes
from snugfit._readers.logs.lines import flatten

_BACK_ENDS = {
    "cuda": Framework.PYTORCH,
    "hip": Framework.PYTORCH_HIP,
    "xpu": Framework.PYTORCH_XPU,
    "npu": Framework.PYTORCH_NPU,
    "mlu": Framework.PYTORCH_MLU,
    "musa": Framework.PYTORCH_MUSA,
}
BACK_END = f"(?:{'|'.join(_BACK_ENDS)})"
_DEVICE = r"tried to allocate [\d_.]{1,40}[a-z]{1,5}[.(] (?:gpu|npu|mlu|xpu) (\d{1,3})(?:;|has)"
_AFTER_A_CLAUSE = r"(?<=[a-z)][.;])"
_BARE_LINE = pattern(r"[a-z]{0,25}(?:\.t[a-z]{0,14}[\d.]{0,30}[a-z]{0,2})?\.{0,4}")
# Two decimals of a GiB.
_DISPLAY_ERROR_BYTES = 16 << 20
_NO_CAP_BYTES = 1 << 60


def read_caching_allocator(text: Excerpt) -> Message | None:
    back_end = text.word(f"^({BACK_END})")
    device = text.word(_DEVICE)
    if back_end is None and device is None and not text.before.endswith("outofmemoryerror"):
        return None
    is_past_4_gib = text.before.endswith("largerthan4gb")
    if text.has("pytorch hip alloc conf"):
        back_end = "hip"
    elif is_past_4_gib:
        back_end = "xpu"
    elif back_end is None:
        back_end = text.word(r"\((npu|mlu|xpu)\d") or "cuda"
    live = text.size(r";<size> already allocated|allocated memory <size> is allocated")
    idle = text.size(r";<size> cached|and <size> is reserved")
    held = text.size(r";<size> reserved in total")
    if live is not None and idle is not None:
        held = live + idle
    failure = Failure(
        _BACK_ENDS[back_end],
        requested_bytes=text.size("tried to allocate <size>"),
        live_bytes=live,
        held_bytes=held,
        available_bytes=text.size(r";<size> free|of which <size> is free"),
        capacity_bytes=text.size(r";<size> total capacity|total capaci?ty of <size>") or None,
        cap_bytes=text.size(f"{_AFTER_A_CLAUSE}<size> allowed"),
        own_overhead_bytes=_own_overhead(text, held),
        private_bytes=text.size("with <size> allocated in private pools"),
        has_expandable_segments=text.has("expandable segments is enabled") or None,
        stated=_stated_cause(text, is_past_4_gib),
        is_past_largest_block=is_past_4_gib,
    )
    return Message(failure, device)


def _own_overhead(text: Excerpt, held: int | None) -> int | None:
    if held is None:
        return None
    # In a container the job does not know its own process id, and lists itself with the others.
    own = text.size("this process has <size>")
    listed = pattern(r"process [\d_]{1,12} has <size>").findall(text.flat)
    sizes = [own] if own else map(to_bytes, listed)
    size = min((each for each in sizes if each + _DISPLAY_ERROR_BYTES >= held), default=None)
    return None if size is None else max(size - held, 0)


def _stated_cause(text: Excerpt, is_past_4_gib: bool) -> Finding | None:
    if text.has("^[a-z.]{0,20} tried to allocate more than 1eb"):
        return Finding(
            Cause.TOO_MUCH_LIVE_DATA,
            "The request was for more than an exabyte, so its size was miscalculated, as happens "
            "when ranks fall out of step in a collective.",
        )
    if is_past_4_gib:
        return Finding(Cause.ALLOCATOR_LIMIT, "This device gives no block larger than 4 GiB.")
    if text.has("exceeds the expandable segment reserve"):
        return Finding(
            Cause.ALLOCATOR_LIMIT,
            "The request was larger than the addresses that expandable_segments_reserve allows.",
        )
    if text.has("custom allocator backing this mempool"):
        return Finding(Cause.UNKNOWN, "A MemPool's own allocator refused, and does not say why.")
    return None


def read_rejection(text: Excerpt) -> Message:
    reason = "The request would have passed per_process_memory_fraction."
    requested = text.size("requested size <size>") or text.size("requested size <last bytes>")
    return Message(
        Failure(Framework.PYTORCH, requested, stated=Finding(Cause.ALLOCATOR_LIMIT, reason))
    )


def read_malloc_async(text: Excerpt) -> Message:
    cap = text.size(r"memory fraction\) <size>")
    failure = Failure(
        Framework.PYTORCH_ASYNC,
        requested_bytes=text.size("requested <size>"),
        live_bytes=text.size("currently allocated <size>"),
        available_bytes=text.size(r"according to [a-z]{3,4}\) <size>"),
        capacity_bytes=text.size("device limit <size>") or None,
        cap_bytes=cap if cap is not None and cap < _NO_CAP_BYTES else None,
    )
    return Message(failure, text.word(r"on device (\d{1,3}) would"))


def read_mps(text: Excerpt) -> Message:
    requested, live = text.size("tried to allocate <size>"), text.size("mps allocated <size>")
    others, allowed = text.size("other allocations <size>"), text.size("max allowed <size>")
    available, stated = None, None
    if live is not None and others is not None and allowed is not None:
        available = max(allowed - live - others, 0)
        if requested is not None and live + requested <= allowed < live + others + requested:
            stated = Finding(
                Cause.OUTSIDE_MEMORY,
                f"The live data and the request fit the {format_bytes(allowed)} allowed, but the "
                f"process had {format_bytes(others)} in Metal outside PyTorch's allocator.",
            )
        elif requested is not None and live + requested <= allowed:
            stated = Finding(Cause.UNKNOWN, "Metal refused, though the request was allowed.")
    return Message(
        Failure(
            Framework.PYTORCH_MPS,
            requested,
            live,
            available_bytes=available,
            pool_limit_bytes=allowed,
            stated=stated,
        )
    )


def read_metal_buffer(text: Excerpt) -> Message:
    stated = Finding(Cause.ALLOCATOR_LIMIT, "Metal gives no single buffer as large as the request.")
    return Message(
        Failure(
            Framework.PYTORCH_MPS,
            text.size("size <size>"),
            stated=stated,
            is_past_largest_block=True,
        )
    )


def read_cpu(text: Excerpt) -> Message:
    stated = Finding(
        Cause.UNKNOWN, "It was the host's memory that ran out, and the message does not say why."
    )
    requested = text.size("tried to allocate <bytes> bytes")
    return Message(Failure(Framework.PYTORCH_CPU, requested, stated=stated), "cpu")


def read_retry_warning(text: Excerpt) -> Message:
    """PyTorch empties its cache and tries again. If that fails too, its error follows."""
    requested = text.size("to allocate <bytes> bytes")
    return Message(Failure(Framework.PYTORCH, requested), was_survived=True)


def read_without_figures(text: Excerpt) -> Message | None:
    """These words are also in source code and in advice, so they count only as an error's."""
    is_raised = text.before.endswith(("error", "exception", "oom", "what()")) or (
        not text.lead and _BARE_LINE.fullmatch(flatten(text.lines[0]))
    )
    if not is_raised or pattern("if you|when you|in case|to avoid|except[^i]|raise").search(
        text.lead
    ):
        return None
    if text.has("^allocation on device"):
        is_torchs = text.before.endswith("outofmemoryerror")
        return Message(Failure(Framework.PYTORCH_ASYNC), is_echo=True) if is_torchs else None
    is_torchs = text.has(f"^{BACK_END} out of") or text.before.endswith("error")
    back_end = _BACK_ENDS[text.word(f"^({BACK_END})") or "cuda"]
    return Message(Failure(back_end if is_torchs else Framework.OTHER), is_echo=True)
