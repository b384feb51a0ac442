"""Every step of the check, most valuable first."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from gpu_check import ROOT
from gpu_check.builds import Builds
from gpu_check.machine import has_package
from gpu_check.step import Step
from gpu_check.training import PACKAGE_OF_WORKLOAD

TRACE = ROOT / "traces" / "gpt2-train.csv"
# Steps of one shape soon settle in any pool, so only this kind tells views from moving.
VARYING_TRACE = ROOT / "traces" / "llama-finetune-varlen.csv"
HOOKED_TESTS = ROOT / "tests" / "frameworks" / "hooked"
NEEDS_A_GPU = "runs kernels, so it needs a GPU"


class Plan:
    def __init__(self, builds: Builds, rehearsal: bool) -> None:
        self._builds = builds
        self._rehearsal = rehearsal
        self.card = Step(
            "card",
            30,
            [[sys.executable, "-m", "gpu_check.card"]],
            after=builds.driver,
            environment=builds.python_environment | builds.driver_environment,
        )

    def steps(self) -> list[Step]:
        probe, with_kernel, race = self._probe, self._probe_with_kernel, self._race
        tests, gpu_tests = self._hooked_tests, self._hooked_tests_with_kernels
        return [
            probe("devices"),
            probe("questions"),
            probe("replay", TRACE),
            with_kernel("graphs"),
            with_kernel("aliases"),
            with_kernel("views"),
            with_kernel("full-pool-costs", VARYING_TRACE),
            replace(probe("growth"), seconds=90),  # The stand-in copies on the host.
            with_kernel("mapping-costs"),
            probe("call-costs"),
            probe("handle-flags"),
            probe("allocation-costs", TRACE),
            self._googletest("suites", "gpu_conformance_test"),
            tests("torch-tests", ["torch_cuda", "torch_graphs", "torch_streams", "torch_views"]),
            self._googletest("sharing", "gpu_sharing_test"),
            tests("torch-sharing", ["torch_sharing"]),
            tests("torch-sleep", ["torch_sleep"]),
            tests("torch-pools-history", ["torch_pools", "torch_history"]),
            tests("torch-programs", ["torch_programs"]),
            tests("torch-host-ahead", ["torch_host_ahead"], limit="cuda=4GiB"),
            self._training("same-bits-transformer", "same_bits", "varying-transformer"),
            race("varying-transformer"),
            self._training("same-bits-convnet", "same_bits", "convnet"),
            race("transformer"),
            race("convnet"),
            self._training("race-fsdp2", "sharded", "fsdp2"),
            probe("graphs", name="copies-graphs"),
            probe("aliases", name="copies-aliases"),
            probe("views", name="copies-views"),
            self._examples(),
            tests("batch-finders", ["batch_finders"], packages=["accelerate"]),
            tests("cupy", ["cupy"], packages=["cupy"]),
            gpu_tests("cupy-kernels", "cupy_kernels", packages=["cupy"]),
            gpu_tests("torch-kernels", "gpu_only"),
            probe("mapping-costs", name="copies-mapping-costs"),
            probe("full-pool-costs", VARYING_TRACE, name="copies-full-pool-costs"),
            self._rule_breaking(),
        ]

    def _needs_a_gpu(self, step: Step) -> Step:
        return replace(step, needs=[*step.needs, lambda: NEEDS_A_GPU if self._rehearsal else None])

    def _probe(self, part: str, *arguments: object, name: str = "") -> Step:
        builds = self._builds
        command = [builds.native / "bin" / "snugfit_gpu_probe", part, *arguments]
        environment = builds.driver_environment
        return Step(name or part, 45, [command], [builds.probe], environment=environment)

    def _probe_with_kernel(self, part: str, *arguments: object) -> Step:
        step = self._probe(part, *arguments, self._builds.native / "gpu_probe.fatbin")
        return self._needs_a_gpu(replace(step, after=[*step.after, self._builds.kernel]))

    def _rule_breaking(self) -> Step:
        step = self._probe("rule-breaking")
        environment = {**step.environment, "CUDA_STAND_IN_LENIENT": "1"}
        return replace(step, environment=environment, only_by_name=True)

    def _googletest(self, name: str, program: str) -> Step:
        builds = self._builds
        report = builds.folder / f"{name}.xml"
        command = [builds.native / "bin" / program, f"--gtest_output=xml:{report}"]
        # Streams that shared a queue of the hardware's would stall together.
        environment = builds.driver_environment | {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}
        return Step(name, 90, [command], [builds.suites], [], environment, report)

    def _examples(self) -> Step:
        programs = self._builds.native / "bin"
        commands = [[programs / "thrust_sort"], [programs / "cublas_workspace"]]
        return self._needs_a_gpu(Step("examples", 30, commands, [self._builds.examples]))

    def _hooked_tests(
        self, name: str, files: Sequence[str], packages: Sequence[str] = (), limit: str = "256MiB"
    ) -> Step:
        builds = self._builds
        report = builds.folder / f"{name}.xml"
        command = [
            *(sys.executable, "-m", "snugfit", "run", "--limit", limit, "-m", "pytest", "-v"),
            *("-p", "no:cacheprovider", "--confcutdir", HOOKED_TESTS, "--junitxml", report),
            *(HOOKED_TESTS / f"test_{file}.py" for file in files),
        ]
        after = [builds.hooks]
        environment = builds.python_environment | builds.driver_environment
        environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
        if self._rehearsal:
            after.append(builds.runtime_stand_in)
            # Found through LD_LIBRARY_PATH, as LD_PRELOAD would split a path at its spaces.
            command = ["env", "LD_PRELOAD=libcuda_runtime_stand_in.so", *command]
        needs = [has_package(package) for package in ("pytest", *packages)]
        return Step(name, 90, [command], after, needs, environment, report)

    def _hooked_tests_with_kernels(
        self, name: str, file: str, packages: Sequence[str] = ()
    ) -> Step:
        return self._needs_a_gpu(self._hooked_tests(name, [file], packages, limit="cuda=1GiB"))

    def _race(self, workload: str) -> Step:
        return self._training(f"race-{workload}", "race", workload)

    def _training(self, name: str, program: str, workload: str) -> Step:
        device = "cpu" if self._rehearsal else "cuda"
        command = [sys.executable, "-m", f"gpu_check.training.{program}", device, workload]
        needs = [has_package(PACKAGE_OF_WORKLOAD[workload])]
        builds = self._builds
        return Step(name, 120, [command], [builds.hooks], needs, builds.python_environment)
