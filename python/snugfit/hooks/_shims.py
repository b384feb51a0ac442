"""Compiles a shim against the user's own build of a framework, once, and loads it."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from snugfit import _core
from snugfit.hooks import _shim_cache
from snugfit.hooks._install import HookError

SOURCES = Path(__file__).with_name("shims")
PACKAGE = Path(_core.__file__).parent
ERROR_LINES_SHOWN = 10


@dataclass(frozen=True)
class Recipe:
    source: str
    """The name of its file in SOURCES, without the extension."""
    title: str
    """Such as "CPU hook"."""
    framework: str
    version: str
    known_releases: str
    build: tuple[object, ...]
    """What tells two builds of one version apart."""
    flags: Callable[[], list[str]]
    """The framework's headers and libraries. Only a shim that is not cached needs them."""


class Shim:
    """A loaded shim. Its functions run without the interpreter lock."""

    def __init__(self, recipe: Recipe) -> None:
        name = f"{recipe.source}-{recipe.version}-{_fingerprint(recipe)}.so"
        path = _shim_cache.fetch(name, lambda draft: _compile(recipe, draft))
        try:
            self._library = ctypes.CDLL(str(path))
        except OSError as error:
            raise HookError(
                f"cannot load the {recipe.framework} hook ({error}): delete {path.resolve()} to "
                "rebuild it"
            ) from None

    def install(self, entry: int = _core.OPEN_CLIENT) -> None:
        """`entry` is the address of the extension's function that the shim works through."""
        if failure := self.call("install", ctypes.c_void_p(entry)):
            raise HookError(failure)

    def call(self, name: str, *arguments: Any) -> str | None:
        """Returns why the function failed, if it did."""
        function = getattr(self._library, f"snugfit_{name}")
        function.restype = ctypes.c_char_p
        failure = function(*arguments)
        return failure.decode(errors="replace") if failure else None

    def tell(self, name: str, *arguments: Any) -> None:
        """For a function that cannot fail."""
        getattr(self._library, f"snugfit_{name}")(*arguments)


def compile_command(recipe: Recipe) -> list[str]:
    return [
        *_compiler(recipe),
        *("-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden"),
        *("-I", str(PACKAGE / "include"), str(SOURCES / f"{recipe.source}.cpp")),
        # The libraries are all loaded before the shim is, so it needs no search path of its own.
        *("-L", str(PACKAGE), "-lsnugfit", *recipe.flags()),
    ]


def _fingerprint(recipe: Recipe) -> str:
    """Changes with all that the binary depends on, as machines may share a home folder."""
    system = (platform.machine(), os.confstr("CS_GNU_LIBC_VERSION"))
    digest = hashlib.sha256(repr((recipe.build, system, _core.VERSION)).encode())
    for path in sorted([*SOURCES.glob("*.?pp"), *PACKAGE.glob("include/**/*.hpp")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _compiler(recipe: Recipe) -> list[str]:
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CXX names {named[0]}, which was not found" if named else "none was found"
    raise HookError(
        f"the {recipe.framework} hook needs a C++20 compiler once, and {missing}: install g++, "
        "or set CXX"
    )


def _compile(recipe: Recipe, draft: Path) -> None:
    command = [*compile_command(recipe), "-o", str(draft)]
    release = f"{recipe.framework} {recipe.version}"
    print(f"snugfit: compiling the {recipe.title} for {release}, once", file=sys.stderr)
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode == 0:
        return
    lines = result.stderr.splitlines()
    errors = [line for line in lines if "error" in line] or lines
    raise HookError(
        f"the {recipe.title} does not compile against {release}: use a release from "
        f"{recipe.known_releases}, and GCC 12, Clang 14 or later\n"
        + "\n".join([shlex.join(command), *errors[:ERROR_LINES_SHOWN]])
    )
