"""The CUDA shim against the allocator interface in the installed PyTorch's headers."""

import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from launch import HERE, code, run, shim_command

from snugfit.hooks import HookError, _shims
from snugfit.hooks._frameworks.torch.interface import feature_flags

MANUAL = HERE.parent.parent / "docs" / "pytorch.md"
SHIM = _shims.SOURCES / "torch_allocator.hpp"


def test_each_virtual_method_is_served_or_named_in_the_manual(torch_release, tmp_path):
    dump = tmp_path / "classes.txt"
    run(*shim_command(torch_release), "-fsyntax-only", f"-fdump-lang-class={dump}")
    table = dump.read_text().partition("Vtable for snugfit::hooks::CudaAllocator\n")[2]
    slots = re.findall(r"\)\)([\w:]+)::(\w+)$", table.partition("\n\n")[0], re.MULTILINE)
    assert len(slots) > 40

    served = {name for owner, name in slots if owner == "snugfit::hooks::CudaAllocator"}
    left = {name for _, name in slots} - served
    section = MANUAL.read_text().partition("## What the hook leaves to PyTorch")[2]
    named = set(re.findall(r"^\| `(\w+)` \| \w.{20,} \|$", section.partition("\n## ")[0], re.M))
    assert left == named & {name for _, name in slots}


@pytest.fixture
def flags_with(tmp_path):
    """The flags for the installed headers, with some text added to the allocator's class."""
    include = Path(find_spec("torch").origin).with_name("include")
    shutil.copytree(include / "c10", tmp_path / "c10")

    def flags(added, anchor="  virtual std::string name() = 0;"):
        header = tmp_path / "c10/cuda/CUDACachingAllocator.h"
        assert anchor in header.read_text()
        header.write_text(header.read_text().replace(anchor, added + anchor))
        return feature_flags(tmp_path, SHIM, "9.9")

    return flags


@pytest.mark.parametrize(
    "method",
    [
        "virtual void pinGraph(int device) = 0;",
        "virtual void pinGraph(MempoolId_t id = {0, 0}) {}",
        "virtual std::function<bool(int)>\n  pinGraph() const { return {}; }",
    ],
)
def test_a_method_that_the_shim_does_not_know_is_an_error(flags_with, method):
    with pytest.raises(HookError, match=r"PyTorch 9\.9 differs \(snugfit does not know pinGraph\)"):
        flags_with(method)


def test_a_method_that_refuses_by_itself_is_none(flags_with):
    refuses = (
        'virtual void pinGraph() {\n TORCH_CHECK(\n false, "no"); } // virtual void other();\n'
    )
    assert "-DSNUGFIT_TORCH_HAS_pinGraph" in flags_with(refuses)


def test_a_group_needs_the_cuda_hook():
    failed = run(*code("import snugfit; snugfit.torch.group('weights')"), status=1)
    assert "HookError: a group needs the CUDA hook" in failed.stderr
