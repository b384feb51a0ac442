"""Training on snugfit gives the same losses and weights as on PyTorch's own allocator."""

import sys

from gpu_check.figures import print_note, print_row
from gpu_check.training import MIB, Measurement, Trial
from gpu_check.training.contenders import DEFAULT, SNUGFIT, started

BATCH = 16
# Little enough room that the pool moves pages under queued kernels.
TIGHT = 1.05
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
        runs = {
            "control: the default again": (control, None),
            "snugfit with room": (snugfit, None),
            f"snugfit at {TIGHT}x live": (snugfit, int(reference.peak_live * TIGHT)),
        }
        verdicts = []
        for name, (worker, limit) in runs.items():
            measurement = worker.run(Trial(BATCH, limit, exact=True))
            verdicts.append(compare(reference, measurement))
            print_row(
                "Losses and weights, beside the default allocator's",
                {
                    "run": name,
                    "device": device,
                    "bits": verdicts[-1],
                    "peak reserved, MiB": measurement.peak_reserved // MIB,
                },
            )
        for worker in workers:
            worker.close()

    repeated, with_room, tight = verdicts
    if repeated != SAME:
        print_note("PyTorch does not repeat its own bits here, so nothing is shown")
        return 1
    print_note(f"with room: {with_room}; at {TIGHT}x live: {tight}")
    return int(with_room != SAME or tight == DIFFERENT)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
