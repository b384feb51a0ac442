"""Processor time and peak memory of the snugfit command on long traces."""

import os
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

TRACE = Path(__file__).parents[2] / "traces/llama-finetune-varlen.csv"
RUNS = [("replay", 1), ("replay", 5), ("replay", 10), ("report", 1), ("report", 10)]


def repeatable_rows() -> list[str]:
    """The trace, and then a free for each block that it leaves live."""
    rows = TRACE.read_text().splitlines(keepends=True)[1:]
    freed = {row.split(",")[1] for row in rows if row.startswith("free")}
    left = [row for row in rows if row.split(",")[1] not in freed]
    return rows + [row.replace("alloc", "free") for row in left]


def main() -> None:
    rows = repeatable_rows()
    with tempfile.TemporaryDirectory() as folder:
        for command, millions in RUNS:
            with open(f"{folder}/long.csv", "w") as file:
                file.write("op,id,bytes,stream\n")
                file.writelines(islice(cycle(rows), millions * 1_000_000))
            words = [sys.executable, "-m", "snugfit", command, "long.csv"]
            process = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status != 0:
                raise SystemExit(f"snugfit {command} failed")
            seconds, mebibytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
            print(f"{command} {millions:>2} million events: {seconds:.1f} s, {mebibytes:.0f} MiB")


if __name__ == "__main__":
    main()
