"""These pass on the stand-in driver and on a GPU alike."""

import pytest
import torch
from checks import MIB
from gpu_bytes import empty, filled, value_of
from torch._inductor import cudagraph_trees

pytestmark = pytest.mark.usefixtures("clean_gpu")


def test_a_graph_keeps_its_memory_until_it_dies():
    source, graph = filled(16 * MIB, 1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = source
        for _ in range(20):
            result = result.clone()
    assert torch.cuda.memory_reserved() < 100 * MIB, "temporaries should be reused"

    torch.cuda.empty_cache()
    others = [filled(16 * MIB, 7) for _ in range(4)]
    source.copy_(filled(16 * MIB, 2))
    graph.replay()
    assert [value_of(tensor) for tensor in (result, *others)] == [2, 7, 7, 7, 7]

    del others
    with pytest.raises(torch.OutOfMemoryError):
        empty(220 * MIB)
    graph.replay()
    del graph, result  # The replay may not have run yet.
    empty(220 * MIB)


def test_older_tensors_dropped_in_a_capture_give_their_memory_back():
    source, graph = filled(MIB, 1), torch.cuda.CUDAGraph()
    gradients = [empty(50 * MIB) for _ in range(4)]
    with torch.cuda.graph(graph):
        gradients.clear()  # As zero_grad does.
        result = source.clone()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < 50 * MIB
    graph.replay()
    assert value_of(result) == 1


def test_a_side_stream_joins_a_capture():
    source, side, graph = filled(MIB, 1), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(side):
        source.clone()  # A free that has not been fenced when the stream joins.
    graph_stream = torch.cuda.Stream()
    with torch.cuda.stream(graph_stream):
        graph.capture_begin()
        first = source.clone()
        side.wait_stream(graph_stream)
        with torch.cuda.stream(side):
            second = first.clone()
        first.record_stream(side)
        del first
        graph_stream.wait_stream(side)
        result = second.clone()
        del second
        graph.capture_end()

    torch.cuda.empty_cache()
    others = [filled(MIB, 7) for _ in range(4)]
    graph.replay()
    assert [value_of(tensor) for tensor in (result, *others)] == [1, 7, 7, 7, 7]


def test_graphs_share_a_pool():
    source, pool = filled(30 * MIB, 1), torch.cuda.graph_pool_handle()
    graphs, results = [torch.cuda.CUDAGraph() for _ in range(10)], []
    for graph in graphs:
        with torch.cuda.graph(graph, pool=pool):
            results.append(source.clone()[:1000].clone())
    for graph, result in zip(graphs, results, strict=True):
        graph.replay()
        assert value_of(result) == 1


def test_out_of_memory_in_a_capture_leaves_it_valid():
    source, graph = filled(MIB, 1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(torch.OutOfMemoryError):
            empty(300 * MIB)
        result = source.clone()
    graph.replay()
    assert value_of(result) == 1


def test_a_mem_pool():
    reserved, pool = torch.cuda.memory_reserved(), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        inside = empty(10 * MIB)
    outside = empty(20 * MIB)
    assert sum(segment["allocated_size"] for segment in pool.snapshot()) == inside.nbytes
    assert pool.use_count() == 1
    del inside, outside, pool
    assert torch.cuda.memory_reserved() == reserved


def compiled(function, example):
    """What torch.compile(mode="reduce-overhead") wraps around the code that it generates."""

    def boxed(arguments):
        return function(arguments.pop())

    options = {"is_backward": False, "is_inference": True, "device_index": 0}
    no_traces = [None] * len(function(example))
    run = cudagraph_trees.cudagraphify_impl(boxed, [example], (), stack_traces=no_traces, **options)
    return lambda tensor: run([tensor])


@torch._inductor.config.patch({"triton.slow_path_cudagraph_asserts": True})
def test_torch_compiles_graph_trees_branch_after_a_replay(monkeypatch):
    # The trees copy their inputs with a kernel.
    monkeypatch.setattr(torch, "_foreach_copy_", lambda *lists: [*map(torch.Tensor.copy_, *lists)])
    size = 3 * MIB
    trunk = compiled(lambda x: [x.clone().clone(), x[:1000].clone(), x.clone()], empty(size))
    branches = [
        compiled(lambda x, step=step: [x.clone()[: size - step].clone()], empty(size))
        for step in (0, MIB)
    ]

    # Each branch is warmed up, recorded and replayed. The second starts after the trunk has begun
    # to replay, so the allocator must first be put back to the trunk's checkpoint.
    for value, branch in enumerate([branches[0]] * 3 + [branches[1]] * 3 + branches):
        torch.compiler.cudagraph_mark_step_begin()
        first, small, dropped = trunk(filled(size, value))
        del dropped
        (last,) = branch(filled(size, 100 + value))
        assert [value_of(tensor) for tensor in (first, small, last)] == [value, value, 100 + value]
        del first, small, last

    manager = cudagraph_trees.get_manager(0, create_if_none_exists=False)
    assert manager.debug_checkpointing_counter > 0
    assert torch.cuda.memory_reserved() < 100 * MIB
    cudagraph_trees.reset_cudagraph_trees()
