"""Puts PyTorch's memory on the shared pools."""

import os
from typing import Any

from snugfit.hooks import _nccl, _pools
from snugfit.hooks._cuda import has_cuda_driver
from snugfit.hooks._frameworks.torch import autograd, census, data_loader, sharing, shims
from snugfit.hooks._install import HookError, installing, note_left_alone
from snugfit.hooks._settings import Limit, Settings, TracePath
from snugfit.hooks._shims import Shim


def install(*, limit: Limit = None, trace: TracePath = None, guard: bool = False) -> None:
    """Puts this process's new CPU and CUDA tensors on snugfit, or raises HookError.

    Call it once, before CUDA starts. `limit` caps each device's pool: bytes, "8GiB", "80%", or a
    mapping such as {"cuda": "8GiB"}. `trace` names a file to record to, and `guard` checks for
    writes out of bounds. The first hook to be installed sets these for all frameworks.
    """
    settings = Settings.of(limit, trace, guard)
    with installing("torch", oldest=(2, 11)) as torch:
        data_loader.let_workers_end_properly()  # They may have only NumPy on snugfit.
        if torch.version.hip:
            raise HookError("snugfit has no ROCm back end: use a CPU or CUDA build of PyTorch")
        has_gpu = torch.version.cuda and has_cuda_driver()
        cuda = Shim(shims.recipe(torch, "cuda")) if has_gpu else None
        cpu = Shim(shims.recipe(torch, "cpu"))
        _pools.configure(settings)
        if is_traced := _pools.are_recorded():
            autograd.install(torch)
        if cuda is not None:
            cuda.install()
            shims.cuda = cuda
            sharing.install(torch, cuda)
            _note_other_allocators(torch)
            os.environ |= _nccl.environment()
        cpu.install()
        if is_traced:
            census.install(torch)


def _note_other_allocators(torch: Any) -> None:
    plain = torch._C._cuda_changeCurrentAllocator

    def change(allocator: object) -> None:
        plain(allocator)
        note_left_alone("the GPU memory of torch", "the program sets an allocator of its own")

    torch._C._cuda_changeCurrentAllocator = change
