"""Why a recorded request failed, and whether snugfit would have met it."""

from dataclasses import dataclass
from enum import Enum

from snugfit import _core
from snugfit._core import format_bytes
from snugfit._errors import OutOfMemoryError
from snugfit.formats.source import Progress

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
    # The memory that the original allocator could use when it failed, if the file tells.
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


def judge(trace: _core.Trace, capacity: int | None, progress: Progress) -> Verdict | None:
    """Judges the last failed request, if there is one. `capacity` is the device's size."""
    failure = trace.last_failure()
    if failure is None:
        return None
    capacity = capacity or failure["capacity_bytes"]
    held, available = failure["held_bytes"], failure["available_bytes"]
    room = None if held is None or available is None else held + available
    needed = failure["live_bytes"] + failure["requested_bytes"]
    if room is None:
        cause, reason = _cause_from_capacity(failure, needed, capacity)
        room = capacity
    else:
        cause, reason = _cause_from_room(failure, needed, room, capacity)

    prefix = trace.through_request(failure["event"], False)
    # Others may have taken memory since an earlier peak, which then says nothing of this moment.
    if room is not None and needed <= room < prefix.peak_live_bytes():
        prefix = trace.through_request(failure["event"], True)
    would_fit = None
    if room is not None:
        would_fit = needed <= room and _core.simulate(prefix, room, False, progress)["completed"]
    smallest = smallest_capacity(prefix, progress)
    return Verdict(
        failure,
        cause,
        room,
        would_fit,
        smallest,
        reason,
        _outcome(cause, would_fit, room, smallest, measured=available is not None),
        _caveat(failure),
        _advice(cause, would_fit, trace.notes(), knows_capacity=capacity is not None),
    )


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
        return Cause.FRAGMENTATION, (
            f"{format_bytes(room - failure['live_bytes'])} was not in use, but it lay in pieces "
            "that the original allocator could not join."
        )
    if capacity is not None and needed <= capacity:
        outside = capacity - room
        if outside > min(_CONTEXT_BYTES, capacity * _CONTEXT_SHARE):
            return Cause.OUTSIDE_MEMORY, (
                f"The live data and the request, {format_bytes(needed)}, fit a device of "
                f"{format_bytes(capacity)}, but other libraries or processes had "
                f"{format_bytes(outside)} of it."
            )
    if needed <= failure["most_held_bytes"]:
        return Cause.OUTSIDE_MEMORY, (
            f"The allocator once held {format_bytes(failure['most_held_bytes'])}, enough for the "
            f"live data and the request, but could get only {format_bytes(room)} when it failed."
        )
    return Cause.TOO_MUCH_LIVE_DATA, _too_much(needed, room)


def _cause_from_capacity(
    failure: "_core.Failure", needed: int, capacity: int | None
) -> tuple[Cause, str]:
    if capacity is None:
        return Cause.UNKNOWN, "The file does not say how much memory the allocator could use."
    if needed > capacity:
        return Cause.TOO_MUCH_LIVE_DATA, _too_much(needed, capacity)
    held = failure["held_bytes"]
    if held is not None and capacity - held - failure["requested_bytes"] > _CONTEXT_BYTES:
        return Cause.OUTSIDE_MEMORY, (
            f"The allocator held only {format_bytes(held)} of {format_bytes(capacity)}, "
            "so something else had the rest, or the allocator was capped."
        )
    return Cause.FRAGMENTATION, (
        f"The live data and the request, {format_bytes(needed)}, fit a device of "
        f"{format_bytes(capacity)}. The file does not say what was free, so memory taken outside "
        "the allocator may be to blame as well."
    )


def _too_much(needed: int, room: int) -> str:
    return (
        f"The live data and the request come to {format_bytes(needed)}, which is "
        f"{format_bytes(needed - room)} more than there was room for."
    )


def _outcome(
    cause: Cause, would_fit: bool | None, room: int | None, smallest: int | None, *, measured: bool
) -> str:
    amount = "more than any device has" if smallest is None else format_bytes(smallest)
    needs = f"a replay up to and including it needs {amount}"
    if room is None:
        return f"Whether the request would have fitted with snugfit is unknown: {needs}."
    if not would_fit:
        return (
            f"The request would not have fitted with snugfit either: {needs}, and there was "
            f"{format_bytes(room)}."
        )
    proviso = "" if measured else ", had it had the whole device"
    if cause is Cause.ALLOCATOR_LIMIT:
        proviso = ", had it not been capped too"
    return (
        f"With snugfit the request would have fitted{proviso}: {needs}, of the "
        f"{format_bytes(room)} there was."
    )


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
    if cause is Cause.FRAGMENTATION and would_fit:
        advice.append(
            "Run the job on snugfit: snugfit run train.py"
            if from_pytorch
            else "Use snugfit's pool with pages, its default on any device that maps them."
        )
    if cause is Cause.OUTSIDE_MEMORY:
        advice.append("Find what else uses the device (nvidia-smi lists the processes).")
    elif cause is Cause.ALLOCATOR_LIMIT:
        advice.append("Raise the cap, such as torch.cuda.set_per_process_memory_fraction.")
    elif would_fit is False:
        advice.append(
            "Keep less alive at once: a smaller batch, activation checkpointing or lower precision."
        )
    setting = notes.get("expandable_segments")
    if setting == "off" and cause is Cause.FRAGMENTATION:
        advice.append(
            "PyTorch's expandable segments were off, and also prevent most fragmentation: try "
            f"{_EXPANDABLE_SEGMENTS}"
        )
    elif setting == "off":
        advice.append(
            f"Expandable segments were off. {_EXPANDABLE_SEGMENTS} is worth setting against "
            "fragmentation, but would not have helped here."
        )
    elif setting is None and cause is Cause.FRAGMENTATION and from_pytorch:
        advice.append(f"If it was off, {_EXPANDABLE_SEGMENTS} also prevents most fragmentation.")
    if not knows_capacity and cause in (Cause.UNKNOWN, Cause.TOO_MUCH_LIVE_DATA):
        advice.append(
            "The file lacks the device's size. Give it with --capacity to check for memory taken "
            "outside the allocator."
        )
    return advice
