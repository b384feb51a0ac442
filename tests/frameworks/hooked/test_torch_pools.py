"""MemPool in all its forms. These pass on the stand-in driver and on a GPU alike."""

import ctypes
import gc

import pytest
import torch
from checks import LIMIT, MIB, live_bytes
from gpu_bytes import empty, filled, value_of

pytestmark = pytest.mark.usefixtures("clean_gpu")

ALIGNMENT = 512  # PyTorch wants more than the driver promises.


class Source:
    """An allocator of the user's own, as NCCL's and vLLM's are."""

    def __init__(self):
        self.segments, self._bases = {}, {}
        self._driver = ctypes.CDLL("libcuda.so.1")
        pointer, size, device = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
        self._callbacks = (
            ctypes.CFUNCTYPE(pointer, size, device, pointer)(self._allocate),
            ctypes.CFUNCTYPE(None, pointer, size, device, pointer)(self._free),
        )
        addresses = (ctypes.cast(callback, pointer).value for callback in self._callbacks)
        self.allocator = torch._C._cuda_customAllocator(*addresses)

    def has(self, tensor):
        return any(at <= tensor.data_ptr() < at + size for at, size in self.segments.items())

    def _allocate(self, size, *_):
        base = ctypes.c_void_p()
        if self._driver.cuMemAlloc_v2(ctypes.byref(base), ctypes.c_size_t(size + ALIGNMENT)) != 0:
            return None
        address = base.value + -base.value % ALIGNMENT
        self.segments[address], self._bases[address] = size, base
        return address

    def _free(self, address, *_):
        del self.segments[address]
        self._driver.cuMemFree_v2(self._bases.pop(address))


@pytest.fixture
def source():
    source = Source()
    yield source
    gc.collect()
    torch.cuda.empty_cache()
    assert not source.segments
    assert torch.cuda.memory_reserved() == 0


def test_a_pool_with_its_own_allocator_is_counted(source):
    ordinary, pool = filled(1000, 1), torch.cuda.MemPool(source.allocator)
    allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    with torch.cuda.use_mem_pool(pool):
        tensors = [filled(size, 2) for size in (1024, 30 * MIB)]
    assert all(map(source.has, tensors))
    assert not source.has(empty(1000))
    assert live_bytes("torch", "cuda:0") == ordinary.nbytes
    assert torch.cuda.memory_allocated() == allocated + 30 * MIB + 1024
    assert torch.cuda.memory_reserved() == reserved + sum(source.segments.values())
    assert {each["address"]: each["total_size"] for each in pool.snapshot()} == source.segments
    everything = torch.cuda.memory_snapshot()
    assert sum(each["total_size"] for each in everything) == torch.cuda.memory_reserved()

    address = tensors.pop().data_ptr()
    torch.cuda.empty_cache()
    with torch.cuda.use_mem_pool(pool):
        assert empty(30 * MIB).data_ptr() == address
    del pool
    assert value_of(tensors.pop()) == 2


def test_record_stream_holds_a_block_of_such_a_pool(source, stall):
    pool, side = torch.cuda.MemPool(source.allocator), torch.cuda.Stream()
    other, copy = filled(4 * MIB, 2), empty(4 * MIB)
    with torch.cuda.use_mem_pool(pool):
        tensor = filled(4 * MIB, 1)
        stall(side)
        with torch.cuda.stream(side):
            copy.copy_(tensor)
        tensor.record_stream(side)
        del tensor
        overwritten = [other.clone() for _ in range(8)]
    torch.cuda.current_stream().synchronize()
    side.synchronize()
    assert (value_of(copy), value_of(overwritten[0])) == (1, 2)


def test_no_split_gives_each_tensor_a_segment():
    pool = torch.cuda.MemPool(no_split=True)
    with torch.cuda.use_mem_pool(pool):
        tensors = [empty(2 * MIB) for _ in range(3)]
    assert {each["address"] for each in pool.snapshot()} == {each.data_ptr() for each in tensors}
    assert torch.cuda.memory_reserved() == sum(each["total_size"] for each in pool.snapshot())


@pytest.mark.parametrize("has_source", [False, True])
def test_a_pool_lends_its_free_blocks_on_a_shortage(source, has_source):
    pool = torch.cuda.MemPool(source.allocator if has_source else None, use_on_oom=True)
    with torch.cuda.use_mem_pool(pool):
        empty(100 * MIB)
    ballast = empty(LIMIT - (50 if has_source else 120) * MIB)
    borrowed = filled(100 * MIB, 1)
    assert (source.has(borrowed), value_of(borrowed)) == (has_source, 1)
    with pytest.raises(torch.OutOfMemoryError):
        empty(100 * MIB)
    del ballast


