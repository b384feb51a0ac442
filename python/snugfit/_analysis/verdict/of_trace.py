"""Judges a trace's last failed request by replaying the trace up to and including it."""

from dataclasses import dataclass, replace

from snugfit import _core
from snugfit._analysis.verdict.cause import cause_in_a_trace, likely_room
from snugfit._analysis.verdict.verdict import (
    UNKNOWN_OUTCOME,
    Verdict,
    if_overbooked,
    is_thin,
    on_a_device_of,
    thin_margin,
)
from snugfit._core import format_bytes
from snugfit._errors import OutOfMemoryError
from snugfit._readers.failure import Cause, Failure, Framework, snugfits_finding
from snugfit._readers.formats.source import Progress
from snugfit._readers.run_file import RunFile

_NO_FULL_STEP = (
    "This may have been the job's first step, since the recording shows none repeating. Its peak, "
    "which is often in the backward pass or the optimizer, may have been still to come."
)


@dataclass(frozen=True)
class _Room:
    """The allocator's lay between these two, which are equal if the file gives it exactly."""

    least: int
    most: int | None
    is_assumed: bool


def smallest_capacity(trace: _core.Trace, progress: Progress) -> int | None:
    """None if no device would do, as when a failed request was absurd."""
    try:
        return _core.find_capacity(trace, False, progress)
    except OutOfMemoryError as error:
        if error.code != "out_of_memory":  # It is this machine that is short.
            raise
        return None


def survival(run: RunFile) -> str | None:
    """If the job went on from its last refused request, says so."""
    refused = run.refused
    if refused is None or not refused["went_on"]:
        return None
    finding = cause_in_a_trace(_failure_of(run, refused))
    which = "That" if refused["count"] == 1 else f"The last of {refused['count']:,}"
    why = "" if finding.cause is Cause.UNKNOWN else f" ({finding.cause.headline})"
    return (
        f"{which} was for {format_bytes(refused['requested_bytes'])}{why}. The job caught the "
        f"error, and its live bytes peaked at {format_bytes(run.trace.peak_live_bytes())}."
    )


def judge(run: RunFile, capacity: int | None, progress: Progress) -> Verdict | None:
    """None unless a request failed and the job stopped there. `capacity` is the device's size."""
    refused = run.fatal_refusal
    if refused is None:
        return None
    failure = on_a_device_of(capacity, _failure_of(run, refused))
    finding = cause_in_a_trace(failure)
    reason = finding.reason
    if run.idle_private_bytes and finding.cause is Cause.FRAGMENTATION:
        kept = format_bytes(run.idle_private_bytes)
        reason += f" Private pools, such as CUDA graphs', kept {kept} of it."
    verdict = Verdict(failure, finding.cause, reason, None, "", caveat=_caveat(refused))
    return if_overbooked(verdict) or _replayed(verdict, run, refused, progress)


def _failure_of(run: RunFile, refused: "_core.Failure") -> Failure:
    notes = run.trace.notes()
    source, refusal = notes.get("source", ""), notes.get("refusal")
    framework = Framework.PYTORCH if source.startswith("PyTorch") else Framework.OTHER
    return Failure(
        Framework.SNUGFIT if refusal else framework,
        refused["requested_bytes"],
        refused["live_bytes"],
        refused["held_bytes"],
        refused["available_bytes"],
        refused["capacity_bytes"],
        "waking a group" if refused["is_wake"] else refused["tag"],
        refused["resized_from_bytes"],
        refused["most_held_bytes"],
        has_expandable_segments={"on": True, "off": False}.get(
            notes.get("expandable_segments", "")
        ),
        stated=snugfits_finding(refusal or "", refused["live_bytes"] + refused["requested_bytes"]),
        is_snugfits_own=refusal not in (None, "options"),
    )


