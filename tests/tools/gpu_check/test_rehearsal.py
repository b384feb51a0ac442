"""A whole rehearsal of `make gpu-check`, on a machine that lacks nothing but a GPU."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from gpu_check import ROOT
from gpu_check.machine import KIT
from gpu_check.steps import NEEDS_A_GPU
from gpu_check.training.contenders import CONTENDERS, MOVING, ON_SNUGFIT

WITH_KERNELS = {
    "aliases",
    "cupy-kernels",
    "examples",
    "full-pool-costs",
    "graphs",
    "mapping-costs",
    "torch-kernels",
    "views",
}


@pytest.fixture(scope="module")
def carried(tmp_path_factory):
    """The files and the kit as they reach a GPU's machine: without git, in anyone's folder."""
    copy = tmp_path_factory.mktemp("carried") / "my snugfit"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns("build", ".git", ".venv"))
    shutil.copytree(KIT, copy / KIT.relative_to(ROOT))
    return copy


def rehearse(carried, folder, *options):
    command = [sys.executable, "-m", "gpu_check", "--rehearsal", "--results", folder, *options]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(carried / "tools")}, check=True)
    results = json.loads((folder / "results.json").read_text())
    assert results["on_hardware"] is False
    assert results["card"] == "Stand-in (not a GPU)" and results["commit"]
    return {step["name"]: step for step in results["steps"]}


@pytest.fixture(scope="module")
def steps(carried, tmp_path_factory):
    return rehearse(carried, tmp_path_factory.mktemp("results") / "my results")


def rows(step, table):
    return step["figures"][table]


def test_only_the_steps_that_run_kernels_are_skipped(steps):
    others = {name: step for name, step in steps.items() if step["outcome"] != "passed"}
    assert others.keys() == WITH_KERNELS
    assert all(NEEDS_A_GPU in step["note"] for step in others.values())
    on_pytorch = ("tests", "sharing", "sleep", "pools-history", "programs", "host-ahead")
    for name in ("suites", "sharing", *(f"torch-{name}" for name in on_pytorch), "batch-finders"):
        (counts,) = rows(steps[name], "Tests")
        assert counts["passed"] > 0 == counts["skipped"]


@pytest.mark.parametrize("workload", ["transformer", "varying-transformer", "convnet"])
def test_each_allocator_runs_the_same_course(steps, workload):
    race = steps[f"race-{workload}"]
    (job,) = rows(race, "The timed job")
    timed, largest = rows(race, "Training steps"), rows(race, "Largest batch")
    assert [(row["allocator"], row["limit"], row["outcome"]) for row in timed] == [
        (allocator, limit, "runs")
        for allocator in (*CONTENDERS, MOVING)
        for limit in ("with room", "1.03x live")
    ]
    assert all(row["step, ms"] > 0 for row in timed)
    assert {row["allocator"] for row in timed if "driver calls" in row} == set(ON_SNUGFIT)
    # Or the tight limit would be tighter than it is called.
    assert all(
        row["peak live, MiB"] == pytest.approx(job["peak live, MiB"], abs=0.011) for row in timed
    )
    # On the CPU the limit is on the tensors' bytes, which no allocator changes.
    assert len(largest) == len(CONTENDERS)
    (batch,) = {row["batch"] for row in largest}
    assert batch > job["batch"]


def test_views_are_checked_and_raced_against_moving(steps):
    passes = rows(steps["copies-views"], "Blocks of a full pool")
    assert {row["streams"] for row in passes} == {1, 2}
    raced = rows(steps["copies-full-pool-costs"], "A trace at 1.03x its live bytes")
    calls = {(row["pool"], row["stream"]): row["driver calls"] for row in raced if row["pass"] == 3}
    assert all(calls["views", stream] < calls["views=off", stream] for stream in ("idle", "busy"))


def test_caches_grow_in_place_beside_copies_and_are_never_a_gpus_figures(carried, tmp_path):
    growth = rehearse(carried, tmp_path, "--steps", "growth")["growth"]
    assert growth["outcome"] == "passed"
    for caches in (1, 4):
        ways = {
            row["way"]: row for row in rows(growth, "Growing caches") if row["caches"] == caches
        }
        in_place = ways.pop("in place")
        assert in_place["limit, MiB"] <= 1024
        assert in_place["reached, %"] >= 98 and in_place["copied, MiB"] == 0
        assert ways.keys() == {"copy, fixed steps", "copy, doubling"}
        assert all(row["reached, %"] < 90 and row["copied, MiB"] > 0 for row in ways.values())
    assert rows(growth, "A resize that needs no new page")
    log = (tmp_path / "gpu-check.log").read_text()
    assert "Not a run on a GPU" in log


def test_the_facts_are_all_there(steps):
    calls = {row["call"] for row in rows(steps["call-costs"], "Nanoseconds a driver call")}
    assert calls >= {"cuStreamIsCapturing", "cuEventRecord", "cuCtxRecordEvent"}
    mapping = rows(steps["copies-mapping-costs"], "Microseconds a mapping call")
    assert [row["MiB"] for row in mapping].count(1024) == 3
    flags = rows(steps["handle-flags"], "Flags of a handle")
    assert {"RDMA", "file descriptor"} <= {
        row["flags"] for row in flags if row["accepted"] == "yes"
    }
    assert len(rows(steps["race-fsdp2"], "Memory under FSDP2")) == len(CONTENDERS)


def test_the_rules_are_broken_only_on_request(carried, steps, tmp_path):
    assert "rule-breaking" not in steps
    named = rehearse(carried, tmp_path, "--steps", "rule-breaking")
    assert named["rule-breaking"]["figures"] and "devices" not in named


def test_the_kit_is_small():
    assert 0 < sum(path.stat().st_size for path in KIT.rglob("*")) < 40 << 20
