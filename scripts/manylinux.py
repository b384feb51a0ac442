"""Builds manylinux wheels into dist/ with conda-forge's toolchain. `make wheel` runs it."""

import argparse
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build/wheel"
DIST = ROOT / "dist"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "snugfit/wheel"

PLATFORM = "manylinux_2_28_x86_64"
TRIPLE = "x86_64-conda-linux-gnu"
GCC = "12.4.0"
PYTHONS = {
    "3.10": "3.10.22",
    "3.11": "3.11.17",
    "3.12": "3.12.15",
    "3.13": "3.13.16",
    "3.14": "3.14.8",
}

# The members of GCC's libstdc++.a that hold what the code uses and the oldest libstdc++ lacks. Add
# none whose state a process must have once, such as locales, streams or exceptions in flight.
NEWER_RUNTIME_PARTS = (
    "eh_ptr.o",
    "floating_from_chars.o",
    "fs_dir.o",
    "fs_ops.o",
    "fs_path.o",
    "functexcept.o",
    "futex.o",
    "memory_resource.o",
    "snprintf_lite.o",
)


def toolchain() -> Path:
    compiler = _fetch(
        "gcc",
        f"gxx_impl_linux-64=={GCC}",
        "binutils_impl_linux-64==2.46.1",
        "kernel-headers_linux-64==4.18.0",
        "sysroot_linux-64==2.28",
    )
    # All that this file does is to write the toolchain's folder into each binary's search path.
    (compiler / f"lib/gcc/{TRIPLE}/{GCC}/specs").unlink(missing_ok=True)
    return compiler


def oldest_glibc() -> Path:
    return toolchain() / TRIPLE / "sysroot/lib64"


def oldest_runtime() -> Path:
    """The folder of a libstdc++ and a libgcc_s with only the symbols that the platform allows."""
    return _fetch("runtime", "libstdcxx-ng==7.3.0", "libgcc-ng==7.3.0") / "lib"


def python(version: str) -> Path:
    with_gil = f"python_abi[build=*_cp{version.replace('.', '')}]"
    return _fetch(f"python{version}", f"python=={PYTHONS[version]}", with_gil) / "bin/python"


def _fetch(name: str, *packages: str) -> Path:
    folder = CACHE / f"{name}-{hashlib.sha256(repr(packages).encode()).hexdigest()[:8]}"
    if not folder.exists():
        print("Installing", *packages, file=sys.stderr)
        fetch = ROOT / "scripts/fetch-conda.py"
        subprocess.run(
            [sys.executable, fetch, "--with-dependencies", folder, *packages], check=True
        )
    return folder


def _tool(name: str) -> str:
    return str(toolchain() / f"bin/{TRIPLE}-{name}")


def _functions(*nm_arguments: str | Path) -> set[str]:
    listing = subprocess.check_output([_tool("nm"), "--format=posix", *nm_arguments], text=True)
    return set(re.findall(r"^(\w+)\S* T ", listing, re.MULTILINE))


def _runtime_flags() -> str:
    """Makes -lstdc++ mean the oldest libstdc++.so, and then private copies of what that lacks.

    Linking all of it statically would give each library its own count of exceptions in flight,
    which goes wrong as soon as one library catches what another threw.
    """
    folder = BUILD / "runtime"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    oldest = oldest_runtime() / "libstdc++.so.6"
    whole = toolchain() / f"lib/gcc/{TRIPLE}/{GCC}/libstdc++.a"
    subprocess.run([_tool("ar"), "x", whole, *NEWER_RUNTIME_PARTS], cwd=folder, check=True)
    shared = _functions("--dynamic", oldest)
    for part in NEWER_RUNTIME_PARTS:
        # A member may hold older functions too, for which the process's own must be called.
        hide = [f"--localize-symbol={name}" for name in _functions(folder / part) & shared]
        subprocess.run([_tool("objcopy"), *hide, folder / part], check=True)
    subprocess.run([_tool("ar"), "rcs", "libnewer.a", *NEWER_RUNTIME_PARTS], cwd=folder, check=True)
    (folder / "libstdc++.so").write_text(f'INPUT("{oldest}" -lnewer)\n')
    return f'-L"{folder}" -Wl,--exclude-libs,ALL -Wl,--gc-sections'


def _build(version: str, linker_flags: str) -> None:
    # With one folder and one set of headers for every Python, the library is compiled once.
    folder = BUILD / "cmake"
    for stale in ("CMakeCache.txt", "src/libsnugfit.so"):  # Ninja does not watch the runtime.
        (folder / stale).unlink(missing_ok=True)
    flags = ("CFLAGS", "CPPFLAGS", "CXXFLAGS")  # A user's -march=native must not be shipped.
    environment = {name: value for name, value in os.environ.items() if name not in flags} | {
        "CC": _tool("gcc"),
        "CXX": _tool("g++"),
        "CMAKE_ARGS": "-DCMAKE_INSTALL_MESSAGE=NEVER",
        "LDFLAGS": linker_flags,
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "PYTHONPATH": sysconfig.get_path("purelib"),
        "SKBUILD_BUILD_DIR": str(folder),
    }
    with tempfile.TemporaryDirectory() as untagged:
        build = ["-m", "build", "--wheel", "--no-isolation", "--outdir", untagged, str(ROOT)]
        subprocess.run([python(version), *build], env=environment, check=True)
        (wheel,) = Path(untagged).iterdir()
        audit = ["-m", "auditwheel", "repair", "--plat", PLATFORM, "--only-plat", "-w", str(DIST)]
        subprocess.run([sys.executable, *audit, wheel], env=environment, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", metavar="PYTHON", help="such as 3.12; default: all")
    versions = parser.parse_args().pythons or PYTHONS
    if unknown := [version for version in versions if version not in PYTHONS]:
        parser.error(f"no wheel is made for Python {unknown[0]}: choose from {', '.join(PYTHONS)}")
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        parser.error("the toolchain is for Linux on x86-64: elsewhere, use `pip install .`")
    linker_flags = _runtime_flags()
    for version in versions:
        _build(version, linker_flags)


if __name__ == "__main__":
    main()
