"""PyTorch's figures for a full pool, which pieces tensors together or, with views=off, moves."""

import os
import random
from itertools import pairwise

import pytest
import torch
from checks import LIMIT, MIB
from gpu_bytes import filled, value_of

import snugfit.hooks

pytestmark = pytest.mark.usefixtures("clean_gpu")

VIEWS = "views=off" not in os.environ.get("SNUGFIT_CONF", "")


def at_home(address, aliases):
    views = (alias for alias in aliases if 0 <= address - alias.address < alias.bytes)
    return next((alias.home + address - alias.address for alias in views), address)


def physical_ranges(segment, aliases):
    start, end = segment["address"], segment["address"] + segment["total_size"]
    cuts = [start, *(alias.address for alias in aliases if start < alias.address < end), end]
    return [(at_home(low, aliases), high - low) for low, high in pairwise(cuts)]


def check_figures(tensors):
    """Returns how many of the tensors lie in views."""
    pool = snugfit.hooks.shared_pool("cuda:0").snapshot()
    stats, segments = torch.cuda.memory_stats(), torch.cuda.memory_snapshot()
    reserved = torch.cuda.memory_reserved()
    assert reserved == pool.stats.held_bytes <= torch.cuda.max_memory_reserved() <= LIMIT
    assert stats["segment.all.current"] == len(pool.regions)
    assert sum(segment["total_size"] for segment in segments) == reserved

    ranges = sorted(each for segment in segments for each in physical_ranges(segment, pool.aliases))
    assert all(start + size <= following for (start, size), (following, _) in pairwise(ranges))

    live = {}
    for segment in segments:
        assert sum(block["size"] for block in segment["blocks"]) == segment["total_size"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                assert block["size"] >= block["requested_size"]
                live[block["address"]] = block["requested_size"]
    ours = {tensor.data_ptr(): tensor.nbytes for tensor in tensors}
    assert live.items() >= ours.items()
    return sum(at_home(address, pool.aliases) != address for address in ours)


def test_a_full_pool_counts_each_byte_once():
    start = torch.cuda.memory_reserved()
    torch.cuda.reset_peak_memory_stats()
    draw, tensors, in_views = random.Random(0), {}, 0
    for value in range(1, 81):
        size = draw.randrange(1, draw.choice([MIB, 24 * MIB, 48 * MIB]))
        while torch.cuda.memory_allocated() + size > 0.85 * LIMIT:
            dropped = draw.choice(list(tensors))
            assert value_of(tensors.pop(dropped)) == dropped
        tensors[value] = filled(size, value)
        in_views += check_figures(tensors.values())
        if value in (50, 65):
            torch.cuda.empty_cache()
            check_figures(tensors.values())

    assert [value_of(tensor) for tensor in tensors.values()] == list(tensors)
    assert torch.cuda.max_memory_reserved() > 0.9 * LIMIT
    assert bool(in_views) == VIEWS
    tensors.clear()
    torch.cuda.empty_cache()
    check_figures([])
    assert torch.cuda.memory_reserved() == start
