"""Why a recorded request failed, and whether snugfit would have met it."""

from dataclasses import dataclass
from enum import Enum

from snugfit import _core
from snugfit._core import format_bytes
from snugfit._errors import BadValueError, OutOfMemoryError
from snugfit.formats.source import Progress
from snugfit.run_file import RunFile

# An allocator rounds a request up before it asks the driver: PyTorch by as much as this.
_ROUNDING_BYTES = 20 << 20
# What a driver context and its libraries take from any device, and no user can get back.
_CONTEXT_BYTES = 1 << 30
_CONTEXT_SHARE = 0.1
_EXPANDABLE_SEGMENTS = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"


class Cause(str, Enum):
    FRAGMENTATION = "fragmentation"
    TOO_MUCH_LIVE_DATA = "too_much_live_data"
    OUTSIDE_MEMORY = "outside_memory"
    ALLOCATOR_LIMIT = "allocator_limit"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Verdict:
    failure: "_core.Failure"
    cause: Cause
    # The memory that the deciding replay was given. Both are None if the file leaves it open.
    room_bytes: int | None
    would_fit: bool | None
    min_capacity_bytes: int | None
    reason: str
    outcome: str
    caveat: str
    advice: list[str]

    @property
    def headline(self) -> str:
        return {
            Cause.OUTSIDE_MEMORY: "memory taken outside the allocator",
            Cause.ALLOCATOR_LIMIT: "a limit on the allocator",
            Cause.UNKNOWN: "unknown",
        }.get(self.cause, self.cause.value.replace("_", " "))


def smallest_capacity(trace: _core.Trace, progress: Progress) -> int | None:
    """None if no device would do, as when a failed request was absurd."""
    try:
        return _core.find_capacity(trace, False, progress)
    except OutOfMemoryError:
        return None


def judge(run: RunFile, capacity: int | None, progress: Progress) -> Verdict | None:
    """Judges the last failed request, if there is one. `capacity` is the device's size."""
    failure = run.trace.last_failure()
    if failure is None:
        return None
    held, available = failure["held_bytes"], failure["available_bytes"]
    in_hand = max(held or 0, failure["live_bytes"])
    if capacity is not None and capacity < in_hand:
        raise BadValueError(
            f"--capacity is {format_bytes(capacity)}, but the run had {format_bytes(in_hand)} when "
            "it failed; give the size of that device, with a unit"
        )
    capacity = capacity or failure["capacity_bytes"]
    needed = failure["live_bytes"] + failure["requested_bytes"]

    # The allocator's room lay between these two, which are equal if the file gives it exactly.
    most: int | None
    if held is None or available is None:
        least, most = _likely_room(failure, capacity), capacity
        cause, reason = _cause_from_capacity(failure, needed, least, capacity)
    else:
        most = held + available
        cause, reason = _cause_from_room(failure, needed, most, capacity)
        least = held if cause is Cause.ALLOCATOR_LIMIT else most
    assumed = available is None and least > (held or 0)
    if (private := run.idle_private_bytes) and cause is Cause.FRAGMENTATION:
        reason += f" Private pools, such as CUDA graphs', kept {format_bytes(private)} of it."
    least = max(least - private, 0)

    prefix = run.trace.through_request(failure["event"], False)
    # Others may have taken memory since an earlier peak, which then says nothing of this moment.
    if any(needed <= bound < prefix.peak_live_bytes() for bound in (least, most or 0)):
        prefix = run.trace.through_request(failure["event"], True)

    def fits(room: int) -> bool:
        return needed <= room and _core.simulate(prefix, room, False, progress)["completed"]

    would_fit, room = None, None
    if fits(least):
        would_fit, room = True, least
    elif most is not None and (most == least or not fits(most)):
        would_fit, room = False, most
    smallest = smallest_capacity(prefix, progress)
    return Verdict(
        failure,
        cause,
        room,
        would_fit,
        smallest,
        reason,
        _outcome(would_fit, smallest, least, most, assumed=assumed),
        _caveat(failure),
        _advice(cause, would_fit, run.trace.notes(), knows_capacity=capacity is not None),
    )


def _usable(capacity: int) -> int:
    return capacity - min(_CONTEXT_BYTES, int(capacity * _CONTEXT_SHARE))


def _likely_room(failure: "_core.Failure", capacity: int | None) -> int:
    """For a file that does not say what was free."""
    held, usable = failure["held_bytes"], _usable(capacity or 0)
    # With that much room the request would not have been refused, so only `held` is certain.
    if held is not None and held + failure["requested_bytes"] + _ROUNDING_BYTES <= usable:
        return held
    return max(held or 0, usable)


def _cause_from_room(
    failure: "_core.Failure", needed: int, room: int, capacity: int | None
) -> tuple[Cause, str]:
    available = failure["available_bytes"] or 0
    if available >= failure["requested_bytes"] + _ROUNDING_BYTES:
        return Cause.ALLOCATOR_LIMIT, (
            f"The device had {format_bytes(available)} free, enough for the request, so the "
            "allocator was capped, or another process had the memory for a moment."
        )
    if needed <= room:
        return Cause.FRAGMENTATION, _in_pieces(room - failure["live_bytes"])
    if capacity is not None and needed <= capacity and room < _usable(capacity):
        return Cause.OUTSIDE_MEMORY, (
            f"The live data and the request, {format_bytes(needed)}, fit a device of "
            f"{format_bytes(capacity)}, but other libraries or processes had "
            f"{format_bytes(capacity - room)} of it."
        )
    if needed <= failure["most_held_bytes"]:
        return Cause.OUTSIDE_MEMORY, (
            f"The allocator once held {format_bytes(failure['most_held_bytes'])}, enough for the "
            f"live data and the request, but could get only {format_bytes(room)} when it failed."
        )
    return Cause.TOO_MUCH_LIVE_DATA, _too_much(needed, room)


