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
from snugfit.hooks._torch_interface import KNOWN_RELEASES, feature_flags

SOURCES = Path(__file__).with_name("shims")
PACKAGE = Path(_core.__file__).parent
ERROR_LINES_SHOWN = 10

installed: dict[str, "Shim"] = {}


class Shim:
    """A loaded shim. Its functions run without the interpreter lock."""

    def __init__(self, path: Path) -> None:
        try:
            self._library = ctypes.CDLL(str(path))
        except OSError as error:
            raise HookError(
                f"cannot load the PyTorch hook ({error}): delete {path.resolve()} to rebuild it"
            ) from None

    def call(self, name: str, *arguments: Any) -> str | None:
        """Returns why the function failed, if it did."""
        function = getattr(self._library, f"snugfit_{name}")
        function.restype = ctypes.c_char_p
        failure = function(*arguments)
        return failure.decode(errors="replace") if failure else None

    def tell(self, name: str, *arguments: Any) -> None:
        """For a function that cannot fail."""
        getattr(self._library, f"snugfit_{name}")(*arguments)


def build(torch: Any, kind: str) -> Path:
    """The cached shim for "cpu", "cuda" or "autograd"."""
    name = f"torch-{kind}-{_fingerprint(torch)}.so"
    return _shim_cache.fetch(name, lambda draft: _compile(torch, kind, draft))


def install(kind: str, path: Path) -> None:
    shim = Shim(path)
    entry = _core.JOIN_PASSES if kind == "autograd" else _core.OPEN_CLIENT
    if failure := shim.call("install", ctypes.c_void_p(entry)):
        raise HookError(failure)
    installed[kind] = shim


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


def compile_command(torch: Any, kind: str) -> list[str]:
    root = Path(torch.__file__).parent
    command = [
        *_compiler(),
        *("-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden"),
        *("-I", str(PACKAGE / "include"), "-isystem", str(root / "include")),
        str(SOURCES / f"torch_{kind}.cpp"),
        # These are all loaded before the shim is, so it needs no search path of its own.
        *("-L", str(PACKAGE), "-lsnugfit", "-L", str(root / "lib"), "-lc10"),
    ]
    if kind == "autograd":
        command.append("-ltorch_cpu")
    if kind == "cuda":
        command += ["-lc10_cuda", "-ltorch_cpu", *cuda_include_flags(torch.version.cuda)]
        command += feature_flags(
            root / "include", SOURCES / "torch_allocator.hpp", torch.__version__
        )
    return command


def _compile(torch: Any, kind: str, draft: Path) -> None:
    command = [*compile_command(torch, kind), "-o", str(draft)]
    name = kind if kind == "autograd" else kind.upper()
    print(
        f"snugfit: compiling the {name} hook for PyTorch {torch.__version__}, once",
        file=sys.stderr,
    )
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode == 0:
        return
    lines = result.stderr.splitlines()
    errors = [line for line in lines if "error" in line] or lines
    raise HookError(
        f"the {name} hook does not compile against PyTorch {torch.__version__}: use a "
        f"release from {KNOWN_RELEASES}, and GCC 12, Clang 14 or later\n"
        + "\n".join([shlex.join(command), *errors[:ERROR_LINES_SHOWN]])
    )
