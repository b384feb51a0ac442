"""PyTorch training on each allocator. Only a worker's process imports PyTorch."""

from dataclasses import dataclass

MIB = 1 << 20
PACKAGE_OF_WORKLOAD = {
    "transformer": "transformers",
    "varying-transformer": "transformers",
    "convnet": "torchvision",
    "fsdp2": "torch",
}


@dataclass(frozen=True)
class Trial:
    """A fresh model, trained from an empty cache."""

    batch: int
    limit: int | None = None
    timed_passes: int = 0  # Over the workload's steps, after one that is not timed.
    exact: bool = False  # Repeatably and without autocast, so that the bits can be compared.


@dataclass(frozen=True)
class Measurement:
    completed: bool
    peak_live: int
    peak_reserved: int
    refusals: int  # Out-of-memory errors, those that PyTorch recovered from included.
    step_seconds: float | None = None
    digest: str | None = None  # Of an exact trial's losses and weights.
    steps_ahead: int | None = None  # In which the host was seen to run ahead of the GPU.
    # On snugfit, if steps were timed.
    driver_calls: int | None = None  # In those steps.
    host_waits: int | None = None
    alias_bytes: int | None = None  # What its views mapped at the end.
