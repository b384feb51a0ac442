"""What `snugfit run --trace` adds to a training step of distilgpt2, in one run."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

WORKLOAD = Path(__file__).with_name("distilgpt2.py")
# The smaller a step's tensors, the more of it is the cost of each request.
SHAPES = [(1, 8), (1, 64), (4, 64), (4, 256)]
WARM_UP_STEPS = 2
# Lets the last process's idle threads stop spinning.
PAUSE_SECONDS = 0.1


def step(job: subprocess.Popen[str], shape: tuple[int, int]) -> float:
    assert job.stdin is not None and job.stdout is not None
    time.sleep(PAUSE_SECONDS)
    print(*shape, file=job.stdin, flush=True)
    return float(job.stdout.readline() or sys.exit(f"{job.args!r} ended early"))


def measure(
    jobs: list[subprocess.Popen[str]], shape: tuple[int, int], steps: int
) -> list[list[float]]:
    """The jobs take turns, so that drift in the machine's speed favours none."""
    seconds: list[list[float]] = [[] for _ in jobs]
    for number in range(WARM_UP_STEPS + steps):
        for job, times in list(zip(jobs, seconds, strict=True))[:: -1 if number % 2 else 1]:
            times.append(step(job, shape))
    return [times[WARM_UP_STEPS:] for times in seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12, help="timed steps of each shape")
    steps = parser.parse_args().steps

    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "run.csv"
        launchers = [[], ["-m", "snugfit", "run"], ["-m", "snugfit", "run", "--trace", str(trace)]]
        with ExitStack() as stack:
            jobs = [
                stack.enter_context(
                    subprocess.Popen(
                        [sys.executable, *launcher, str(WORKLOAD)],
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        text=True,
                    )
                )
                for launcher in launchers
            ]
            results = [measure(jobs, shape, steps) for shape in SHAPES]
        if "GPT2LMHeadModel.lm_head, backward" not in trace.read_text():
            sys.exit("the trace has no stacks")

    print("| Batch x tokens | PyTorch alone (ms) | snugfit (ms) | With `--trace` (ms) | Ratio |")
    print("|---|---|---|---|---|")
    for (batch, tokens), (alone, hooked, traced) in zip(SHAPES, results, strict=True):
        ratio = median(one / other for one, other in zip(traced, hooked, strict=True))
        cells = " | ".join(f"{median(times) * 1000:.0f}" for times in (alone, hooked, traced))
        print(f"| {batch} x {tokens} | {cells} | {ratio:.3f} |")


if __name__ == "__main__":
    main()
