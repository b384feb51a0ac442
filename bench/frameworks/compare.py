"""Step time and peak resident memory of MobileNetV2 under four allocators, in one run."""

import argparse
from pathlib import Path

from contest import PRELOADS, Figures, contest, print_table

WORKLOAD = Path(__file__).with_name("mobilenet.py")
PEERS = ("glibc", *PRELOADS)


def print_ratios(figures: dict[str, Figures]) -> None:
    ours, glibc = figures["snugfit"], figures["glibc"]
    speed_up = glibc.seconds / ours.seconds
    saving = 1 - ours.peak_bytes / glibc.peak_bytes
    time = ours.seconds / min(figures[peer].seconds for peer in PEERS)
    memory = ours.peak_bytes / min(figures[peer].peak_bytes for peer in PEERS)
    print(f"snugfit is {speed_up:.2f}x as fast as glibc, in {saving:.1%} less memory.")
    print(f"It takes {time:.3f}x the best peer's step time, and {memory:.3f}x the least memory.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5, help="timed steps in each process")
    parser.add_argument("--rounds", type=int, default=2, help="processes for each allocator")
    arguments = parser.parse_args()

    entries = {name: (name, [WORKLOAD, arguments.steps]) for name in (*PEERS, "snugfit")}
    figures = contest(entries, arguments.rounds)
    print(f"MobileNetV2, batch 16, {figures['glibc'].setting}; medians\n")
    print_table(figures, "Step")
    print_ratios(figures)


if __name__ == "__main__":
    main()
