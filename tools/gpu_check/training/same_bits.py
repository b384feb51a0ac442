"""Training on snugfit gives the same losses and weights as on PyTorch's own allocator."""

import sys

from gpu_check.figures import Row, print_note, print_row
from gpu_check.training import MIB, Measurement, Trial
from gpu_check.training.contenders import DEFAULT, SNUGFIT, Worker, started

BATCH = 16
# Little enough room that the pool makes views under queued kernels.
# The first at which the bits can be compared is the one that counts.
TIGHT_LIMITS = (1.05, 1.1, 1.2)
SAME, DIFFERENT = "the same", "different"


def compare(reference: Measurement, other: Measurement) -> str:
    if other.digest == reference.digest:
        return SAME
    if not other.completed:
        return "not compared: it ran out"
    # cuDNN answers a refused workspace with another algorithm, which may round differently.
    return "not compared: a request was refused" if other.refusals else DIFFERENT


def main(device: str, workload: str) -> int:
    with started([DEFAULT, DEFAULT, SNUGFIT], device, workload, exact=True) as workers:
        default, control, snugfit = workers
        reference = default.run(Trial(BATCH, exact=True))
        if not reference.completed:
            sys.exit("the model does not fit on this GPU: is it in use?")

        def verdict(name: str, worker: Worker, limit: int | None = None) -> str:
            measurement = worker.run(Trial(BATCH, limit, exact=True))
            bits, reserved = compare(reference, measurement), measurement.peak_reserved // MIB
            row: Row = {"run": name, "device": device, "bits": bits, "peak reserved, MiB": reserved}
            print_row("Losses and weights, beside the default allocator's", row)
            return bits

        if verdict("control: the default again", control) != SAME:
            print_note("PyTorch does not repeat its own bits here, so nothing is shown")
            return 1
        with_room = verdict("snugfit with room", snugfit)
        for ratio in TIGHT_LIMITS:
            tight = verdict(f"snugfit at {ratio}x live", snugfit, int(reference.peak_live * ratio))
            if tight in (SAME, DIFFERENT):
                break
        for worker in workers:
            worker.close()
    print_note(f"with room: {with_room}; at {ratio}x live: {tight}")
    return 0 if with_room == tight == SAME else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
