"""Why a request failed, from its figures."""

from snugfit._core import format_bytes
from snugfit._readers.failure import Cause, Failure, Finding

# An allocator rounds a request up before it asks the driver: PyTorch by as much as this.
ROUNDING_BYTES = 20 << 20
# What a driver context and its libraries take from any device, and no user can get back.
_CONTEXT_BYTES = 1 << 30
_CONTEXT_SHARE = 0.1
_CROWDING_SHARE = 0.25
# Past this, rounding and the last few holes are all that any allocator could win back.
_FULL_SHARE = 0.97


def usable(capacity: int) -> int:
    return capacity - min(_CONTEXT_BYTES, int(capacity * _CONTEXT_SHARE))


def crowding_bytes(failure: Failure) -> int:
    """What others had of the device, if that is worth knowing whatever the cause. Otherwise 0."""
    capacity, held, free = failure.capacity_bytes, failure.held_bytes, failure.available_bytes
    if capacity is None or held is None or free is None or failure.pool_limit_bytes is not None:
        return 0
    others = capacity - held - free
    return others if others > max(capacity * _CROWDING_SHARE, 2 * _CONTEXT_BYTES) else 0


def likely_room(failure: Failure) -> int:
    """For a file that does not say what was free."""
    held, most = failure.held_bytes, usable(failure.capacity_bytes or 0)
    # With that much room the request would not have been refused, so only `held` is certain.
    if held is not None and held + (failure.requested_bytes or 0) + ROUNDING_BYTES <= most:
        return held
    return max(held or 0, most)


def cause_in_a_trace(failure: Failure) -> Finding:
    return _unless_full(failure, _from_a_trace(failure))


def cause_in_a_log(failure: Failure) -> Finding:
    return _unless_full(failure, _from_a_log(failure))


def _unless_full(failure: Failure, finding: Finding) -> Finding:
    live, held, free = failure.live_bytes, failure.held_bytes, failure.available_bytes
    room = failure.pool_limit_bytes if held is None or free is None else held + free
    if finding.cause is not Cause.FRAGMENTATION or not live or not room or crowding_bytes(failure):
        return finding
    # Where another allocator refused a large request, snugfit may still be the cure.
    has_request = failure.is_snugfits_own and live < _FULL_SHARE * room
    used = live + (failure.requested_bytes or 0) if has_request else live
    if not _FULL_SHARE * room <= used <= room:
        return finding
    return Finding(
        Cause.TOO_MUCH_LIVE_DATA,
        f"Live data {'and the request ' if has_request else ''}came to {used / room:.1%} of the "
        f"{format_bytes(room)} there was room for, and the rest lay in pieces.",
    )


def _from_a_trace(failure: Failure) -> Finding:
    needed, held, available = failure.needed_bytes or 0, failure.held_bytes, failure.available_bytes
    if failure.stated:
        return failure.stated
    if held is None or available is None:
        return _certain_without_room(failure, needed) or _likely_without_room(failure, needed)
    if _had_enough_free(failure):
        return Finding(
            Cause.ALLOCATOR_LIMIT,
            f"The device had {format_bytes(available)} free, enough for the request, so the "
            "allocator was capped, or another process had the memory for a moment.",
        )
    return _from_room(failure, needed, held + available)


def _from_a_log(failure: Failure) -> Finding:
    """Unlike a trace, a message names any cap, and is not guessed from."""
    needed, held, available = failure.needed_bytes, failure.held_bytes, failure.available_bytes
    if failure.stated:
        return failure.stated
    if needed is None:
        return _without_live_bytes(failure)
    if failure.pool_limit_bytes is not None:
        return _within_a_pool(failure, needed, failure.pool_limit_bytes)
    if capped := _by_a_cap(failure, needed):
        return capped
    if _had_enough_free(failure):
        return Finding(
            Cause.UNKNOWN,
            f"The device reported {format_bytes(available or 0)} free, enough for the request, and "
            "the message names no cap that was reached. Another process may have had the memory "
            "for a moment, or the driver may not give so much in one piece.",
        )
    if held is not None and available is not None:
        return _from_room(failure, needed, held + available)
    return _certain_without_room(failure, needed) or Finding(
        Cause.UNKNOWN,
        "The log does not say how much room the allocator had, so memory in pieces cannot be told "
        "from memory that others had taken.",
    )


def _had_enough_free(failure: Failure) -> bool:
    return (failure.available_bytes or 0) >= (failure.requested_bytes or 0) + ROUNDING_BYTES


def _without_live_bytes(failure: Failure) -> Finding:
    requested, program = failure.requested_bytes, failure.program_bytes
    capacity = failure.capacity_bytes
    for name, size in (
        ("The request alone is", requested),
        ("The compiled program needs", program),
    ):
        if size is not None and capacity is not None and size > capacity:
            return Finding(
                Cause.TOO_MUCH_LIVE_DATA,
                f"{name} {format_bytes(size)}, and the device has {format_bytes(capacity)}.",
            )
    lacks = "how large the request was" if requested is None else "how much was live"
    needs = f" The compiled program needs {format_bytes(program)} in all." if program else ""
    return Finding(Cause.UNKNOWN, f"The log does not say {lacks}.{needs}")


