"""Compiles the PyTorch shims against the user's own PyTorch, once, and loads them."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from snugfit import _core
from snugfit.hooks import _shim_cache
from snugfit.hooks._cuda_headers import cuda_include_flags
from snugfit.hooks._install import HookError

SOURCES = Path(__file__).with_name("shims")
PACKAGE = Path(_core.__file__).parent
ERROR_LINES_SHOWN = 10
KNOWN_RELEASES = "2.11 to 2.16"


def build(torch: Any, kind: str) -> Path:
    """The cached shim for "cpu" or "cuda"."""
    name = f"torch-{kind}-{_fingerprint(torch)}.so"
    return _shim_cache.fetch(name, lambda draft: _compile(torch, kind, draft))


def install(shim: Path) -> None:
    try:
        entry = ctypes.CDLL(str(shim)).snugfit_install
    except OSError as error:
        raise HookError(
            f"cannot load the PyTorch hook ({error}): delete {shim.resolve()} to rebuild it"
        ) from None
    entry.restype = ctypes.c_char_p
    if failure := entry(ctypes.c_void_p(_core.OPEN_CLIENT)):
        raise HookError(failure.decode(errors="replace"))


def _fingerprint(torch: Any) -> str:
    """Changes with all that the binary depends on, as machines may share a home folder."""
    c10 = Path(torch.__file__).with_name("lib") / "libc10.so"
    build = (torch.__version__, torch.version.git_version, torch.version.cuda, c10.stat().st_size)
    system = (platform.machine(), os.confstr("CS_GNU_LIBC_VERSION"))
    digest = hashlib.sha256(repr((build, system, _core.VERSION)).encode())
    for path in sorted([*SOURCES.glob("*.?pp"), *PACKAGE.glob("include/snugfit/*.hpp")]):
        digest.update(path.read_bytes())
    return f"{torch.__version__}-{digest.hexdigest()[:16]}"


def _compiler() -> list[str]:
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CXX names {named[0]}, which was not found" if named else "none was found"
    raise HookError(
        f"the PyTorch hook needs a C++20 compiler once, and {missing}: install g++, or set CXX"
    )


def _compile(torch: Any, kind: str, draft: Path) -> None:
    root = Path(torch.__file__).parent
    command = [
        *_compiler(),
        *("-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden"),
        *("-I", str(PACKAGE / "include"), "-isystem", str(root / "include")),
        *(cuda_include_flags(torch.version.cuda) if kind == "cuda" else []),
        *(str(SOURCES / f"torch_{kind}.cpp"), "-o", str(draft)),
        # These are all loaded before the shim is, so it needs no search path of its own.
        *("-L", str(PACKAGE), "-lsnugfit", "-L", str(root / "lib"), "-lc10"),
        *(["-lc10_cuda"] if kind == "cuda" else []),
    ]
    print(
        f"snugfit: compiling the {kind.upper()} hook for PyTorch {torch.__version__}, once",
        file=sys.stderr,
    )
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode == 0:
        return
    lines = result.stderr.splitlines()
    errors = [line for line in lines if "error" in line] or lines
    raise HookError(
        f"the {kind.upper()} hook does not compile against PyTorch {torch.__version__}: use a "
        f"release from {KNOWN_RELEASES}, and GCC 12, Clang 14 or later\n"
        + "\n".join([shlex.join(command), *errors[:ERROR_LINES_SHOWN]])
    )
