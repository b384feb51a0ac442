"""The steps that build what the others run. A rehearsal builds the same way as a real check."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from gpu_check import ROOT, machine
from gpu_check.machine import has_package, has_program
from gpu_check.step import Step

BUILD_SECONDS = 150
TEST_FOLDERS = "allocator/sharing;conformance;device/cuda;support/*"


class Builds:
    def __init__(self, folder: Path, rehearsal: bool, jobs: int, slowness: float) -> None:
        self.folder = folder
        self.native = folder / "native"
        self._jobs = jobs
        self._seconds = BUILD_SECONDS * slowness
        site = folder / "site"
        paths = [site, ROOT / "tools", machine.KIT_PACKAGES, os.environ.get("PYTHONPATH")]
        self.python_environment = {
            "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
            "PYTHONUNBUFFERED": "1",
            "XDG_CACHE_HOME": str(folder / "cache"),
            "HF_HUB_OFFLINE": "1",
        }

        configure = self._configure_native(rehearsal)
        self.stand_in = self._target("stand-in", "cuda_stand_in", configure)
        self.driver_environment: dict[str, str] = {}
        if rehearsal:
            libraries = [str(self.native / "cuda-stand-in"), os.environ.get("LD_LIBRARY_PATH")]
            self.driver_environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))
        # What must be there before the driver can be asked anything.
        self.driver = [configure, self.stand_in] if rehearsal else []

        nvcc = [has_program("nvcc")]
        self.probe = self._target("probe", "snugfit_gpu_probe", configure)
        self.kernel = replace(
            self._target("kernel", "snugfit_gpu_probe_kernel", configure), needs=nvcc
        )
        self.suites = replace(
            self._target("suites", "gpu_conformance_test", configure), needs=[self._has_googletest]
        )
        self.examples = replace(self._target("examples", "cuda_examples", configure), needs=nvcc)
        self.runtime_stand_in = replace(
            self._target("runtime-stand-in", "cuda_runtime_stand_in", configure),
            needs=[_has_torchs_cuda_headers],
        )
        package = self._package(site)
        self.hooks = Step(
            "build-hooks",
            self._seconds,
            [[sys.executable, "-c", "import snugfit; snugfit.torch.install()"]],
            after=[package],
            needs=[has_package("torch")],
            environment=self.python_environment | self.driver_environment,
        )

        native = [self.probe, self.kernel, self.suites, self.examples, self.runtime_stand_in]
        # Two builds in one folder would collide, so each folder has a lane.
        self.lanes = [native if rehearsal else [configure, *native], [package, self.hooks]]

    def _configure_native(self, rehearsal: bool) -> Step:
        googletest = machine.KIT_GOOGLETEST
        command = _configure(
            self.native,
            SNUGFIT_BUILD_TESTS="ON",
            SNUGFIT_ONLY_TEST_FOLDERS=TEST_FOLDERS,
            SNUGFIT_REQUIRE_GOOGLETEST="OFF",
            SNUGFIT_GOOGLETEST_SOURCE=googletest if googletest.is_dir() else "",
            SNUGFIT_CUDA_ARCHITECTURE="sm_90" if rehearsal else "native",
            SNUGFIT_TORCH_PACKAGES=machine.folder_of("torch") or "",
        )
        return Step("configure", self._seconds, [command])

    def _target(self, name: str, target: str, configure: Step) -> Step:
        command = ["cmake", "--build", self.native, "--parallel", self._jobs, "--target", target]
        return Step(f"build-{name}", self._seconds, [command], after=[configure])

    def _package(self, site: Path) -> Step:
        """With CMake alone, as pip would refuse the machine's releases of the build tools."""
        build = self.folder / "package"
        configure = _configure(
            build,
            SKBUILD="ON",
            SNUGFIT_BUILD_PYTHON="ON",
            SNUGFIT_BUILD_EXAMPLES="OFF",
            Python_EXECUTABLE=sys.executable,
        )
        commands: list[list[object]] = [
            # Another Python may have configured the folder.
            ["cmake", "-E", "rm", "-f", build / "CMakeCache.txt"],
            configure,
            ["cmake", "--build", build, "--parallel", self._jobs],
            ["cmake", "-E", "rm", "-rf", site],
            ["cmake", "-E", "copy_directory", ROOT / "python" / "snugfit", site / "snugfit"],
            ["cmake", "--install", build, "--prefix", site],
        ]
        environment = {"PYTHONPATH": self.python_environment["PYTHONPATH"]}
        needs = [has_package("torch"), has_package("nanobind"), machine.has_python_headers]
        return Step("build-package", self._seconds, commands, [], needs, environment)

    def _has_googletest(self) -> str | None:
        cache = (self.native / "CMakeCache.txt").read_bytes()
        found = b"SNUGFIT_HAS_GOOGLETEST:INTERNAL=ON" in cache
        return None if found else f"needs GoogleTest ({machine.KIT_HINT})"


def _configure(build: Path, **settings: object) -> list[object]:
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    return ["cmake", "--preset", "release", "-B", build, "-DSNUGFIT_REQUIRE_CUDA=ON", *definitions]


def _has_torchs_cuda_headers() -> str | None:
    packages = machine.folder_of("torch")
    if packages is None:
        return has_package("torch")()
    found = (packages / "nvidia/cu13/include").is_dir()
    return None if found else "needs PyTorch's build for CUDA 13"
