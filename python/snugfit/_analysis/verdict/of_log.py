"""Judges a message. It has one moment's totals, so there is nothing to replay."""

from dataclasses import replace

from snugfit._analysis.verdict.advice import RUN_ON_SNUGFIT
from snugfit._analysis.verdict.cause import ROUNDING_BYTES, cause_in_a_log
from snugfit._analysis.verdict.verdict import (
    Verdict,
    if_overbooked,
    is_thin,
    on_a_device_of,
    thin_margin,
)
from snugfit._core import format_bytes
from snugfit._readers.failure import Cause, Failure, Framework
from snugfit._readers.log_file import LogFile
from snugfit._readers.logs.log import Log
from snugfit._text import count

_MAY_BE_IN_PIECES = (Cause.FRAGMENTATION, Cause.ALLOCATOR_LIMIT)
_NOT_REPLACED = (
    set(Framework) - RUN_ON_SNUGFIT - {Framework.PYTORCH_CPU, Framework.SNUGFIT, Framework.OTHER}
)
_ONE_MOMENT = (
    "A log shows one moment. If this was the job's first step, its peak, which is often in the "
    "backward pass or the optimizer, may have been still to come."
)
# More than a launcher prints of a job that has died.
_LINES_OF_DYING = 500


def without_a_failure(log: Log) -> str:
    """What else the log says of memory."""
    sentences = []
    if message := log.last_survived:
        size = message.failure.requested_bytes
        sentences.append(
            f"It has {count(log.survived_count, 'refusal')} of the kind that an allocator or a job "
            f"goes on from, the last on line {message.line:,}"
            + ("." if size is None else f", for {format_bytes(size)}.")
        )
    if log.host_kill_line:
        sentences.append(
            f"Line {log.host_kill_line:,} says that a process was killed because the host, not the "
            "device, ran out of memory."
        )
    return " ".join(sentences)


def judge(file: LogFile, capacity: int | None) -> Verdict | None:
    if file.message is None:
        return None
    verdict = _beside_the_others(_judge_one(on_a_device_of(capacity, file.message.failure)), file)
    caveats = [verdict.caveat]
    if file.log.failure_count > 1:
        caveats.insert(0, f"This is one of {file.log.failure_count:,} such messages in the log.")
    if (later := file.log.line_count - file.message.last_line) > _LINES_OF_DYING:
        caveats.append(
            f"The log goes on for {later:,} lines. If the job caught this error, it is not what "
            "ended it."
        )
    verdict = replace(verdict, caveat=" ".join(filter(None, caveats)))
    return verdict


def _beside_the_others(verdict: Verdict, file: LogFile) -> Verdict:
    """A job ends with any of its ranks, so it fits only if they all do."""
    others = [
        (f"{name} (line {each.line:,})", _judge_one(each.failure)) for name, each in file.others()
    ]
    for place, theirs in others:
        if theirs.cause not in (verdict.cause, Cause.UNKNOWN):
            verdict = replace(verdict, caveat=f"On {place} the cause is {theirs.cause.headline}.")
    if not verdict.would_fit:
        return verdict
    for place, theirs in others:
        if theirs.would_fit is False:
            outcome = (
                f"The job would not have fitted with snugfit, which would also fail on {place}."
            )
            return replace(verdict, would_fit=False, room_bytes=None, caution="", outcome=outcome)
    for place, theirs in others:
        if theirs.caution and theirs.would_fit is None:
            caution = f"On {place} it is too close to tell. {theirs.caution}"
            return replace(verdict, caution=f"{caution} {verdict.caution}")
    return verdict


def _judge_one(failure: Failure) -> Verdict:
    finding = cause_in_a_log(failure)
    verdict = Verdict(failure, finding.cause, _with_remarks(finding.reason, failure), None, "")
    if failure.is_snugfits_own:
        return replace(verdict, would_fit=False, outcome="It was snugfit that refused the request.")
    if overbooked := if_overbooked(verdict):
        return overbooked
    needed, room = failure.needed_bytes, _room_of(failure)
    would_not = "The request would not have fitted with snugfit either"
    if needed is None and finding.cause is Cause.TOO_MUCH_LIVE_DATA:
        return replace(verdict, would_fit=False, outcome=f"{would_not}.")
    if needed is None or room is None or failure.framework is Framework.SNUGFIT:
        return replace(verdict, outcome=_unknown_outcome(failure))
    figures = f"with the live data it needs {format_bytes(needed)}"
    if needed - (failure.rounding_bytes or 0) - (failure.private_bytes or 0) > room:
        outcome = f"{would_not}: {figures}, and there was {format_bytes(room)}."
        return replace(verdict, would_fit=False, room_bytes=room, outcome=outcome)
    verdict = replace(verdict, outcome=_unknown_outcome(failure))
    if needed > room or failure.stated or finding.cause not in _MAY_BE_IN_PIECES:
        return verdict
    if is_thin(needed + ROUNDING_BYTES, room):
        return replace(verdict, caution=thin_margin(needed, room))
    if failure.framework not in RUN_ON_SNUGFIT:
        return verdict
    outcome = (
        f"By these figures the request would have fitted with snugfit: {figures}, of the "
        f"{format_bytes(room)} there was."
    )
    return replace(verdict, would_fit=True, room_bytes=room, caution=_ONE_MOMENT, outcome=outcome)


def _unknown_outcome(failure: Failure) -> str:
    if failure.framework in _NOT_REPLACED:
        return f"'snugfit run' would change nothing: it does not serve {failure.framework.value}."
    return "The log cannot tell whether the request would fit under 'snugfit run'."


def _room_of(failure: Failure) -> int | None:
    held, free = failure.held_bytes, failure.available_bytes
    bounds = [failure.cap_bytes, failure.pool_limit_bytes]
    if held is not None and free is not None:
        bounds.append(held + free)
    elif held is not None and (failure.needed_bytes or 0) <= held:
        bounds.append(held)
    elif (failure.needed_bytes or 0) > (failure.capacity_bytes or 0):
        bounds.append(failure.capacity_bytes)
    return min((bound for bound in bounds if bound is not None), default=None)


def _with_remarks(reason: str, failure: Failure) -> str:
    shortfall = (failure.needed_bytes or 0) - (_room_of(failure) or 0)
    if 0 < shortfall <= (failure.private_bytes or 0):
        reason += (
            f" Of the live data, {format_bytes(failure.private_bytes or 0)} is kept by private "
            "pools, such as CUDA graphs', whether or not a tensor is in it."
        )
    if 0 < shortfall <= (failure.rounding_bytes or 0):
        reason += (
            f" Of the live data, {format_bytes(failure.rounding_bytes or 0)} is the allocator's "
            "own rounding, which is enough to make the difference."
        )
    return reason