def test_a_pool_lends_the_gaps_between_its_tensors():
    pool = torch.cuda.MemPool(use_on_oom=True)
    with torch.cuda.use_mem_pool(pool):
        kept = [empty(MIB // 2) for _ in range(256)][::2]
    ballast = empty(LIMIT - 128 * MIB)
    borrowed = [filled(MIB // 2, 1) for _ in kept]
    assert torch.cuda.memory_allocated() == LIMIT
    with pytest.raises(torch.OutOfMemoryError):
        empty(MIB // 2)
    assert value_of(borrowed[-1]) == 1
    del ballast


def test_a_pools_own_allocator_that_runs_out_raises_pytorchs_error(source):
    pool = torch.cuda.MemPool(source.allocator)
    with torch.cuda.use_mem_pool(pool), pytest.raises(torch.OutOfMemoryError):
        empty(2 * torch.cuda.mem_get_info()[1])


@pytest.mark.parametrize("has_source", [False, True])
def test_use_mem_pool_in_a_capture(source, has_source):
    pool = torch.cuda.MemPool(source.allocator if has_source else None)
    with torch.cuda.use_mem_pool(pool):
        empty(20 * MIB)  # So the capture needs no call of an allocator written in Python.
    weights, graph = filled(8 * MIB, 1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with torch.cuda.use_mem_pool(pool):
            passing = weights.clone()
        result = passing.clone()
    assert source.has(passing) == has_source
    assert any(
        s["address"] <= passing.data_ptr() < s["address"] + s["total_size"] for s in pool.snapshot()
    )
    del passing

    torch.cuda.empty_cache()
    others = [filled(24 * MIB, 7) for _ in range(8)]
    weights.copy_(torch.full(weights.shape, 2, dtype=torch.uint8))
    graph.replay()
    assert [value_of(tensor) for tensor in (result, *others)] == [2] + [7] * 8


def test_a_capture_may_leave_its_pool_and_come_back(source):
    """As vLLM and SGLang do around symmetric memory."""
    pool, graph_pool = torch.cuda.MemPool(source.allocator), torch.cuda.graph_pool_handle()
    with torch.cuda.use_mem_pool(pool):
        empty(20 * MIB)
    weights, graph = filled(MIB * 2, 1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=graph_pool):
        first = weights.clone()
        torch._C._cuda_endAllocateToPool(0, graph_pool)
        with torch.cuda.use_mem_pool(pool):
            second = first.clone()
        torch._C._cuda_beginAllocateCurrentThreadToPool(0, graph_pool)
        result = second.clone()
    torch._C._cuda_releasePool(0, graph_pool)
    assert [source.has(tensor) for tensor in (first, second, result)] == [False, True, False]
    graph.replay()
    assert value_of(result) == 1


def test_a_graph_in_a_pool_with_its_own_allocator_returns_to_a_checkpoint(source):
    pool, stream = torch.cuda.MemPool(source.allocator), torch.cuda.Stream()
    with torch.cuda.stream(stream), torch.cuda.use_mem_pool(pool):
        empty(20 * MIB)
    weights, graph = filled(2 * MIB, 1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool.id, stream=stream):
        result = weights.clone()
    graph.replay()
    assert (source.has(result), value_of(result)) == (True, 1)

    address, allocated = result.data_ptr(), torch.cuda.memory_allocated()
    state = torch._C._cuda_getCheckpointState(0, pool.id)
    del result
    torch._C._cuda_setCheckpointPoolState(0, state, [], [])
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool.id, {address})
    assert torch.cuda.memory_allocated() == allocated
    torch._C._cuda_cudaCachingAllocator_raw_delete(address)


@pytest.mark.parametrize("has_source", [False, True])
def test_a_storage_comes_back_at_its_address(source, has_source):
    pool = torch.cuda.MemPool(source.allocator if has_source else None)
    with torch.cuda.use_mem_pool(pool):
        first, storage = empty(2 * MIB), empty(2 * MIB).untyped_storage()
    if hasattr(storage, "_resize_with_addr_"):
        address = storage.data_ptr()
        del first
        storage.resize_(0)
        with pytest.raises(NotImplementedError, match="outside a private pool"):
            storage._resize_with_addr_(2 * MIB, address)
        with torch.cuda.use_mem_pool(pool):
            storage._resize_with_addr_(2 * MIB, address)
        assert storage.data_ptr() == address
    assert torch.cuda.memory_allocated() >= storage.nbytes() == 2 * MIB
