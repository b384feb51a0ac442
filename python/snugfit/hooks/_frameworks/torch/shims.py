"""How PyTorch's shims are compiled."""

from pathlib import Path
from typing import Any

from snugfit.hooks._cuda import cuda_include_flags
from snugfit.hooks._frameworks.torch.interface import KNOWN_RELEASES, feature_flags
from snugfit.hooks._shims import SOURCES, Recipe, Shim

cuda: Shim | None = None
"""Once it is installed."""


def recipe(torch: Any, kind: str) -> Recipe:
    """For "cpu", "cuda" or "autograd"."""
    root = Path(torch.__file__).parent

    def flags() -> list[str]:
        words = ["-isystem", str(root / "include"), "-L", str(root / "lib"), "-lc10"]
        if kind != "cpu":
            words.append("-ltorch_cpu")
        if kind == "cuda":
            shim = SOURCES / "torch_allocator.hpp"
            words += ["-lc10_cuda", *cuda_include_flags(torch.version.cuda)]
            words += feature_flags(root / "include", shim, torch.__version__)
        return words

    c10_bytes = (root / "lib" / "libc10.so").stat().st_size
    return Recipe(
        source=f"torch_{kind}",
        title=f"{kind if kind == 'autograd' else kind.upper()} hook",
        framework="PyTorch",
        version=str(torch.__version__),
        known_releases=KNOWN_RELEASES,
        build=(torch.version.git_version, torch.version.cuda, c10_bytes),
        flags=flags,
    )
