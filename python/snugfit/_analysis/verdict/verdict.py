"""A verdict, and the rules that hold for a trace and for a log alike."""

from dataclasses import dataclass, field, replace

from snugfit._analysis.verdict.cause import ROUNDING_BYTES
from snugfit._core import format_bytes
from snugfit._errors import BadValueError
from snugfit._readers.failure import Cause, Failure

UNKNOWN_OUTCOME = "Whether the request would have fitted with snugfit is unknown"
# The pool needs up to about 1% over the live bytes, and a job's peak moves by more than that.
_THIN_SHARE = 0.05
# No book exceeds its card by this factor, and a missing or wrong unit does.
_IMPLAUSIBLE_FACTOR = 100


@dataclass(frozen=True)
class Verdict:
    failure: Failure
    cause: Cause
    reason: str
    would_fit: bool | None
    outcome: str
    # The memory that decided `would_fit`, and the least in which a replay serves the request.
    room_bytes: int | None = None
    min_capacity_bytes: int | None = None
    # Why a request that would have fitted may be of no use. It is said before all else.
    caution: str = ""
    caveat: str = ""
    warnings: list[str] = field(default_factory=list)

    @property
    def is_good_news(self) -> bool:
        return bool(self.would_fit) and not self.caution

    @property
    def explanation(self) -> str:
        return " ".join(filter(None, (self.caution, self.reason, self.outcome, self.caveat)))


def is_thin(needed: int, room: int) -> bool:
    return room - needed < _THIN_SHARE * room


def thin_margin(needed: int, room: int) -> str:
    spare = max(room - needed, 0)
    return (
        f"The margin is thin: {format_bytes(spare)}, or {spare / max(room, 1):.1%} of the room, "
        "so the job may well fail a little later."
    )


def on_a_device_of(capacity: int | None, failure: Failure) -> Failure:
    """`capacity` is the user's, and overrides the file's."""
    if capacity is None:
        return failure
    booked = failure.booked_bytes
    free = failure.available_bytes or 0
    if capacity * _IMPLAUSIBLE_FACTOR < booked or capacity < free:
        had = f"{format_bytes(booked)}" + (f", and {format_bytes(free)} free," if free else "")
        raise BadValueError(
            f"--capacity is {format_bytes(capacity)}, but the run had {had} when it failed; give "
            "the size of that device, with a unit"
        )
    return replace(failure, capacity_bytes=capacity)


def if_overbooked(verdict: Verdict) -> Verdict | None:
    """The whole verdict, if the allocator counted more than its device has."""
    failure = verdict.failure
    booked = failure.booked_bytes
    capacity = failure.capacity_bytes
    if capacity is None or booked + (failure.available_bytes or 0) <= capacity + ROUNDING_BYTES:
        return None
    if booked <= ROUNDING_BYTES:  # Some drivers always report the whole device as free.
        return None
    warning = (
        f"the allocator's books, {format_bytes(booked)}, and the free memory exceed the device's "
        f"{format_bytes(capacity)}, so some of what it counts was not on the device, as with a "
        "sleeping vLLM pool or Windows' spill to system memory"
    )
    if verdict.cause is not Cause.TOO_MUCH_LIVE_DATA or failure.needed_bytes is None:
        outcome = f"{UNKNOWN_OUTCOME}, since the file does not say which bytes were on the device."
        return replace(verdict, outcome=outcome, warnings=[warning])
    return replace(
        verdict,
        reason=f"By the allocator's books the live data and the request come to "
        f"{format_bytes(failure.needed_bytes)}, on a device of {format_bytes(capacity)}.",
        would_fit=False,
        outcome="The request would not have fitted with snugfit either: it is larger than all "
        "that was free, in the allocator and on the device.",
        warnings=[warning],
    )