def _cause_from_capacity(
    failure: "_core.Failure", needed: int, likely_room: int, capacity: int | None
) -> tuple[Cause, str]:
    held = failure["held_bytes"]
    if held is not None and needed <= held:
        return Cause.FRAGMENTATION, _in_pieces(held - failure["live_bytes"])
    if capacity is None:
        return Cause.UNKNOWN, "The file does not say how much memory the allocator could use."
    if needed > capacity:
        return Cause.TOO_MUCH_LIVE_DATA, _too_much(needed, capacity)
    if needed > _usable(capacity):
        return Cause.TOO_MUCH_LIVE_DATA, (
            f"The live data and the request come to {format_bytes(needed)}, which leaves only "
            f"{format_bytes(capacity - needed)} of the device for its driver and libraries."
        )
    if needed > likely_room:
        return Cause.OUTSIDE_MEMORY, (
            f"The allocator held only {format_bytes(likely_room)} of {format_bytes(capacity)}, "
            "so something else had the rest, or the allocator was capped."
        )
    return Cause.FRAGMENTATION, (
        f"The live data and the request, {format_bytes(needed)}, fit a device of "
        f"{format_bytes(capacity)}. The file does not say what was free, so memory taken outside "
        "the allocator may be to blame as well."
    )


def _in_pieces(unused: int) -> str:
    return (
        f"{format_bytes(unused)} was not in use, but it lay in pieces that the original allocator "
        "could not join."
    )


def _too_much(needed: int, room: int) -> str:
    return (
        f"The live data and the request come to {format_bytes(needed)}, which is "
        f"{format_bytes(needed - room)} more than there was room for."
    )


def _outcome(
    would_fit: bool | None, smallest: int | None, least: int, most: int | None, *, assumed: bool
) -> str:
    amount = "more than any device has" if smallest is None else format_bytes(smallest)
    needs = f"a replay up to and including it needs {amount}"
    low, high = format_bytes(least), format_bytes(most or 0)
    if would_fit is None:
        span = "" if most is None else f", and there was between {low} and {high}"
        return f"Whether the request would have fitted with snugfit is unknown: {needs}{span}."
    if not would_fit:
        there_was = f"there was {high}" if least == most else f"there was at most {high}"
        return f"The request would not have fitted with snugfit either: {needs}, and {there_was}."
    proviso = ", if nothing else was using the device" if assumed else ""
    there_was = f"of the {low} there was" if least == most else f"and there was at least {low}"
    return f"With snugfit the request would have fitted{proviso}: {needs}, {there_was}."


def _caveat(failure: "_core.Failure") -> str:
    caveat = "The rest of the run is unknown: it may have gone on to need more."
    if failure["count"] == 1:
        return caveat
    return f"This is the last of {failure['count']:,} failed requests. {caveat}"


def _advice(
    cause: Cause, would_fit: bool | None, notes: dict[str, str], *, knows_capacity: bool
) -> list[str]:
    advice = []
    from_pytorch = notes.get("source", "").startswith("PyTorch")
    if would_fit:
        advice.append(
            "Run the job on snugfit: snugfit run train.py"
            if from_pytorch
            else "Use snugfit's pool with pages, its default on any device that maps them."
        )
    if cause is Cause.OUTSIDE_MEMORY:
        advice.append("Find what else uses the device (nvidia-smi lists the processes).")
    elif cause is Cause.ALLOCATOR_LIMIT:
        advice.append("Raise the cap, such as torch.cuda.set_per_process_memory_fraction.")
    elif would_fit is False or cause is Cause.TOO_MUCH_LIVE_DATA:
        advice.append(
            "Keep less alive at once: a smaller batch, activation checkpointing or lower precision."
        )
    setting = notes.get("expandable_segments")
    in_pieces = cause is Cause.FRAGMENTATION or would_fit
    if setting == "off" and (in_pieces or would_fit is None):
        advice.append(
            "PyTorch's expandable segments were off, and also prevent most fragmentation: try "
            f"{_EXPANDABLE_SEGMENTS}"
        )
    elif setting == "off":
        advice.append(
            f"Expandable segments were off. {_EXPANDABLE_SEGMENTS} is worth setting against "
            "fragmentation, but would not have helped here."
        )
    elif setting is None and in_pieces and from_pytorch:
        advice.append(f"If it was off, {_EXPANDABLE_SEGMENTS} also prevents most fragmentation.")
    if not knows_capacity and cause in (Cause.UNKNOWN, Cause.TOO_MUCH_LIVE_DATA):
        advice.append(
            "The file lacks the device's size. Give it with --capacity to check for memory taken "
            "outside the allocator."
        )
    return advice
