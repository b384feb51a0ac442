"""These pass on the stand-in driver and on a GPU alike."""

import os

import pytest
import torch
from checks import LIMIT, MIB, live_bytes, tag_at
from gpu_bytes import empty, filled, value_of

import snugfit.hooks

pytestmark = pytest.mark.usefixtures("clean_gpu")


def test_tensors_come_from_the_shared_pool():
    assert torch.cuda.get_allocator_backend() == "snugfit"
    before = live_bytes("torch", "cuda:0") if snugfit.hooks.usage("cuda:0") else 0
    tensor = filled(1000, 3)
    assert tag_at(tensor.data_ptr(), "cuda:0") == "torch"
    assert live_bytes("torch", "cuda:0") == live_bytes("torch", "cuda") == before + 1000
    assert value_of(tensor.clone()) == 3
    assert empty(0).data_ptr() == 0


def test_statistics_and_peaks():
    start = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    large, small = empty(20 * MIB), empty(1000)
    assert torch.cuda.memory_allocated() == start + 20 * MIB + 1024
    assert torch.accelerator.memory_allocated() == torch.cuda.memory_allocated()
    del large

    stats = torch.cuda.memory_stats()
    assert stats["allocation.all.allocated"] == 2
    assert stats["requested_bytes.small_pool.allocated"] == small.nbytes
    assert stats["allocated_bytes.large_pool.freed"] == 20 * MIB
    assert torch.cuda.max_memory_allocated() == start + 20 * MIB + 1024
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == start + 1024
    assert "Allocated memory" in torch.cuda.memory_summary()


def test_empty_cache_gives_memory_back():
    pool = snugfit.hooks.shared_pool("cuda:0")
    start = torch.cuda.memory_reserved()
    empty(100 * MIB)
    assert torch.cuda.memory_reserved() == pool.stats().held_bytes >= 100 * MIB
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == pool.stats().held_bytes == start
    assert torch.cuda.max_memory_reserved() >= 100 * MIB


def test_the_snapshot_tiles_its_segments():
    tensors = [empty(size) for size in (1000, 3 * MIB, 5000, 30 * MIB, 7 * MIB)][::2]
    live = {}
    segments = torch.cuda.memory_snapshot()
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                live[address] = block["requested_size"]
            address += block["size"]
        assert address == segment["address"] + segment["total_size"]
    assert live.items() >= {tensor.data_ptr(): tensor.nbytes for tensor in tensors}.items()
    assert sum(segment["total_size"] for segment in segments) == torch.cuda.memory_reserved()


def test_out_of_memory_is_pytorchs_own_error():
    seen = []
    torch._C._cuda_attach_out_of_memory_observer(lambda _, size, *rest: seen.append(size))
    failures = torch.cuda.memory_stats().get("num_ooms", 0)
    wording = r"(?s)^CUDA out of memory\. Tried to allocate 512\.00 MiB.*\nsnugfit: .*Cause"
    with pytest.raises(torch.OutOfMemoryError, match=wording):
        empty(2 * LIMIT)
    assert seen == [2 * LIMIT]
    assert torch.cuda.memory_stats()["num_ooms"] == failures + 1
    assert value_of(filled(MIB, 1)) == 1


def test_scattered_holes_serve_one_large_tensor():
    kept = [filled(28 * MIB, number) for number in range(8)][::2]
    large = filled(120 * MIB, 9)
    assert [value_of(tensor) for tensor in (*kept, large)] == [0, 2, 4, 6, 9]


def test_another_library_shares_the_pool_but_not_the_statistics():
    pool = snugfit.hooks.shared_pool("cuda:0")
    empty(200 * MIB)
    allocated = torch.cuda.memory_allocated()
    with pool.allocate(200 * MIB, tag="neighbour"):
        assert torch.cuda.memory_allocated() == allocated
        with pytest.raises(torch.OutOfMemoryError, match="neighbour"):
            empty(100 * MIB)
    empty(200 * MIB)


def test_the_memory_fraction_lowers_the_limit_and_never_raises_it():
    fraction = 64 * MIB / torch.cuda.mem_get_info()[1]
    empty(200 * MIB)
    torch.cuda.set_per_process_memory_fraction(fraction)
    try:
        assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(fraction)
        empty(50 * MIB)
        with pytest.raises(torch.OutOfMemoryError):
            empty(70 * MIB)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    empty(70 * MIB)
    with pytest.raises(torch.OutOfMemoryError):
        empty(LIMIT + MIB)


@pytest.fixture(params=["pytorch", "external"])
def side(request):
    if request.param == "pytorch":
        return torch.cuda.Stream()
    handle = snugfit.hooks.shared_pool("cuda:0").stream()
    stream = torch.cuda.ExternalStream(handle.handle)
    stream.owner = handle
    return stream


