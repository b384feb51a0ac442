"""Builds and runs a release's C, C++ and Python blocks. Each check starts in an empty folder."""

import os
import shlex
import sys
import sysconfig
from pathlib import Path

from launch import run
from manual import blocks_of_page
from paths import HERE, STAND_IN_RUNTIME

PACKAGES = Path(sysconfig.get_path("platlib"))
# PyTorch's packages bring the CUDA runtime's headers, so no toolkit is needed.
CUDA_FLAGS = [
    f"-isystem{PACKAGES}/nvidia/cu13/include",
    f"-isystem{PACKAGES}/triton/backends/nvidia/include",
    STAND_IN_RUNTIME,
]
FLAGS_OF_PAGE = {"cuda.md": CUDA_FLAGS, "opencl.md": ["-lOpenCL"]}


def build(source, *flags):
    """Makes ./my_program against the installed tree."""
    if source.suffix == ".c":
        compiler = [os.environ.get("CC", "cc"), "-std=c99", "-Werror=implicit-function-declaration"]
    else:
        compiler = [os.environ.get("CXX", "c++"), "-std=c++20"]
    snugfit = shlex.split(run("pkg-config", "--cflags", "--libs", "snugfit").stdout)
    libdir = run("pkg-config", "--variable=libdir", "snugfit").stdout.strip()
    run(*compiler, source, "-o", "my_program", *flags, *snugfit, f"-Wl,-rpath,{libdir}")


def write_source(block):
    source = Path(f"main.{block.language}")
    source.write_text(block.code)
    return source


def write_first_program(page):
    return write_source(next(block for block in blocks_of_page(page) if block.is_program))


def compare_output(block, process):
    if block.output is not None:
        assert process.stdout == block.output


def run_program(block, *flags):
    build(write_source(block), *flags)
    compare_output(block, run("./my_program"))


def run_fragment(block):
    """A harness declares what the fragment takes for granted, and then checks its effects."""
    harness = (HERE / "harnesses" / block.name).with_suffix(".cpp")
    assert harness.exists(), f"{block.name} has no main(), so it needs {harness}"
    Path("fragment.inc").write_text(block.code)
    build(harness, "-I.", *FLAGS_OF_PAGE.get(block.page.name, []))
    run("./my_program")


def check_cpp(block, release):
    if block.is_program:
        run_program(block)
    else:
        run_fragment(block)


def check_c(block, release):
    run_program(block)
    # In C, a program that was compiled against the release need not be compiled again.
    run_program(block, f"-I{release}/include")


def check_python(block, release):
    uses_torch = block.page.name == "frameworks.md"
    environment = {"LD_PRELOAD": STAND_IN_RUNTIME} if uses_torch else {}
    compare_output(block, run(sys.executable, "-c", block.code, env=environment))