def _within_a_pool(failure: Failure, needed: int, limit: int) -> Finding:
    held, capacity, live = failure.held_bytes, failure.capacity_bytes, failure.live_bytes or 0
    if needed > limit and capacity is not None and needed <= usable(capacity):
        return _past_a_cap(needed, limit)
    if needed > limit:
        return _too_much(needed, limit)
    if held is None:
        return Finding(
            Cause.FRAGMENTATION,
            f"{format_bytes(limit - live)} of the allocator's limit was not in use, so it lay in "
            "pieces, unless the device could not give the whole limit.",
        )
    if needed > held and limit - held >= needed - live:
        return Finding(
            Cause.OUTSIDE_MEMORY,
            f"The allocator held {format_bytes(held)} and was allowed {format_bytes(limit)}, but "
            "the device would not give it more.",
        )
    return _in_pieces(limit - live)


def _by_a_cap(failure: Failure, needed: int) -> Finding | None:
    cap, live = failure.cap_bytes, failure.live_bytes or 0
    held = failure.held_bytes or live
    if cap is None or held + needed - live + ROUNDING_BYTES <= cap:
        return None
    free = failure.available_bytes
    room = usable(failure.capacity_bytes or 0) if free is None else held + free
    if cap < needed <= room:
        return _past_a_cap(needed, cap)
    if needed <= cap and _had_enough_free(failure):
        return Finding(
            Cause.ALLOCATOR_LIMIT,
            f"The device had room, but the allocator was capped at {format_bytes(cap)}. Under "
            f"that, {format_bytes(cap - live)} was not in use, but it lay in pieces.",
        )
    return None


def _from_room(failure: Failure, needed: int, room: int) -> Finding:
    if needed <= room:
        finding = _in_pieces(room - (failure.live_bytes or 0))
        if others := crowding_bytes(failure):
            remark = f" But other libraries or processes had {format_bytes(others)} of the device."
            return Finding(finding.cause, finding.reason + remark)
        return finding
    if (capacity := failure.capacity_bytes) is not None:
        # Contexts, NCCL and libraries are the job's own, up to a share that would point to more.
        own = min(failure.own_overhead_bytes or 0, int(capacity * _CONTEXT_SHARE))
        context = capacity - usable(capacity)
        if needed <= capacity - own and capacity - room > max(context, own + context // 2):
            return Finding(
                Cause.OUTSIDE_MEMORY,
                f"The live data and the request, {format_bytes(needed)}, fit a device of "
                f"{format_bytes(capacity)}, but other libraries or processes had "
                f"{format_bytes(capacity - room)} of it.",
            )
    if needed <= (most_held := failure.most_held_bytes or 0):
        return Finding(
            Cause.OUTSIDE_MEMORY,
            f"The allocator once held {format_bytes(most_held)}, enough for the live data and the "
            f"request, but could get only {format_bytes(room)} when it failed.",
        )
    return _too_much(needed, room)


def _certain_without_room(failure: Failure, needed: int) -> Finding | None:
    held, capacity = failure.held_bytes, failure.capacity_bytes
    if held is not None and needed <= held:
        return _in_pieces(held - (failure.live_bytes or 0))
    if capacity is None or needed <= usable(capacity):
        return None
    if needed > capacity:
        return _too_much(needed, capacity)
    return Finding(
        Cause.TOO_MUCH_LIVE_DATA,
        f"The live data and the request come to {format_bytes(needed)}, which leaves only "
        f"{format_bytes(capacity - needed)} of the device for its driver and libraries.",
    )


def _likely_without_room(failure: Failure, needed: int) -> Finding:
    capacity, room = failure.capacity_bytes, likely_room(failure)
    if capacity is None:
        return Finding(
            Cause.UNKNOWN, "The file does not say how much memory the allocator could use."
        )
    if needed > room:
        return Finding(
            Cause.OUTSIDE_MEMORY,
            f"The allocator held only {format_bytes(room)} of {format_bytes(capacity)}, "
            "so something else had the rest, or the allocator was capped.",
        )
    return Finding(
        Cause.FRAGMENTATION,
        f"The live data and the request, {format_bytes(needed)}, fit a device of "
        f"{format_bytes(capacity)}. The file does not say what was free, so memory taken outside "
        "the allocator may be to blame as well.",
    )


def _in_pieces(unused: int) -> Finding:
    return Finding(
        Cause.FRAGMENTATION,
        f"{format_bytes(unused)} was not in use, but it lay in pieces that the original allocator "
        "could not join.",
    )


def _too_much(needed: int, room: int) -> Finding:
    return Finding(
        Cause.TOO_MUCH_LIVE_DATA,
        f"The live data and the request come to {format_bytes(needed)}, which is "
        f"{format_bytes(needed - room)} more than there was room for.",
    )


def _past_a_cap(needed: int, cap: int) -> Finding:
    return Finding(
        Cause.ALLOCATOR_LIMIT,
        f"The live data and the request come to {format_bytes(needed)}. The device had room for "
        f"that, but the allocator was capped at {format_bytes(cap)}.",
    )
