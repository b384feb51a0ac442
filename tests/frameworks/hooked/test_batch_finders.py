"""Loops that catch out of memory, on the GPU if there is one and on the CPU."""

import pytest
import torch
from accelerate.utils import find_executable_batch_size
from checks import LIMIT, MIB

pytestmark = pytest.mark.parametrize("device", ["cpu"] + ["cuda"] * torch.cuda.is_available())


def step(batch, device):
    """Needs 3 MiB a sample, in two tensors."""
    inputs = torch.empty(batch, MIB, dtype=torch.uint8, device=device)
    outputs = torch.empty(batch, 2 * MIB, dtype=torch.uint8, device=device)
    return inputs.nbytes + outputs.nbytes


def test_halving_the_batch(device):
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    batch = 512
    while True:
        try:
            step(batch, device)
            break
        except torch.OutOfMemoryError:
            batch //= 2
    assert batch == 64
    if device == "cuda":
        assert 192 * MIB <= torch.cuda.max_memory_allocated() <= LIMIT


def test_accelerates_finder(device):
    @find_executable_batch_size(starting_batch_size=100)
    def train(batch):
        step(batch, device)
        return batch

    assert 50 <= train() <= 85
