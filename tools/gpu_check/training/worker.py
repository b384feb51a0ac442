"""Runs the trials that come on standard input, on whichever allocator the process was given."""

import gc
import hashlib
import json
import os
import statistics
import sys
import time
from dataclasses import asdict
from typing import Any

import torch

from gpu_check.training import Measurement, Trial
from gpu_check.training.contenders import ON_SNUGFIT
from gpu_check.training.memory import CpuMemory, GpuMemory
from gpu_check.training.pool_use import PoolUse
from gpu_check.training.workloads import Workload, make_workload

# What cuDNN raises when no algorithm got its workspace. It says the same of an unsupported
# operation, which would have stopped the trials that have no limit.
NO_WORKSPACE = "unable to find an engine"


def train(
    workload: Workload, trial: Trial, device: str, pool: PoolUse | None
) -> tuple[float | None, str | None]:
    """The seconds of a step if any were timed, and the digest if the trial is exact."""
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(trial.exact, warn_only=True)
    model = workload.build(trial.exact).train()
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-4)
    losses, pass_seconds = [], []
    for number in range(1 + trial.timed_passes):
        if pool and number == 1:
            pool.start()
        started = time.perf_counter()
        for step in range(workload.steps):
            with torch.autocast(device, enabled=workload.autocast and not trial.exact):
                loss = workload.loss(model, trial.batch, step)
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            losses.append(loss.detach())
        # Once a pass, so that an allocator that makes the host wait pays for it.
        torch.get_device_module(device).synchronize()
        pass_seconds.append(time.perf_counter() - started)
    seconds = statistics.median(pass_seconds[1:]) / workload.steps if trial.timed_passes else None
    return seconds, digest_of([*losses, *model.state_dict().values()]) if trial.exact else None


def digest_of(tensors: list[Any]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        values = tensor.cpu()
        if not values.isfinite().all():
            raise ArithmeticError("training diverged, so its bits prove nothing")
        digest.update(values.contiguous().numpy().tobytes())
    return digest.hexdigest()


def measure(
    workload: Workload,
    trial: Trial,
    device: str,
    memory: CpuMemory | GpuMemory,
    pool: PoolUse | None,
) -> Measurement:
    completed, seconds, digest = False, None, None
    pool_use: dict[str, int] = {}
    with memory.limited(trial.limit) as peaks:
        try:
            seconds, digest = train(workload, trial, device, pool)
            completed = True
            if pool and trial.timed_passes:
                pool_use = pool.since_the_start()
        except torch.OutOfMemoryError:
            pass
        except RuntimeError as error:
            if trial.limit is None or NO_WORKSPACE not in str(error):
                raise
    return Measurement(
        completed,
        peaks.live,
        peaks.reserved,
        peaks.refusals,
        seconds,
        digest,
        workload.steps_ahead,
        **pool_use,
    )


def start_libraries(device: str) -> None:
    """cuBLAS and cuDNN take seconds to start, which the workers can spend side by side."""
    ones = torch.ones(1, 8, 8, 8, device=device)
    torch.nn.functional.conv2d(ones @ ones, ones).cpu()


def main(allocator: str, device: str, workload_name: str) -> None:
    # Whatever a library prints must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    # cuDNN plans attention afresh for every length, which would be most of what was timed.
    torch.backends.cuda.enable_cudnn_sdp(False)
    memory = GpuMemory(allocator) if device == "cuda" else CpuMemory()
    pool = PoolUse(allocator, device) if allocator in ON_SNUGFIT else None
    workload = make_workload(workload_name, device)
    start_libraries(device)
    gc.freeze()  # Or each trial's collection would go through all that was imported.
    print("loaded", file=answers)
    for line in sys.stdin:
        trial = json.loads(line)
        if trial is None:
            print(memory.capacity(), file=answers)
        else:
            measurement = measure(workload, Trial(**trial), device, memory, pool)
            print(json.dumps(asdict(measurement)), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
