"""How the race of `make gpu-check` limits and measures a GPU's memory."""

import pytest
import torch
from checks import MIB
from gpu_bytes import empty

from gpu_check.training.contenders import DEFAULT, SNUGFIT
from gpu_check.training.memory import GpuMemory

pytestmark = pytest.mark.usefixtures("clean_gpu")


def test_each_trial_has_its_own_limit_and_peaks():
    memory = GpuMemory(SNUGFIT)
    with memory.limited(None) as roomy:
        empty(200 * MIB)
    with memory.limited(64 * MIB) as tight:
        empty(40 * MIB)
        with pytest.raises(torch.OutOfMemoryError):
            empty(70 * MIB)
    with memory.limited(None) as again:
        empty(70 * MIB)

    assert torch.cuda.memory_reserved() < 70 * MIB, "the next worker needs the memory"
    assert [peaks.live // MIB for peaks in (roomy, tight, again)] == [200, 40, 70]
    assert [peaks.refusals for peaks in (roomy, tight, again)] == [0, 1, 0]
    assert 40 * MIB <= tight.reserved <= 64 * MIB < 200 * MIB <= roomy.reserved


def test_figures_are_never_credited_to_another_allocator():
    with pytest.raises(RuntimeError, match="asked for the allocator default, and got snugfit"):
        GpuMemory(DEFAULT)
