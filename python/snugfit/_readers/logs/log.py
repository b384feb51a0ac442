"""Gathers the failures of every rank, and counts one that is told twice once."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from snugfit._readers.failure import Failure, Framework
from snugfit._readers.logs.excerpt import Message
from snugfit._readers.logs.lines import LineCleaner, Speaker
from snugfit._readers.logs.passages import Passages
from snugfit._readers.logs.transcript import Transcript

# Past this many, the rank that has been quiet for longest is taken to have finished.
MAX_RANKS = 1024
_DEVICES_OF_A_RANK = 16
_RANK = re.compile(r"(?:rank\W{0,2}|\[(?:\d+,|[^:]*:|default)?|^ *(?=\d+:$))(\d+)", re.IGNORECASE)
_BFC_USERS = {Framework.TENSORFLOW, Framework.JAX, Framework.TENSORFLOW_OR_JAX}
# One failure's size is rounded differently by each who tells of it.
_SAME_SIZE_SHARE = 0.01


@dataclass
class Log:
    # The last failure of each rank on each device, in the order of the log.
    failures: list[Message] = field(default_factory=list)
    failure_count: int = 0
    last_survived: Message | None = None
    survived_count: int = 0
    host_kill_line: int = 0
    line_count: int = 0
    # It speaks of memory at such length that some of the middle was passed over.
    is_abridged: bool = False


def _same_size(first: Failure, second: Failure) -> bool:
    sizes = first.requested_bytes, second.requested_bytes
    if sizes[0] is None or sizes[1] is None:
        return True
    return abs(sizes[0] - sizes[1]) <= 256 + _SAME_SIZE_SHARE * sizes[0]


def _is_same_failure(earlier: Message, later: Message) -> bool:
    """A failure is often told twice: by the allocator and as an error, or whole and cut short."""
    first, second = earlier.failure, later.failure
    if None not in (earlier.device, later.device) and earlier.device != later.device:
        return False
    if first.live_bytes is not None and second.live_bytes is not None:
        return False
    if {first.framework, second.framework} <= _BFC_USERS:
        # When several operators fail together, TensorFlow's error may name any of them.
        names_any = later.is_echo and second.framework is Framework.TENSORFLOW
        return _same_size(first, second) or (names_any and not earlier.is_echo)
    if second.framework is Framework.SNUGFIT or first.framework is second.framework:
        is_repeated = first == second and not later.is_echo
        return _same_size(first, second) and not is_repeated
    return any(each.is_echo and each.failure.requested_bytes is None for each in (earlier, later))


def _detail(message: Message) -> int:
    return sum(value is not None for value in vars(message.failure).values())


def _joined(earlier: Message, later: Message) -> Message:
    fuller, other = (later, earlier) if _detail(later) > _detail(earlier) else (earlier, later)
    gaps = ("requested_bytes", "program_bytes", "tag")
    filled = {name: getattr(fuller.failure, name) or getattr(other.failure, name) for name in gaps}
    if fuller.failure.framework in (Framework.TENSORFLOW_OR_JAX, Framework.OTHER):
        filled["framework"] = other.failure.framework
    return replace(
        fuller,
        failure=replace(fuller.failure, **filled),
        device=fuller.device or other.device,
        holders=fuller.holders or other.holders,
        layout=fuller.layout or other.layout,
        last_line=later.last_line,
    )


class _Reader:
    def __init__(self) -> None:
        self._log = Log()
        self._transcripts: dict[Speaker, Transcript] = {}
        self._failures: dict[Speaker, list[Message]] = {}

    def read(self, pieces: Iterable[str]) -> Log:
        cleaner, passages = LineCleaner(), Passages(pieces)
        speaker, transcript = None, None
        for number, line in passages:
            if not line:
                continue
            self._log.line_count = number
            for writer, text in cleaner.clean(line):
                if transcript is None or writer != speaker:
                    speaker, transcript = writer, self._transcript_of(writer)
                transcript.add(number, text)
        for transcript in self._transcripts.values():
            transcript.finish()
        failures = (message for messages in self._failures.values() for message in messages)
        self._log.failures = sorted(failures, key=lambda message: message.line)
        self._log.is_abridged = passages.is_abridged
        return self._log

    def _transcript_of(self, speaker: Speaker) -> Transcript:
        transcript = self._transcripts.pop(speaker, None)
        if len(self._transcripts) >= MAX_RANKS:
            self._transcripts.pop(next(iter(self._transcripts))).finish()
        self._transcripts[speaker] = transcript or Transcript(
            lambda message: self._add(speaker, message)
        )
        return self._transcripts[speaker]

    def _add(self, speaker: Speaker, message: Message) -> None:
        log = self._log
        if message.is_host_kill:
            log.host_kill_line = message.line
            return
        if message.was_survived:
            log.survived_count += 1
            if log.last_survived is None or log.last_survived.line <= message.line:
                log.last_survived = message
            return
        ranks = (match[1] for part in reversed(speaker) if (match := _RANK.search(part)))
        message.rank = next(ranks, None)
        known = self._failures.pop(speaker, [])
        if known and _is_same_failure(known[-1], message):
            message = _joined(known.pop(), message)
        else:
            log.failure_count += 1
        others = [each for each in known if each.device != message.device]
        self._failures[speaker] = [*others[-_DEVICES_OF_A_RANK + 1 :], message]
        if len(self._failures) > MAX_RANKS:
            del self._failures[next(iter(self._failures))]


def read_log(pieces: Iterable[str]) -> Log:
    return _Reader().read(pieces)
