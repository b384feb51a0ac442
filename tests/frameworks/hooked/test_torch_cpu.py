import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from checks import LIMIT, MIB, live_bytes, tag_at

import snugfit.hooks


def test_tensors_come_and_go():
    before = live_bytes("torch")
    tensor = torch.ones(1000)
    assert tag_at(tensor.data_ptr()) == "torch"
    assert live_bytes("torch") == before + 4000
    del tensor
    assert live_bytes("torch") == before
    assert torch.empty(0).data_ptr() == 0


def test_a_tag_follows_its_task_where_pytorch_has_released_the_gil():
    async def make():
        await asyncio.sleep(0)
        return [torch.ones(10), await asyncio.to_thread(torch.ones, 10)]

    async def tagged(name):
        with snugfit.tag(name):
            return await asyncio.create_task(make())

    async def main():
        return await asyncio.gather(tagged("first"), tagged("second"), make())

    tags = [{tag_at(tensor.data_ptr()) for tensor in made} for made in asyncio.run(main())]
    assert tags == [{"first"}, {"second"}, {"torch"}]


def test_threads_keep_their_tags_while_they_allocate_at_once():
    def make(name):
        tensors = []
        for _ in range(500):
            with snugfit.tag(name):
                tensors.append(torch.ones(10))
        return tensors

    with ThreadPoolExecutor(4) as threads:
        made = dict(zip("abcd", threads.map(make, "abcd"), strict=True))
    tags = {block.address: block.tag for block in snugfit.hooks.shared_pool().snapshot().blocks}
    for name, tensors in made.items():
        assert {tags[tensor.data_ptr()] for tensor in tensors} == {name}


@pytest.mark.parametrize(
    "view_of", [torch.from_dlpack, lambda buffer: torch.frombuffer(buffer, dtype=torch.uint8)]
)
def test_a_tensor_keeps_the_buffer_that_it_views(view_of):
    pool = snugfit.Pool()
    group = pool.group()
    with pool.allocate(100, group=group) as buffer:
        tensor = view_of(buffer)
        for take_away in (buffer.free, group.sleep):
            with pytest.raises(BufferError, match="view"):
                take_away()
    assert pool.stats().live_bytes == 100
    del tensor
    assert pool.stats().live_bytes == 0


def test_convolutions_and_lazy_clones():
    # The first needs raw_deleter, and the second copy_data.
    output = torch.nn.functional.conv2d(torch.ones(2, 8, 32, 32), torch.ones(8, 8, 3, 3))
    clone = torch._lazy_clone(output)
    clone += 1
    assert (output.unique().item(), clone.unique().item()) == (72, 73)


@pytest.mark.parametrize("size", [2 * LIMIT, 1 << 60])
def test_the_error_is_pytorchs_own_then_ours(size):
    wording = r"(?s)^DefaultCPUAllocator: can't allocate memory.*\nsnugfit: "
    with pytest.raises(torch.OutOfMemoryError, match=wording):
        torch.empty(size, dtype=torch.uint8)


def test_numpy_and_pytorch_share_the_limit():
    array = np.ones(200 * MIB, np.uint8)
    with pytest.raises(torch.OutOfMemoryError, match=r"200\.\d+ MiB in \d+ blocks?: numpy"):
        torch.ones(200 * MIB, dtype=torch.uint8)
    array = array[: 12 * MIB].copy()
    tensor = torch.ones(200 * MIB, dtype=torch.uint8)

    usage = snugfit.hooks.usage()
    assert usage["numpy"].live_bytes // MIB == 12
    assert usage["numpy"].peak_live_bytes >= 200 * MIB
    assert usage["torch"].live_bytes // MIB == tensor.nbytes // MIB


class Addresses(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        sample = torch.full((1000,), float(index))
        return sample, tag_at(sample.data_ptr()) == "torch"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers():
    loader = torch.utils.data.DataLoader(
        Addresses(), batch_size=2, num_workers=2, multiprocessing_context="fork"
    )
    samples, pooled = (torch.cat(column) for column in zip(*loader, strict=True))
    assert samples.mean(dim=1).tolist() == list(range(8))
    assert pooled.all()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_reaches_shared_tensors_and_no_others():
    private, shared = torch.zeros(100), torch.zeros(100).share_memory_()
    assert tag_at(shared.data_ptr()) is None
    if (child := os.fork()) == 0:
        private += 1
        shared += 1
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert (private.sum(), shared.sum()) == (0, 100)


def test_the_profiler_sees_memory_events():
    cpu = torch.profiler.ProfilerActivity.CPU
    with torch.profiler.profile(activities=[cpu], profile_memory=True) as profile:
        torch.empty(12345, dtype=torch.uint8)
    assert {12345, -12345} <= {event.cpu_memory_usage for event in profile.events()}
