"""Step time and peak resident memory of MobileNetV2 under four allocators, in one run."""

import argparse
import ctypes.util
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

WORKLOAD = Path(__file__).with_name("mobilenet.py")
PRELOADS = {"jemalloc": "jemalloc", "tcmalloc": "tcmalloc_minimal"}
PEERS = ("glibc", *PRELOADS)


@dataclass
class Figures:
    seconds: float
    cpu_seconds: float
    peak_bytes: float


def run(allocator: str, steps: int) -> dict[str, Any]:
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    if allocator in PRELOADS:
        library = ctypes.util.find_library(PRELOADS[allocator])
        if library is None:
            sys.exit(f"lib{PRELOADS[allocator]} is not installed")
        environment["LD_PRELOAD"] = library
    launcher = ["-m", "snugfit", "run"] if allocator == "snugfit" else []
    command = [sys.executable, *launcher, str(WORKLOAD), str(steps)]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode != 0:
        sys.exit(f"the run with {allocator} failed:\n{process.stderr}")
    result: dict[str, Any] = json.loads(process.stdout)
    if result["loaded"] != ([] if allocator == "glibc" else [allocator]):
        sys.exit(f"the run with {allocator} had these allocators loaded: {result['loaded']}")
    return result


def combine(runs: list[dict[str, Any]]) -> Figures:
    return Figures(
        median(seconds for run in runs for seconds in run["seconds"]),
        median(seconds for run in runs for seconds in run["cpu_seconds"]),
        median(run["peak_bytes"] for run in runs),
    )


def print_ratios(figures: dict[str, Figures]) -> None:
    ours, glibc = figures["snugfit"], figures["glibc"]
    speed_up = glibc.seconds / ours.seconds
    saving = 1 - ours.peak_bytes / glibc.peak_bytes
    time = ours.seconds / min(figures[peer].seconds for peer in PEERS)
    memory = ours.peak_bytes / min(figures[peer].peak_bytes for peer in PEERS)
    for text, target, met in (
        (f"{speed_up:.2f}x as fast as glibc", "at least 1.30x", speed_up >= 1.3),
        (f"{saving:.1%} less memory than glibc", "at least 15%", saving >= 0.15),
        (f"{time:.3f}x the best peer's step time", "at most 1.05x", time <= 1.05),
        (f"{memory:.3f}x the best peer's memory", "at most 1.05x", memory <= 1.05),
    ):
        print(f"snugfit: {text} (target {target}: {'met' if met else 'MISSED'})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5, help="timed steps in each process")
    parser.add_argument("--rounds", type=int, default=2, help="processes for each allocator")
    arguments = parser.parse_args()

    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in (*PEERS, "snugfit")}
    for round_number in range(arguments.rounds):
        # Every other round runs backwards, so that drift in the machine's speed favours nobody.
        for name in list(runs)[:: -1 if round_number % 2 else 1]:
            runs[name].append(run(name, arguments.steps))
    if len({run["loss"] for some in runs.values() for run in some}) != 1:
        sys.exit("the allocators gave different losses")

    figures = {name: combine(some) for name, some in runs.items()}
    print(f"MobileNetV2, batch 16, {runs['glibc'][0]['setting']}; medians\n")
    print("| Allocator | Step (ms) | CPU time a step (ms) | Peak resident (MiB) |")
    print("|---|---|---|---|")
    for name, row in figures.items():
        cells = (row.seconds * 1000, row.cpu_seconds * 1000, row.peak_bytes / 2**20)
        print(f"| {name} | {' | '.join(f'{cell:.0f}' for cell in cells)} |")
    print()
    print_ratios(figures)


if __name__ == "__main__":
    main()
