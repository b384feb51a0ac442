"""The words that each kind of message starts with, and who reads the rest."""

import re
from collections.abc import Callable

from snugfit._readers.failure import Failure, Framework
from snugfit._readers.logs import bfc, libraries, own, pytorch, xla
from snugfit._readers.logs.excerpt import Excerpt, Message, pattern

Reader = Callable[[Excerpt], Message | None]

# It is quoted within other messages, and starts none there.
_DRIVERS_ERROR = "(?:cuda|hip) error out of memory"
# Where two start at the same place, the first counts.
_WORDINGS: list[tuple[str, Reader]] = [
    (
        rf"(?:{pytorch.BACK_END} out of memory\.)? tried to allocate (?=\d|more than 1eb)",
        pytorch.read_caching_allocator,
    ),
    (rf"{pytorch.BACK_END} out of memory\. allocation was preempt", pytorch.read_rejection),
    (r"allocation on device \d{1,3} would exceed", pytorch.read_malloc_async),
    (
        r"mps backend out of memory (?=\(mps) (?:\([^()]{0,120}\)\. tried to allocate)?",
        pytorch.read_mps,
    ),
    (r"invalid buffer size (?=\d[\d_.]{0,20}[mg]i?b)", pytorch.read_metal_buffer),
    (
        "default cpu allocator (?:cant allocate|not enough) memory (?:you tried to allocate)?",
        pytorch.read_cpu,
    ),
    (r"memory (?:allocation|mapping) failed with oom on device\d", pytorch.read_retry_warning),
    (
        rf"{pytorch.BACK_END} (?:error)? out of memory|allocation on device",
        pytorch.read_without_figures,
    ),
    (
        rf"{pytorch.BACK_END} (?:failed with error|runtime error\(2\)|driver error|failure 2?"
        r"|error memory allocation) out of memory|failed\. status out of memory"
        "|error cublas status alloc failed",
        lambda _: Message(Failure(Framework.OTHER), is_echo=True),
    ),
    (
        r"ran out of memory trying to allocate\d|cumemallocasync failed to allocate\d"
        f"(?:.{{0,60}}{_DRIVERS_ERROR})?",
        bfc.read_opening,
    ),
    (
        r"oom when allocating (?:temporary)? tensor (?:with|of) shape"
        "|resource exhausted (?:error)? failed to allocate memory",
        xla.read_tensor_error,
    ),
    (r"out of memory while trying to allocate\d|failed to allocate request for\d", xla.read_error),
    (
        r"ran out of memory in memory space hbm"
        r"|attempting to (?:allocate|reserve) (?=[\d_.]{1,20}[a-z.]{1,25} that was not)",
        xla.read_tpu_error,
    ),
    (
        r"failed to allocate [\d_.]{1,20}[a-z]{1,3}\([\d_]{1,22} bytes\) from device"
        f"(?:[a-z]{{0,30}}{_DRIVERS_ERROR})?",
        xla.read_back_off,
    ),
    (r"out of memory (?:allocating|to allocate)\d", libraries.read_cupy),
    (r"std bad alloc (?=out of memory|rmm failure|cuda error)", libraries.read_rmm),
    (
        r"cannot allocate (?=[\d_.]{1,30}[kmgt]?b (?:cuda managed)? memory on)",
        libraries.read_paddle,
    ),
    (
        r"available memory of [\d_]{1,22} is smaller|failed to allocate memory for requested buf",
        libraries.read_onnx_runtime,
    ),
    (r"cannot allocate [\d_.]{1,30}[kmgtpe]?i?b (?=\([\d_]{1,22} bytes\) (?!with))", own.read),
    (
        r"out of memory kill(?:ed)? process\d|detected \d{1,6} oom kill event"
        "|oomkilled(?!false)|killed due to the node running low on memory",
        lambda _: Message(Failure(Framework.OTHER), is_host_kill=True),
    ),
]
_STARTS = [(pattern(words), read) for words, read in _WORDINGS]
_DUMP_ROW = pattern(bfc.FRAGMENT)
# Without groups, which would make the search several times slower.
START = pattern("|".join([*(words for words, _ in _WORDINGS), bfc.FRAGMENT]))

# What programs write around an error that they have caught.
_CAUGHT_BEFORE = pattern("(?:plan failed with an|error during autotuning)[a-z.]{0,40}$")
_CAUGHT_AFTER = pattern("ignoring this choice|autobatch using batch size")
_RECOVERY_BEFORE = pattern(
    "skipping (?:this|the)? (?:batch|step|sample)|retrying (?:in|with)|out of memory with exception"
)
# Only words that are about memory, since any other line may follow a fatal error.
_RECOVERY = pattern(
    "skipping (?:this|the)? batch|attempting to recover from oom"
    "|retrying (?:with|at) a? (?:smaller|reduced|lower|half|batch|micro)"
)
_RECOVERY_REACH = 800
_FAILED_RECOVERY = pattern(f"(?:{_RECOVERY.pattern}).{{0,20}}traceback")


def reader_at(start: re.Match[str]) -> Reader | None:
    """None for a row of a BFC dump."""
    text, place = start.string, start.start()
    if _DUMP_ROW.match(text, place):
        return None
    return next((read for words, read in _STARTS if words.match(text, place)))


def was_caught(text: Excerpt) -> bool:
    if _CAUGHT_BEFORE.search(text.before) or _CAUGHT_AFTER.search(text.flat):
        return True
    recovery = _RECOVERY.search(text.flat, 0, _RECOVERY_REACH)
    if not recovery and not _RECOVERY_BEFORE.search(text.lead):
        return False
    # A job can mean to recover, and die all the same.
    return not _FAILED_RECOVERY.search(text.flat)
