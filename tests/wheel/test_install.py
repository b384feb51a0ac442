"""Each way of installing, in an isolated build from a copy of the tracked files."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Unoptimised, as there are three builds. The optimised one is what tests/python runs on.
QUICK_BUILD = {
    "SKBUILD_CMAKE_BUILD_TYPE": "Debug",
    "SKBUILD_CMAKE_DEFINE": "CMAKE_CXX_FLAGS_DEBUG=-O0",
    "CMAKE_BUILD_PARALLEL_LEVEL": os.environ.get("JOBS", str(os.cpu_count())),
}
CHECK = """
import pathlib, snugfit
with snugfit.Pool("host", "8MiB").allocate(16) as buffer:
    memoryview(buffer)[:2] = b"ok"
folder = pathlib.Path(snugfit.__file__).parent
for name in "libsnugfit.so include/snugfit/allocator.hpp _core.pyi py.typed".split():
    assert (folder / name).is_file(), name
loaded = {line.split()[-1] for line in open("/proc/self/maps") if "libsnugfit" in line}
assert loaded == {str(folder.resolve() / "libsnugfit.so")}, loaded
"""


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module", autouse=True)
def scratch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in QUICK_BUILD.items():
            patch.setenv(name, value)
        patch.delenv("CMAKE_INCLUDE_PATH", raising=False)
        patch.chdir(folder)
        yield folder


@pytest.fixture(scope="module")
def checkout(scratch):
    copy = scratch / "checkout"
    for name in run("git", "ls-files", cwd=ROOT).splitlines():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@invalid", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
        run("git", *author, *command, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def environment(scratch):
    run(sys.executable, "-m", "venv", scratch / "venv")
    return scratch / "venv/bin"


def wheel_from_sdist(checkout):
    """`build` makes the sdist and then the wheel out of it, as pip does when given an sdist."""
    run(sys.executable, "-m", "build", "--outdir", "dist", checkout)
    assert len(list(Path("dist").glob("*.tar.gz"))) == 1
    (wheel,) = Path("dist").glob("*.whl")
    assert sum("libsnugfit" in name for name in zipfile.ZipFile(wheel).namelist()) == 1
    return wheel


@pytest.mark.parametrize("route", ["folder", "wheel from sdist", "git"])
def test_an_install_works_outside_the_checkout(route, checkout, environment):
    source = {"folder": checkout, "git": f"git+file://{checkout}"}.get(route)
    source = source or wheel_from_sdist(checkout)
    pip = [environment / "pip", "--quiet", "--disable-pip-version-check"]
    run(*pip, "install", "--no-compile", source)
    try:
        run(environment / "python", "-c", CHECK)
        demo = json.loads(run(environment / "snugfit", "demo", "--json"))
        assert demo["would_fit"]
        run(environment / "snugfit", "report", demo["file"], "-o", "report.html")
        devices = json.loads(run(environment / "snugfit", "devices", "--json"))["devices"]
        assert {"cuda", "opencl"} <= {device["name"].partition(":")[0] for device in devices}
        assert not [
            device for device in devices if "headers" in str(device) or "cuda.h" in str(device)
        ]
    finally:
        run(*pip, "uninstall", "--yes", "snugfit")
