"""Limits and measures a worker's memory: through the allocator on a GPU, by counting on the CPU."""

import gc
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import snugfit.hooks
from gpu_check.training import MIB
from gpu_check.training.contenders import ASYNC, DEFAULT, EXPANDABLE, MOVING, SNUGFIT

BACKENDS = {
    DEFAULT: "native",
    EXPANDABLE: "native",
    ASYNC: "cudaMallocAsync",
    SNUGFIT: "snugfit",
    MOVING: "snugfit",
}


@dataclass
class Peaks:
    live: int = 0
    reserved: int = 0
    refusals: int = 0


class GpuMemory:
    def __init__(self, allocator: str) -> None:
        _require(allocator)

    def capacity(self) -> int:
        return int(torch.cuda.mem_get_info()[1])

    @contextmanager
    def limited(self, limit: int | None) -> Iterator[Peaks]:
        """Starts and ends with an empty cache. The peaks are filled in when the block ends."""
        _give_everything_back()
        if limit is not None:
            torch.cuda.set_per_process_memory_fraction(limit / self.capacity())
        torch.cuda.reset_peak_memory_stats()
        peaks, refusals = Peaks(), torch.cuda.memory_stats().get("num_ooms", 0)
        try:
            yield peaks
        finally:
            stats = torch.cuda.memory_stats()
            # cudaMallocAsync does not count what was asked for.
            peaks.live = stats["requested_bytes.all.peak"] or stats["allocated_bytes.all.peak"]
            peaks.reserved = stats["reserved_bytes.all.peak"]
            peaks.refusals = stats["num_ooms"] - refusals
            _give_everything_back()


def _give_everything_back() -> None:
    torch.cuda.set_per_process_memory_fraction(1.0)
    gc.collect()
    torch.cuda.synchronize()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()


def _require(allocator: str) -> None:
    """PyTorch and snugfit both do without mapped pages where the driver refuses them."""
    backend = torch.cuda.get_allocator_backend()
    if backend == "native":
        torch.empty(1, device="cuda")
        expandable = any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
        if expandable != (allocator == EXPANDABLE):
            backend += f" with expandable_segments:{expandable}"
    elif backend == "snugfit":
        snugfit.hooks.shared_pool("cuda:0").group().sleep()  # Raises unless the pool maps pages.
    if backend != BACKENDS[allocator]:
        raise RuntimeError(f"asked for the allocator {allocator}, and got {backend}")


class CpuMemory:
    """PyTorch has no limit or statistics on the CPU, so a rehearsal counts the tensors' bytes."""

    def capacity(self) -> int:
        return 16 * MIB

    @contextmanager
    def limited(self, limit: int | None) -> Iterator[Peaks]:
        gc.collect()
        with _Counter(limit) as counter:
            yield counter.peaks


class _Counter(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, limit: int | None) -> None:
        super().__init__()
        self.peaks = Peaks()
        self._limit = limit
        self._storages: weakref.WeakSet[Any] = weakref.WeakSet()

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        plain = [leaf for leaf in tree_leaves(result) if type(leaf) is torch.Tensor]
        self._storages.update(tensor.untyped_storage() for tensor in plain if tensor.is_cpu)
        live = sum(storage.nbytes() for storage in self._storages)
        if self._limit is not None and live > self._limit:
            self.peaks.refusals += 1
            raise torch.OutOfMemoryError(f"{live} bytes pass the limit")
        self.peaks.live = self.peaks.reserved = max(self.peaks.live, live)
        return result
