"""Fills and reads GPU tensors by copies alone, since the stand-in driver runs no kernels."""

import torch


def empty(size, device="cuda"):
    return torch.empty(size, dtype=torch.uint8, device=device)


def filled(size, value):
    return torch.full((size,), value, dtype=torch.uint8).cuda()


def value_of(tensor):
    """The byte that the tensor is full of."""
    low, high = tensor.cpu().aminmax()
    assert low == high
    return int(low)