def test_record_stream_keeps_a_freed_block_for_its_reader(side, stall):
    source, other, copy = filled(4 * MIB, 1), filled(4 * MIB, 2), empty(4 * MIB)
    source.record_stream(side)  # It covers work queued later too.
    stall(side)
    with torch.cuda.stream(side):
        copy.copy_(source)
    del source
    overwritten = [other.clone() for _ in range(8)]
    torch.cuda.current_stream().synchronize()
    side.synchronize()
    assert (value_of(copy), value_of(overwritten[0])) == (1, 2)


def test_a_block_freed_on_one_stream_is_not_overwritten_from_another(side, stall):
    ones, twos, copy = filled(MIB, 1), filled(MIB, 2), empty(MIB)
    stall(side)
    with torch.cuda.stream(side):
        copy.copy_(ones.clone())
    overwritten = [twos.clone() for _ in range(8)]
    torch.cuda.current_stream().synchronize()
    side.synchronize()
    assert (value_of(copy), value_of(overwritten[0])) == (1, 2)


def test_warm_steps_make_no_driver_call(stand_in):
    def step():
        return [empty(size) for size in (1000, 3 * MIB, 40 * MIB)]

    def calls():
        if stand_in:
            return sum(stand_in.stand_in_calls(name) for name in (b"cuMemMap", b"cuEventRecord"))
        return snugfit.hooks.shared_pool("cuda:0").stats().driver_calls

    step()
    before = calls()
    for _ in range(20):
        step()
    assert calls() == before > 0


def test_raw_allocations():
    start = torch.cuda.memory_allocated()
    address = torch.cuda.caching_allocator_alloc(4096, stream=torch.cuda.Stream())
    assert torch.cuda.memory_allocated() == start + 4096
    torch.cuda.caching_allocator_delete(address)
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        torch.cuda.caching_allocator_delete(address)
    assert torch.cuda.memory_allocated() == start


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_each_gpu_has_its_own_pool_and_reaches_the_other():
    assert torch.cuda.memory_allocated(1) == 0
    assert not snugfit.hooks.usage("cuda:1"), "asking for figures must not open a GPU"
    ballast = empty(200 * MIB), empty(200 * MIB, "cuda:1")
    copy = filled(MIB, 5).to("cuda:1")
    with torch.cuda.device(0):
        copy.record_stream(torch.cuda.Stream())
    assert value_of(copy) == 5
    assert torch.cuda.memory_allocated(1) == ballast[1].nbytes + MIB


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_may_drop_tensors():
    tensor = filled(MIB, 4)
    if (child := os.fork()) == 0:
        del tensor
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert value_of(tensor) == 4


def test_with_caching_off_each_tensor_is_a_driver_allocation():
    start, calls = torch.cuda.memory_reserved(), torch.cuda.memory_stats().get("num_device_free", 0)
    cached = filled(1000, 1)
    torch.cuda.caching_allocator_enable(False)
    try:
        tensors = [filled(1000, 2) for _ in range(3)]
        assert torch.cuda.memory_allocated() >= 4000
        bases = {segment["address"] for segment in torch.cuda.memory_snapshot()}
        assert bases >= {tensor.data_ptr() for tensor in tensors}
        with pytest.raises(torch.OutOfMemoryError):
            empty(LIMIT)
        del cached, tensors[1:]
    finally:
        torch.cuda.caching_allocator_enable(True)
    assert value_of(tensors.pop()) == 2
    assert torch.cuda.memory_reserved() == start
    assert torch.cuda.memory_stats()["num_device_free"] == calls + 4


def test_what_tensors_pin_counts_as_split():
    def split(pool="all"):
        return torch.cuda.memory_stats().get(f"inactive_split_bytes.{pool}.current", 0)

    tensors = [empty(size) for size in (1000, 3 * MIB, 5000, 31 * MIB, 7 * MIB)][::2]
    torch.cuda.empty_cache()
    stats = torch.cuda.memory_stats()
    assert split() == torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > 0
    assert split() == split("small_pool") + split("large_pool")
    assert stats["reserved_bytes.small_pool.current"] > 0
    assert 0 < stats["inactive_split.all.current"] <= stats["segment.all.current"]
    del tensors
    assert split() == 0


def test_waits_for_the_whole_gpu_are_counted(stall):
    side = torch.cuda.Stream()
    source = filled(100 * MIB, 1)
    torch.cuda.reset_accumulated_memory_stats()
    stall(side)
    with torch.cuda.stream(side):
        source.clone()
    empty(100 * MIB)
    stats = torch.cuda.memory_stats()
    assert (stats["num_alloc_retries"], stats["num_ooms"]) == (1, 0)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_stats()["num_sync_all_streams"] > stats["num_sync_all_streams"] > 0


def test_a_lazy_clone_shares_until_it_is_written():
    original = filled(MIB, 1)
    before = torch.cuda.memory_allocated()
    clone = original._lazy_clone()
    assert torch.cuda.memory_allocated() == before
    clone.copy_(torch.full((MIB,), 2, dtype=torch.uint8))
    assert (value_of(original), value_of(clone)) == (1, 2)
