"""The hook for PyTorch. Importing this module does not import PyTorch."""

import ctypes
import os

from snugfit.hooks import _nccl, _pools, _shims, _torch_census, _torch_sharing
from snugfit.hooks._install import HookError, installing
from snugfit.hooks._settings import Limit, Settings, TracePath
from snugfit.hooks._torch_groups import Group, group

__all__ = ["Group", "group", "install"]


def install(*, limit: Limit = None, trace: TracePath = None, guard: bool = False) -> None:
    """Puts this process's new CPU and CUDA tensors on snugfit, or raises HookError.

    Call it once, before CUDA starts. `limit` caps each device's pool: bytes, "8GiB", "80%", or a
    mapping such as {"cuda": "8GiB"}. `trace` names a file to record to, and `guard` checks for
    writes out of bounds. The first hook to be installed sets these for all frameworks.
    """
    settings = Settings.of(limit, trace, guard)
    with installing("torch", oldest=(2, 11)) as torch:
        if torch.version.hip:
            raise HookError("snugfit has no ROCm back end: use a CPU or CUDA build of PyTorch")
        kinds = ["cuda", "cpu"] if torch.version.cuda and _has_cuda_driver() else ["cpu"]
        shims = {kind: _shims.build(torch, kind) for kind in kinds}
        _pools.configure(settings)
        if is_traced := _pools.are_recorded():
            _shims.install("autograd", _shims.build(torch, "autograd"))
        for kind, shim in shims.items():
            _shims.install(kind, shim)
        if is_traced:
            _torch_census.install(torch)
        if "cuda" in shims:
            _torch_sharing.install(torch, _shims.installed["cuda"])
            os.environ |= _nccl.environment()


def _has_cuda_driver() -> bool:
    """Loads the driver without starting it, which would break every later fork."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
