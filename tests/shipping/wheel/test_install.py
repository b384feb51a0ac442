"""Each way of installing from source, in an isolated build from a copy of the tracked files."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from installed import NUMPY, ROOT, Venv, check_the_commands, check_the_package, run

# Unoptimised, as there are three builds. The manylinux wheel is the optimised one.
QUICK_BUILD = {
    "SKBUILD_CMAKE_BUILD_TYPE": "Debug",
    "SKBUILD_CMAKE_DEFINE": "CMAKE_CXX_FLAGS_DEBUG=-O0",
    "CMAKE_BUILD_PARALLEL_LEVEL": os.environ.get("JOBS", str(os.cpu_count())),
    "PATH": os.environ["PATH"],
}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    copy = tmp_path_factory.mktemp("checkout")
    for name in run("git", "ls-files", cwd=ROOT).stdout.splitlines():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@invalid", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
        run("git", *author, *command, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    return Venv.create(sys.executable, tmp_path_factory.mktemp("venv"))


def make_sdist(checkout):
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", "dist", checkout)
    (sdist,) = Path("dist").iterdir()
    return sdist


@pytest.mark.parametrize("route", ["folder", "sdist", "git"])
def test_an_install_works_outside_the_checkout(route, checkout, venv):
    source = {"folder": checkout, "git": f"git+file://{checkout}"}.get(route)
    venv.install(source or make_sdist(checkout), NUMPY, **QUICK_BUILD)
    try:
        check_the_package(venv)
        check_the_commands(venv)
    finally:
        venv.run(*venv.python, "-m", "pip", "uninstall", "--yes", "snugfit")
