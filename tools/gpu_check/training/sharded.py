"""What each allocator reserves under FSDP2, while the host runs ahead of the GPU."""

import sys

from gpu_check.figures import print_note, print_row
from gpu_check.training import MIB, Trial
from gpu_check.training.contenders import CONTENDERS, Worker, started, take_turns


def main(device: str, workload: str) -> int:
    reserved: dict[str, int] = {}

    def turn(worker: Worker) -> None:
        measurement = worker.run(Trial(batch=8))
        reserved[worker.allocator] = measurement.peak_reserved // MIB
        print_row(
            "Memory under FSDP2",
            {
                "allocator": worker.allocator,
                "device": device,
                "outcome": "runs" if measurement.completed else "runs out",
                "peak live, MiB": measurement.peak_live // MIB,
                "peak reserved, MiB": reserved[worker.allocator],
                "steps with the host ahead": measurement.steps_ahead,
            },
        )

    with started(CONTENDERS, device, workload) as workers:
        crashes = take_turns(workers, turn)
    found = ", ".join(f"{allocator} {size}" for allocator, size in reserved.items())
    print_note("; ".join([*crashes, f"MiB reserved: {found}"]))
    return len(crashes)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