def _room_of(verdict: Verdict, idle_private_bytes: int) -> _Room:
    failure = verdict.failure
    held, available = failure.held_bytes, failure.available_bytes
    if held is None or available is None:
        least, most = likely_room(failure), failure.capacity_bytes
    else:
        most = held + available
        is_capped = verdict.cause is Cause.ALLOCATOR_LIMIT and not failure.stated
        least = held if is_capped else most
    is_assumed = available is None and least > (held or 0)
    return _Room(max(least - idle_private_bytes, 0), most, is_assumed)


def _replayed(
    verdict: Verdict, run: RunFile, refused: "_core.Failure", progress: Progress
) -> Verdict:
    failure, needed = verdict.failure, verdict.failure.needed_bytes or 0
    room = _room_of(verdict, run.idle_private_bytes)
    prefix = run.trace.through_request(refused["event"], False)
    # Others may have taken memory since an earlier peak, which then says nothing of this moment.
    if any(needed <= bound < prefix.peak_live_bytes() for bound in (room.least, room.most or 0)):
        prefix = run.trace.through_request(refused["event"], True)

    def fits(size: int) -> bool:
        # A pool of snugfit's gives its limit. Any other job would run under the automatic one.
        card = 0 if failure.framework is Framework.SNUGFIT else failure.capacity_bytes or size
        return (
            0 < size >= needed and _core.simulate(prefix, size, False, progress, card)["completed"]
        )

    would_fit, decided = None, None
    if fits(room.least):
        would_fit, decided = True, room.least
    elif room.most is not None and (room.most == room.least or not fits(room.most)):
        would_fit, decided = False, room.most
    smallest = smallest_capacity(prefix, progress)
    if would_fit and decided and smallest:
        smallest = min(smallest, decided)
    verdict = replace(verdict, min_capacity_bytes=smallest)
    if would_fit is not False and failure.is_snugfits_own:
        outcome = (
            "It was snugfit that refused the request. A replay with default options does not fail "
            "there, but a trace lacks the job's threads, queued work and captures."
        )
        return replace(verdict, outcome=outcome)
    if would_fit and run.has_skipped_actions:
        return replace(verdict, outcome=f"{UNKNOWN_OUTCOME}, since the history has gaps.")
    cautions = []
    if would_fit and not refused["follows_a_full_step"]:
        cautions.append(_NO_FULL_STEP)
    if would_fit and smallest and is_thin(smallest, room.most or room.least):
        cautions.append(thin_margin(smallest, room.most or room.least))
    return replace(
        verdict,
        would_fit=would_fit,
        room_bytes=decided,
        outcome=_outcome(would_fit, smallest, room),
        caution=" ".join(cautions),
    )


def _outcome(would_fit: bool | None, smallest: int | None, room: _Room) -> str:
    amount = "more than any device has" if smallest is None else format_bytes(smallest)
    needs = f"a replay up to and including it needs {amount}"
    low, high = format_bytes(room.least), format_bytes(room.most or 0)
    is_exact = room.least == room.most
    if would_fit is None:
        span = "" if room.most is None else f", and there was between {low} and {high}"
        return f"{UNKNOWN_OUTCOME}: {needs}{span}."
    if not would_fit:
        there_was = f"there was {high}" if is_exact else f"there was at most {high}"
        why = f"{needs}, and {there_was}"
        if smallest is not None and smallest <= (room.most or 0):
            why = f"a replay runs out in the {high} there was"
        return f"The request would not have fitted with snugfit either: {why}."
    proviso = ", if nothing else was using the device" if room.is_assumed else ""
    there_was = f"of the {low} there was" if is_exact else f"and there was at least {low}"
    return f"With snugfit the request would have fitted{proviso}: {needs}, {there_was}."


def _caveat(refused: "_core.Failure") -> str:
    caveat = "The rest of the run is unknown: it may have gone on to need more."
    if refused["count"] == 1:
        return caveat
    return f"This is the last of {refused['count']:,} failed requests. {caveat}"
