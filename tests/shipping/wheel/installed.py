"""A virtual environment outside the checkout, and what every install must be able to do in one."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[3]
NUMPY = "numpy<2.5"

LAYOUT = """
import pathlib, snugfit
folder = pathlib.Path(snugfit.__file__).resolve().parent
for name in "include/snugfit/allocator.hpp include/snugfit/snugfit.h _core.pyi py.typed".split():
    assert (folder / name).is_file(), name
loaded = {line.split(maxsplit=5)[5][:-1] for line in open("/proc/self/maps") if "libsnug" in line}
assert loaded == {str(folder / "libsnugfit.so")}, loaded
"""
JOB = """import numpy
def load():
    return numpy.ones(1 << 20)
kept = load()
numpy.ones(1 << 24)
"""


def run(*command, status=0, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


@dataclass(frozen=True)
class Venv:
    """Its programs run with only its own folder on the path, and so with no compiler."""

    folder: Path
    loader: tuple = ()
    variables: dict = field(default_factory=dict)

    @classmethod
    def create(cls, python, folder):
        run(python, "-m", "venv", folder)
        return cls(folder)

    @property
    def python(self):
        return (*self.loader, self.folder / "bin/python")

    def run(self, *command, status=0, **variables):
        environment = {name: value for name, value in os.environ.items() if name != "CXX"}
        environment |= {"PATH": str(self.folder / "bin")} | self.variables | variables
        return run(*command, status=status, env=environment)

    def code(self, source, **options):
        return self.run(*self.python, "-c", source, **options)

    def snugfit(self, *words, **options):
        interpreter = self.python if self.loader else ()
        return self.run(*interpreter, self.folder / "bin/snugfit", *words, **options)

    def install(self, *words, **variables):
        pip = ("-m", "pip", "--quiet", "--disable-pip-version-check")
        self.run(*self.python, *pip, "install", "--no-compile", *words, **variables)


def check_the_package(venv):
    venv.code(LAYOUT)
    cmake = Path(venv.snugfit("--cmake-dir").stdout.strip())
    assert cmake.is_relative_to(venv.folder)
    assert (cmake / "snugfit-config.cmake").is_file()
    assert "${_IMPORT_PREFIX}/snugfit/include" in (cmake / "snugfit-targets.cmake").read_text()

    devices = json.loads(venv.snugfit("devices", "--json").stdout)["devices"]
    assert {"cuda", "opencl"} <= {device["name"].partition(":")[0] for device in devices}
    assert not [device for device in devices if "headers" in str(device) or "cuda.h" in str(device)]


def check_the_commands(venv):
    demo = json.loads(venv.snugfit("demo", "--json").stdout)
    assert demo["would_fit"]
    venv.snugfit("report", demo["file"], "-o", "report.html")

    Path("job.py").write_text(JOB)
    options = ("--limit", "32.5MiB", "--trace", "job.csv")
    summary = venv.snugfit("run", *options, *venv.python, "job.py", status=1).stderr
    assert "1 request refused" in summary
    assert "numpy: peak live 8.00 MiB" in summary

    # The lines come from frames, which each version of Python lays out in its own way.
    verdict = json.loads(venv.snugfit("explain", "job.csv", "--json").stdout)
    assert verdict["verdict"] == "too_much_live_data"
    assert verdict["failure"]["tag"] == "job.py:5 in <module>"
    assert [holder["tag"] for holder in verdict["holders"]] == ["job.py:3 in load"]
