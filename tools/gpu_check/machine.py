"""What this machine and the kit have, and the words for what they lack."""

import importlib.util
import platform
import shutil
import sysconfig
from importlib import metadata
from pathlib import Path

from gpu_check import ROOT
from gpu_check.step import Need

KIT = ROOT / "build" / "gpu-check-kit"
KIT_PACKAGES = KIT / "python"
KIT_GOOGLETEST = KIT / "googletest"
KIT_HINT = "make gpu-check-kit gathers it"
IN_THE_KIT = ("accelerate", "nanobind", "pytest")


def folder_of(package: str) -> Path | None:
    """The site-packages folder that holds it."""
    spec = importlib.util.find_spec(package)
    return Path(spec.origin).parents[1] if spec and spec.origin else None


def has_package(name: str) -> Need:
    missing = f"needs {name}" + (f" ({KIT_HINT})" if name in IN_THE_KIT else "")
    return lambda: None if folder_of(name) else missing


def has_program(name: str) -> Need:
    return lambda: None if shutil.which(name) else f"needs {name} on PATH"


def has_python_headers() -> str | None:
    found = Path(sysconfig.get_path("include"), "Python.h").exists()
    return None if found else "needs Python's headers"


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("torch", "torchvision", "transformers", *IN_THE_KIT):
        if distribution := next(iter(metadata.distributions(name=name)), None):
            found[name] = distribution.version
    return found
