"""Gives a release's commands the files that they name, and runs them as they are written."""

import json
import shutil
from pathlib import Path

from launch import run
from paths import BUILD, HERE, ROOT
from programs import build, write_first_program
from samples import GIB, failed_snapshot

CMAKE_PROJECT = """\
cmake_minimum_required(VERSION 3.21)
project(my_project CXX)
add_executable(my_program main.cpp)
"""


def shell(script):
    return run("bash", "-euxc", script)


def lines_starting(prefix, block):
    """Picks the use of snugfit out of a block that also builds it."""
    lines = [line for line in block.code.splitlines() if line.startswith(prefix)]
    assert lines, f"{block.name} has no line that starts with {prefix!r}"
    return "\n".join(lines)


def peak_live_bytes(trace):
    replay = json.loads(run("snugfit", "replay", "--json", trace).stdout)
    assert replay["completed"]
    return replay["peak_live_bytes"]


def check_cmake_project(block, release):
    write_first_program(release / "README.md")
    Path("CMakeLists.txt").write_text(CMAKE_PROJECT + block.code)
    shell("cmake -G Ninja -B build && cmake --build build && build/my_program")


def check_pkg_config(block, release):
    write_first_program(block.page)
    shell(lines_starting("cc ", block))
    run("./a.out")


def check_option_string(block, release):
    build(write_first_program(release / "README.md"))
    shell(block.code)
    assert peak_live_bytes("run.csv") > 0


def check_plugin(block, release):
    Path("examples").symlink_to(release / "examples")
    build(HERE / "harnesses/plugins/use.cpp")
    # Built anew, and then as a vendor has already shipped it: against the release's headers.
    released_headers = f'cc() {{ command cc "-I{release}/include" "$@"; }}\n'
    for preamble in ("", released_headers):
        assert " 0 failed" in shell(preamble + block.code).stdout
        run("./my_program")


def check_snapshot_commands(block, release):
    Path("snapshot.pickle").write_bytes(failed_snapshot(3 * GIB, GIB))
    shell(block.code)
    assert "<html" in Path("report.html").read_text()
    assert peak_live_bytes("trace.csv") == 8 * GIB


def check_snugfit_run(block, release):
    # Only the way to the command is snugfit's, so one small job stands for all three.
    for command in ("train.py", "torchrun", "jupyter"):
        shutil.copy(HERE / "job.py", command)
    printed = shell(f'PATH="$PWD:$PATH"\n{block.code}').stdout
    for line, arguments in zip(block.code.splitlines(), printed.splitlines(), strict=True):
        assert line.endswith(f" {arguments}")


def check_replay_tool(block, release):
    Path("build").mkdir()
    Path("build/release").symlink_to(BUILD)
    Path("traces").mkdir()
    shutil.copy(ROOT / "traces/gpt2-train.csv", "traces")
    assert "gpt2-train" in shell(lines_starting("build/", block)).stdout


def check_trace_format(block, release):
    Path("trace.csv").write_text(block.code)
    assert peak_live_bytes("trace.csv") > 0
