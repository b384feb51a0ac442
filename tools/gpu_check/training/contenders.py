"""The allocators, each in a worker process of its own."""

import itertools
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any

from gpu_check.training import Measurement, Trial

DEFAULT = "default"
SNUGFIT = "snugfit"
MOVING = "snugfit, views=off"
EXPANDABLE = "expandable_segments:True"
ASYNC = "backend:cudaMallocAsync"
CONTENDERS = (DEFAULT, EXPANDABLE, ASYNC, SNUGFIT)
ON_SNUGFIT = (SNUGFIT, MOVING)


class WorkerDiedError(RuntimeError):
    pass


class Worker:
    def __init__(self, allocator: str, device: str, workload: str, exact: bool) -> None:
        self.allocator = allocator
        environment = dict(os.environ)
        if allocator in (EXPANDABLE, ASYNC):
            environment["PYTORCH_CUDA_ALLOC_CONF"] = allocator
        if allocator == MOVING:
            environment["SNUGFIT_CONF"] = "views=off"
        if exact:
            environment["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        if device == "cpu":
            environment |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
        launcher = ["-m", "snugfit", "run"] if allocator in ON_SNUGFIT else []
        program = ["-m", "gpu_check.training.worker", allocator, device, workload]
        self._process = subprocess.Popen(
            [sys.executable, *launcher, *program],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    def wait_until_loaded(self) -> None:
        """One that died instead says so when it is first asked."""
        assert self._process.stdout
        self._process.stdout.readline()

    def capacity(self) -> int:
        return int(self._ask(None))

    def run(self, trial: Trial) -> Measurement:
        measurement = Measurement(**self._ask(asdict(trial)))
        print(f"{self.allocator}: {trial}: {measurement}", file=sys.stderr)
        return measurement

    def close(self) -> None:
        self._process.communicate()
        if self._process.returncode != 0:
            raise WorkerDiedError(f"{self.allocator} ended with status {self._process.returncode}")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def _ask(self, question: object) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(json.dumps(question).encode() + b"\n")
            return json.loads(self._process.stdout.readline())
        except (BrokenPipeError, ValueError):
            status = self._process.wait()
            raise WorkerDiedError(f"{self.allocator} ended with status {status}") from None


@contextmanager
def started(
    allocators: Sequence[str], device: str, workload: str, exact: bool = False
) -> Iterator[list[Worker]]:
    """Loading PyTorch takes seconds, so all do it together, and finish before any is timed."""
    with ExitStack() as stack:
        workers = [Worker(allocator, device, workload, exact) for allocator in allocators]
        for worker in workers:
            stack.callback(worker.kill)
            worker.wait_until_loaded()
        yield workers


def take_turns(workers: Sequence[Worker], *rounds: Callable[[Worker], None]) -> list[str]:
    """One worker's crash does not cost the others' figures. Returns what went wrong."""
    crashes: dict[Worker, str] = {}
    for turn, worker in itertools.product([*rounds, Worker.close], workers):
        if worker in crashes:
            continue
        try:
            turn(worker)
        except WorkerDiedError as error:
            print(error, file=sys.stderr)
            crashes[worker] = str(error)
    return list(crashes.values())
