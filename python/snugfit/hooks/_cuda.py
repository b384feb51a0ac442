"""Finds the CUDA driver, and the runtime's headers with or without a toolkit."""

import ctypes
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from snugfit.hooks._install import HookError


def has_cuda_driver() -> bool:
    """Loads the driver without starting it, which would break every later fork."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def cuda_include_flags(version: str) -> list[str]:
    """Compiler flags for the headers of PyTorch's CUDA `version`, such as "13.0"."""
    major = int(version.partition(".")[0])
    folders = list(_folders(major))
    runtime = next((folder for folder in folders if _runtime_major(folder) == major), None)
    # NVIDIA's runtime wheel lacks the crt folder that it includes. That holds only macros, so any
    # release's will do, and Triton, which comes with PyTorch, has one.
    crt = next((f for f in [runtime, *folders] if f and (f / "crt/host_config.h").exists()), None)
    if runtime is None or crt is None:
        packages = (
            f"'nvidia-cuda-runtime=={major}.*' 'nvidia-cuda-crt=={major}.*'"
            if major >= 13
            else f"nvidia-cuda-runtime-cu{major} nvidia-cuda-nvcc-cu{major}"
        )
        raise HookError(
            f"the CUDA hook needs the headers of CUDA {major}: run `pip install {packages}`, "
            "or set CUDA_HOME"
        )
    return ["-I", str(runtime), "-idirafter", str(crt)]


def _folders(major: int) -> Iterator[Path]:
    for package in (
        f"nvidia/cu{major}",
        "nvidia/cuda_runtime",
        "nvidia/cuda_nvcc",
        "triton/backends/nvidia",
    ):
        yield from (Path(entry, package, "include") for entry in sys.path)
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    if nvcc := shutil.which("nvcc"):
        homes.append(str(Path(nvcc).resolve().parent.parent))
    yield from (Path(home, "include") for home in [*homes, "/usr/local/cuda", "/usr"] if home)
    yield from Path(sys.prefix).glob("targets/*/include")


def _runtime_major(folder: Path) -> int | None:
    try:
        header = (folder / "cuda_runtime_api.h").read_bytes()
    except OSError:
        return None
    found = re.search(rb"#define CUDART_VERSION\s+(\d+)", header)
    return int(found[1]) // 1000 if found else None
