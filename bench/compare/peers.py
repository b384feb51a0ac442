"""Installs the peers' own packages into a cache, keeping only the files that the workers need."""

import platform
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

FETCH_CONDA = Path(__file__).parents[2] / "scripts" / "fetch-conda.py"


@dataclass(frozen=True)
class Peer:
    program: str
    packages: tuple[str, ...]
    """Pinned; the first is the peer itself."""
    wheel_paths: tuple[str, ...] = ()
    """The prefixes to unpack from wheels. With none, the packages are conda-forge's."""

    def folder(self, cache: Path) -> Path:
        return cache / f"{self.program}-{self.packages[0].partition('==')[2]}"


TENSORFLOW_HEADERS = ("Eigen", "absl", "google", "ml_dtypes", "tsl", "unsupported", "xla/tsl")

PEERS = (
    Peer("vma", ("vulkan-memory-allocator==3.3.0", "libvulkan-headers==1.4.341.0")),
    Peer(
        "bfc",
        ("tensorflow-cpu==2.19.1",),
        (
            "tensorflow/libtensorflow_framework.so.2",
            *(f"tensorflow/include/{part}/" for part in TENSORFLOW_HEADERS),
        ),
    ),
    Peer(
        "torch",
        ("torch==2.10.0", "nvidia-cuda-runtime-cu12==12.8.90", "nvidia-cuda-nvcc-cu12==12.8.93"),
        (
            "torch/lib/libc10",
            "torch/include/c10/",
            "torch/include/torch/headeronly/",
            "nvidia/cuda_runtime/include/",
            "nvidia/cuda_nvcc/include/crt/",
        ),
    ),
)


def install(programs: Collection[str], cache: Path) -> list[Path]:
    """Installs the programs' peers if need be, and returns the folder of every installed peer."""
    for peer in PEERS:
        if peer.program in programs and not peer.folder(cache).exists():
            _install(peer, cache)
    return [peer.folder(cache) for peer in PEERS if peer.folder(cache).exists()]


def _install(peer: Peer, cache: Path) -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise RuntimeError("the peers' packages are for Linux on x86-64; use CONTENDERS=snugfit")
    print("Installing", *peer.packages, file=sys.stderr)
    cache.mkdir(parents=True, exist_ok=True)
    # The folder gets its name last, so that an interrupted install is not taken for a whole one.
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        downloads, unpacked = Path(scratch, "downloads"), Path(scratch, "unpacked")
        if peer.wheel_paths:
            _unpack_wheels(peer, downloads, unpacked)
        else:
            subprocess.run([sys.executable, FETCH_CONDA, unpacked, *peer.packages], check=True)
        if peer.program == "torch":
            # A machine's real NVML would reject the mock device. PyTorch looks here first, and
            # does without a library that fails to load.
            (unpacked / "torch/lib/libnvidia-ml.so.1").touch()
        unpacked.rename(peer.folder(cache))


def _unpack_wheels(peer: Peer, downloads: Path, unpacked: Path) -> None:
    # Only C++ files are used, so any machine can take the same wheels.
    wheel_kind = "--python-version 3.11 --platform manylinux_2_28_x86_64"
    wheel_kind += " --platform manylinux2014_x86_64"
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-cache-dir"]
    subprocess.run([*pip, *wheel_kind.split(), "--dest", downloads, *peer.packages], check=True)
    for path in downloads.glob("*.whl"):
        with zipfile.ZipFile(path) as wheel:
            wanted = [name for name in wheel.namelist() if name.startswith(peer.wheel_paths)]
            wheel.extractall(unpacked, wanted)
