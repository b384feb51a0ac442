"""A host that runs ahead costs neither memory nor waits, on the stand-in driver and a GPU alike.

The limit is 4 GiB here, so that the pool's handles are as large as in a real job.
"""

import pytest
import torch
from checks import MIB
from gpu_bytes import empty
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore

import snugfit.hooks

RANKS = 8
LAYERS = 24
LAYER_BYTES = 64 * MIB


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(LAYER_BYTES // 4, device="meta"))

    def forward(self, batch):
        return batch.clone()


@pytest.fixture
def mesh(stand_in, monkeypatch):
    def copy_a_little(gathered, sizes, dim, out):
        out[0][0, :1].copy_(gathered[0, :1])

    if stand_in:  # It lacks the pinned memory and the kernel that this needs.
        monkeypatch.setattr(torch, "split_with_sizes_copy", copy_a_little)
    distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=RANKS)
    yield init_device_mesh("cuda", (RANKS,))
    distributed.destroy_process_group()


def test_fsdp2_reserves_little_more_than_it_allocates(stall, mesh):
    model = torch.nn.Sequential(*(Layer() for _ in range(LAYERS)))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    model.to_empty(device="cuda")
    batch = torch.empty(16, device="cuda")
    with torch.no_grad():
        model(batch)  # The first pass is too slow to get ahead of a GPU.
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        stall(torch.cuda.current_stream())
        model(batch)

    assert torch.cuda.max_memory_allocated() > LAYERS * LAYER_BYTES // RANKS + LAYER_BYTES
    assert torch.cuda.max_memory_reserved() <= 1.25 * torch.cuda.max_memory_allocated()


def test_the_host_does_not_wait_while_the_limit_leaves_room(stall, stand_in):
    pool, stream, result = snugfit.hooks.shared_pool("cuda:0"), torch.cuda.Stream(), empty(1024)
    limit, waits = pool.stats().limit_bytes, pool.stats().host_waits
    stall(stream)
    with torch.cuda.stream(stream):
        kept = [empty(limit * 60 // 100)]
        # Each round leaves a hole that queued work still reads, and fills it with odd sizes.
        for percent in (8, 6, 7):
            result.copy_(empty(limit * percent // 100)[:1024])
            kept += [empty(size * MIB) for size in (3, 5, 70, 130, 9)]

    assert torch.cuda.memory_allocated() > 0.75 * limit
    assert pool.stats().host_waits == waits
    # A GPU's driver may itself wait when it maps memory.
    assert stand_in is None or not stream.query()
