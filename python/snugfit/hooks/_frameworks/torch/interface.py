"""Compares the installed PyTorch's allocator interface with the one that the CUDA shim serves."""

import re
from pathlib import Path

from snugfit.hooks._install import HookError

KNOWN_RELEASES = "2.11 to 2.16"
_CLASSES = {
    "Allocator": "c10/core/Allocator.h",
    "DeviceAllocator": "c10/core/CachingDeviceAllocator.h",
    "CUDAAllocator": "c10/cuda/CUDACachingAllocator.h",
}
# PyTorch's own allocator leaves these as they are, too.
_INHERITED = {"is_simple_data_ptr", "getMemoryInfo"}
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
# Up to the body. A return type may hold brackets, and a default argument braces.
_VIRTUAL = re.compile(
    r"\bvirtual\s(?:[^;{}(<~]|<[^;{}]*?>)*?(\w+)\s*\((?:[^;{}]|(?<==)\s*\{[^{}]*\})*"
)
_REFUSAL = re.compile(r"\{\s*TORCH_CHECK\w*\(\s*false\b")
_OVERRIDE = re.compile(r"(\w+)\([^;{}]*\boverride\b")


def feature_flags(include: Path, shim: Path, version: str) -> list[str]:
    """A macro for each virtual method, or HookError if one would go unserved in silence."""
    served = set(_OVERRIDE.findall(_code(shim))) | _INHERITED
    methods: dict[str, bool] = {}
    for name, header in _CLASSES.items():
        body = re.search(
            rf"^(?:class|struct) (?:\w+ )?{name}\b[^;{{]*\{{(.*?)^\}};",
            _code(include / header),
            re.DOTALL | re.MULTILINE,
        )
        if body is None:
            raise _differs(version, f"{header} has no class {name}")
        for method in _VIRTUAL.finditer(body[1]):
            methods[method[1]] = bool(_REFUSAL.match(body[1], method.end()))
    if unknown := [name for name, refuses in methods.items() if not (refuses or name in served)]:
        raise _differs(version, f"snugfit does not know {', '.join(unknown)}")
    return [f"-DSNUGFIT_TORCH_HAS_{name}" for name in methods]


def _code(path: Path) -> str:
    try:
        return _COMMENT.sub("", path.read_text(encoding="utf-8"))
    except OSError as error:
        raise HookError(f"the CUDA hook needs the header {path}: {error.strerror}") from None


def _differs(version: str, how: str) -> HookError:
    return HookError(
        f"the CUDA allocator interface of PyTorch {version} differs ({how}): upgrade snugfit, or "
        f"use a release from {KNOWN_RELEASES}"
    )
