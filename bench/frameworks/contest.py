"""Runs one workload under several allocators, each in processes of its own."""

import ctypes.util
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

PRELOADS = {"jemalloc": "jemalloc", "tcmalloc": "tcmalloc_minimal"}


@dataclass
class Figures:
    seconds: float
    cpu_seconds: float
    peak_bytes: float
    setting: str


def contest(entries: Mapping[str, tuple[str, Sequence[object]]], rounds: int) -> dict[str, Figures]:
    """Each entry has an allocator, and a script with its arguments. Gives medians."""
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in entries}
    for round_number in range(rounds):
        # Every other round runs backwards, so that drift in the machine's speed favours nobody.
        for name in list(runs)[:: -1 if round_number % 2 else 1]:
            runs[name].append(_run(*entries[name]))
    if len({run["result"] for some in runs.values() for run in some}) != 1:
        sys.exit("the allocators gave different results")
    return {name: _combine(some) for name, some in runs.items()}


def print_table(figures: Mapping[str, Figures], unit: str) -> None:
    print(f"| Allocator | {unit} (ms) | CPU time (ms) | Peak resident (MiB) |")
    print("|---|---|---|---|")
    for name, row in figures.items():
        cells = (row.seconds * 1000, row.cpu_seconds * 1000, row.peak_bytes / 2**20)
        print(f"| {name} | {' | '.join(f'{cell:.0f}' for cell in cells)} |")
    print()


def _run(allocator: str, workload: Sequence[object]) -> dict[str, Any]:
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    if allocator in PRELOADS:
        library = ctypes.util.find_library(PRELOADS[allocator])
        if library is None:
            sys.exit(f"lib{PRELOADS[allocator]} is not installed")
        environment["LD_PRELOAD"] = library
    launcher = ["-m", "snugfit", "run"] if allocator == "snugfit" else []
    command = [sys.executable, *launcher, *map(str, workload)]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode != 0 or "is not on snugfit" in process.stderr:
        sys.exit(f"the run with {allocator} failed:\n{process.stderr}")
    result: dict[str, Any] = json.loads(process.stdout)
    if result["loaded"] != ([] if allocator == "glibc" else [allocator]):
        sys.exit(f"the run with {allocator} had these allocators loaded: {result['loaded']}")
    return result


def _combine(runs: list[dict[str, Any]]) -> Figures:
    return Figures(
        median(seconds for run in runs for seconds in run["seconds"]),
        median(seconds for run in runs for seconds in run["cpu_seconds"]),
        median(run["peak_bytes"] for run in runs),
        runs[0]["setting"],
    )
