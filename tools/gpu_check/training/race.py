"""Races the allocators on one workload: step time and memory, then the largest batch."""

import sys
from collections.abc import Callable
from dataclasses import dataclass

from gpu_check.figures import Row, print_note, print_row
from gpu_check.training import MIB, Measurement, Trial
from gpu_check.training.contenders import ASYNC, CONTENDERS, MOVING, Worker, started, take_turns

# Larger limits make longer steps, and show nothing new.
HIGHEST_LIMIT = 16 << 30
TIGHT = 1.03
TIMED_PASSES = 3
RUNS = "runs"


@dataclass(frozen=True)
class Course:
    """What every allocator is asked to do."""

    limit: int
    likely_largest_batch: int
    batch: int  # Of the timed trials.
    live: int  # At that batch, on PyTorch's default allocator.


def lay_out_course(default: Worker) -> Course:
    limit = min(HIGHEST_LIMIT, default.capacity() // 2)

    def live_at(batch: int) -> int:
        measurement = default.run(Trial(batch))
        if not measurement.completed:
            sys.exit(f"a batch of {batch} does not fit on this GPU: is it in use?")
        return measurement.peak_live

    # Until the activations, which grow with the batch, are what sets the peak.
    least = live_at(2)
    if least > limit * 0.75:
        sys.exit(f"this GPU is too small: the model alone takes {least // MIB} MiB")
    points = [(2, least)]
    while points[-1][1] - least < (limit - least) / 5:
        points.append((4 * points[-1][0], live_at(4 * points[-1][0])))
    (small, small_live), (large, large_live) = points[-2:]
    bytes_a_sample = (large_live - small_live) / (large - small)
    likely = max(2, large + int((limit - large_live) / bytes_a_sample))
    return Course(limit, likely, likely // 2, live_at(likely // 2))


def largest(fits: Callable[[int], bool], guess: int) -> int:
    """The largest batch that fits, or 0: by doubling strides from the guess, then by halving."""
    low, high = 0, sys.maxsize  # The one fits, and the other does not.
    batch, stride = guess, max(1, guess // 32)
    while high - low > 1:
        if fits(batch):
            low, batch = batch, batch + stride
        else:
            high, batch = batch, batch - stride
        stride *= 2
        if not low < batch < high:
            batch = (low + high) // 2
    return low


def outcome_of(worker: Worker, measurement: Measurement, limit: int) -> str:
    if not measurement.completed:
        return "runs out"
    # PyTorch holds this allocator's live bytes to the limit, but not what it reserves.
    if worker.allocator == ASYNC and measurement.peak_reserved > limit:
        return "reserves more than the limit"
    return RUNS


def time_steps(worker: Worker, course: Course) -> None:
    limits = {"with room": course.limit, f"{TIGHT}x live": int(course.live * TIGHT)}
    for name, limit in limits.items():
        measurement = worker.run(Trial(course.batch, limit, TIMED_PASSES))
        seconds = measurement.step_seconds
        row: Row = {
            "allocator": worker.allocator,
            "limit": name,
            "limit, MiB": limit // MIB,
            "outcome": outcome_of(worker, measurement, limit),
            "step, ms": None if seconds is None else round(seconds * 1000, 2),
            "peak live, MiB": round(measurement.peak_live / MIB, 2),
            "peak reserved, MiB": measurement.peak_reserved // MIB,
        }
        if measurement.alias_bytes is not None:
            row["driver calls"] = measurement.driver_calls
            row["host waits"] = measurement.host_waits
            row["views, MiB"] = measurement.alias_bytes // MIB
        print_row("Training steps", row)


def find_largest_batch(worker: Worker, course: Course) -> int:
    def fits(batch: int) -> bool:
        return outcome_of(worker, worker.run(Trial(batch, course.limit)), course.limit) == RUNS

    batch = largest(fits, course.likely_largest_batch)
    row: Row = {"allocator": worker.allocator, "limit, MiB": course.limit // MIB, "batch": batch}
    if worker.allocator == ASYNC:
        row["remark"] = "a lower bound: the limit never presses it to give memory back"
    print_row("Largest batch", row)
    return batch


def main(device: str, workload: str) -> int:
    batches: dict[str, int] = {}
    with started([*CONTENDERS, MOVING], device, workload) as workers:
        course = lay_out_course(workers[0])
        live = round(course.live / MIB, 2)
        print_row(
            "The timed job", {"device": device, "batch": course.batch, "peak live, MiB": live}
        )

        def search(worker: Worker) -> None:
            if worker.allocator in CONTENDERS:
                batches[worker.allocator] = find_largest_batch(worker, course)

        # The searches take longest, so they are what the time limit would cut.
        crashes = take_turns(workers, lambda worker: time_steps(worker, course), search)
    found = ", ".join(f"{allocator} {batch}" for allocator, batch in batches.items())
    print_note("; ".join([*crashes, f"largest batch: {found}"]))
    return len(crashes)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
