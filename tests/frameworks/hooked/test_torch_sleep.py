"""snugfit.torch.group. These pass on the stand-in driver and on a GPU alike."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from checks import LIMIT, MIB, tag_at
from gpu_bytes import empty, filled, value_of

import snugfit

pytestmark = pytest.mark.usefixtures("clean_gpu")


@pytest.fixture
def group(request):
    return snugfit.torch.group(request.node.name)


def test_tensors_sleep_and_wake_at_their_addresses(group):
    with group as entered:
        weights = [filled(size, number) for number, size in enumerate((1000, 3 * MIB, 200 * MIB))]
    outside = filled(1000, 7)
    addresses = [tensor.data_ptr() for tensor in weights]
    assert entered is group is snugfit.torch.group(group.name)
    assert tag_at(addresses[0], "cuda:0") == group.name

    free_bytes = torch.cuda.mem_get_info()[0]
    for _ in range(2):
        group.sleep()
    assert group.asleep
    assert torch.cuda.mem_get_info()[0] >= free_bytes + 200 * MIB
    assert torch.cuda.memory_reserved() <= 2 * MIB
    assert sum(each["total_size"] for each in torch.cuda.memory_snapshot()) <= 2 * MIB
    assert value_of(filled(LIMIT - 16 * MIB, 8)) == 8

    for _ in range(2):
        group.wake()
    assert not group.asleep
    assert [tensor.data_ptr() for tensor in weights] == addresses
    assert [value_of(tensor) for tensor in (*weights, outside)] == [0, 1, 2, 7]


def test_a_graph_replays_after_its_weights_and_its_pool_have_slept(group):
    graph = torch.cuda.CUDAGraph()
    with group:
        weights = filled(60 * MIB, 1)
        with torch.cuda.graph(graph):
            result = weights.clone().clone()
    for value in (2, 3):
        graph.replay()  # The sleep must wait for it.
        group.sleep()
        assert torch.cuda.memory_reserved() <= 2 * MIB  # The random generator's state.
        filled(LIMIT - 16 * MIB, 9)
        group.wake()
        torch.cuda.empty_cache()
        assert value_of(result) == value - 1
        weights.copy_(torch.full(weights.shape, value, dtype=torch.uint8))
        graph.replay()
        assert value_of(result) == value


def test_a_graph_from_outside_reads_weights_that_were_loaded_anew(group):
    with group:
        weights = filled(8 * MIB, 1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = weights.clone()
    group.sleep(keep_contents=False)
    group.wake()
    weights.copy_(filled(8 * MIB, 2))
    graph.replay()
    assert value_of(result) == 2


def test_a_wake_that_does_not_fit_leaves_all_asleep(group):
    graph = torch.cuda.CUDAGraph()
    with group:
        weights = filled(80 * MIB, 1)
        with torch.cuda.graph(graph):
            result = weights.clone()
    graph.replay()
    group.sleep()
    ballast = empty(130 * MIB)
    with pytest.raises(torch.OutOfMemoryError, match=r"(?s)^CUDA out of memory.*Cause"):
        group.wake()
    assert group.asleep
    assert torch.cuda.memory_reserved() < 140 * MIB
    del ballast
    group.wake()
    assert value_of(weights) == value_of(result) == 1


def test_groups_nest_and_belong_to_their_thread(group):
    inner = snugfit.torch.group(f"inside {group.name}")
    with group:
        with inner:
            cache = filled(20 * MIB, 1)
        weights = filled(20 * MIB, 2)
        with ThreadPoolExecutor(1) as thread:
            other = thread.submit(filled, 20 * MIB, 3).result()
    inner.sleep()
    assert (value_of(weights), group.asleep) == (2, False)
    group.sleep()
    inner.wake()
    assert (value_of(cache), value_of(other)) == (1, 3)
    group.wake()


def test_a_sleeping_group_takes_no_tensor_but_lets_them_go(group):
    with group:
        dropped, kept = filled(100 * MIB, 1), filled(MIB, 2)
    group.sleep()
    with group, pytest.raises(RuntimeError, match="asleep"):
        empty(1000)
    del dropped
    group.wake()
    assert value_of(kept) == 2
    assert torch.cuda.memory_reserved() < 50 * MIB


def test_a_group_sleeps_even_where_it_has_no_memory(group):
    group.sleep()
    assert group.asleep
    with group, pytest.raises(RuntimeError, match="asleep"):
        empty(1000)
    group.wake()
    with group:
        empty(1000)


def test_tensors_that_outlive_their_graph_or_pool_still_sleep(group):
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.MemPool()
    with group:
        with torch.cuda.use_mem_pool(pool):
            pooled = filled(40 * MIB, 1)
        with torch.cuda.graph(graph):
            result = pooled.clone()
            empty(120 * MIB)
    graph.replay()
    del graph, pool
    assert value_of(filled(160 * MIB, 2)) == 2, "the dead graph's free memory should come back"

    group.sleep()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0
    group.wake()
    assert value_of(pooled) == value_of(result) == 1
    del pooled, result
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


def test_a_graph_that_dies_asleep_leaves_nothing(group):
    source, graph = filled(20 * MIB, 1), torch.cuda.CUDAGraph()
    with group, torch.cuda.graph(graph):
        result = source.clone()
    graph.replay()
    group.sleep()
    del graph
    torch.cuda.empty_cache()
    group.wake()
    assert value_of(result) == 1
    del source, result
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


def test_no_sleep_during_a_capture(group):
    with group:
        weights = filled(MIB, 1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(RuntimeError, match="capture"):
            group.sleep()
        result = weights.clone()
    graph.replay()
    assert value_of(result) == 1


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_group_spans_gpus(group):
    with group:
        tensors = filled(MIB, 1), filled(MIB, 2).to("cuda:1")
    group.sleep()
    assert torch.cuda.memory_reserved(0) == torch.cuda.memory_reserved(1) == 0
    group.wake()
    assert [value_of(tensor) for tensor in tensors] == [1, 2]


@pytest.mark.parametrize(("name", "error"), [("", ValueError), (1, TypeError)])
def test_a_group_needs_a_name(name, error):
    with pytest.raises(error):
        snugfit.torch.group(name)
