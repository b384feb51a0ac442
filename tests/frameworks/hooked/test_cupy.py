"""CuPy beside PyTorch, by copies alone, since the stand-in driver runs no kernels."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import cupy_stand_in

# isort: split
import cupy
import numpy
import pytest
import torch
from checks import LIMIT, MIB, live_bytes, tag_at
from gpu_bytes import empty as empty_tensor

import snugfit

GPU = "cuda:0"


@pytest.fixture(autouse=True)
def clean_cupy(clean_gpu):
    yield
    assert cupy_stand_in.failures == []


def empty(size):
    return cupy.empty(size, cupy.uint8)


def filled(size, value):
    array = empty(size)
    array.data.memset_async(value, size, cupy.cuda.get_current_stream())
    return array


def copy(to, source):
    to.data.copy_from_device_async(source.data, to.size, cupy.cuda.get_current_stream())


def value_of(array):
    """The byte that the array is full of, once all work has finished."""
    torch.cuda.synchronize()
    host = numpy.empty(array.size, numpy.uint8)
    array.data.copy_to_host(host.ctypes.data, array.size)
    assert host.min() == host.max()
    return host[0]


def new_stream():
    return cupy.cuda.Stream(non_blocking=True)


def as_torchs(stream):
    external = torch.cuda.ExternalStream(stream.ptr)
    external.kept_alive = stream
    return external


def pool():
    return snugfit.hooks.shared_pool(GPU)


def test_arrays_are_counted_tagged_and_aligned():
    arrays = [empty(size) for size in (1, 700, 3 * MIB)]
    assert [array.data.ptr % 512 for array in arrays] == [0, 0, 0]
    assert tag_at(arrays[0].data.ptr, GPU) == "cupy"
    with snugfit.tag("mine"):
        arrays.append(empty(9))
    assert tag_at(arrays[-1].data.ptr, GPU) == "mine"
    assert empty(0).data.ptr == 0
    view = arrays[2][MIB:]
    del arrays
    assert live_bytes("cupy", GPU) == 3 * MIB
    del view
    assert live_bytes("cupy", GPU) == 0


def test_it_takes_turns_with_pytorch_and_each_raises_its_own_error():
    size = LIMIT * 3 // 4
    for _ in range(2):
        array = filled(size, 1)
        with pytest.raises(torch.OutOfMemoryError, match="1 block: cupy"):
            empty_tensor(size)
        del array
        tensor = empty_tensor(size)
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError) as refusal:
            empty(size)
        assert str(refusal.value).startswith(f"Out of memory allocating {size:,} bytes")
        assert "1 block: torch" in str(refusal.value)
        del tensor
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        empty(1 << 62)


def test_garbage_is_collected_before_a_refusal():
    gc.disable()
    try:
        for _ in range(3):
            cycle = [empty(LIMIT * 3 // 4)]
            cycle.append(cycle)
            del cycle
    finally:
        gc.enable()
    assert live_bytes("cupy", GPU) == LIMIT * 3 // 4


def test_the_default_pool_measures_caps_and_empties_ours():
    default = cupy.get_default_memory_pool()
    kept, _ = empty(4 * MIB), empty(64 * MIB).size
    assert default.used_bytes() == kept.size
    assert default.total_bytes() == pool().stats().held_bytes >= 68 * MIB
    assert default.n_free_blocks() > 0
    default.free_all_blocks()
    assert default.free_bytes() <= 2 * MIB
    default.set_limit(size=8 * MIB)
    try:
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit set to"):
            empty(5 * MIB)
        assert empty(4 * MIB).size + empty_tensor(64 * MIB).numel() == 68 * MIB
    finally:
        default.set_limit(size=0)


def test_each_gpu_has_its_own_pool():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        array = empty(MIB)
    assert tag_at(array.data.ptr, "cuda:1") == "cupy"


def test_a_stream_reuses_its_memory_without_a_wait(stall):
    waits = pool().stats().host_waits
    with new_stream() as stream:
        stall(as_torchs(stream))
        assert len({filled(LIMIT * 3 // 4, 1).data.ptr for _ in range(3)}) == 1
        assert pool().stats().host_waits == waits
        torch.cuda.synchronize()


@pytest.mark.parametrize("size", [1000, LIMIT * 2 // 5])
def test_no_other_stream_gets_memory_that_an_undeclared_reader_still_needs(stall, size):
    owner, reader, taker = new_stream(), new_stream(), new_stream()
    with owner:
        source, result = filled(size, 1), empty(size)
    owner.synchronize()
    stall(as_torchs(reader))
    with reader:
        copy(result, source)
    del source
    with taker:
        taken = filled(size, 2)
    taker.synchronize()
    assert (value_of(result), value_of(taken)) == (1, 2)


def test_arrays_outlive_their_streams():
    arrays = []
    for value in range(50):
        with new_stream():
            arrays.append(filled(LIMIT // 5, value))
        del arrays[:-3]
    assert [value_of(array) for array in arrays] == [47, 48, 49]


def test_the_per_thread_streams_of_two_threads_share_nothing(stall):
    size = 8 * MIB
    gate, result = new_stream(), empty(size)
    stall(as_torchs(gate))

    def overwrite():
        with cupy.cuda.Stream.ptds as stream:
            filled(size, 2)
            stream.synchronize()

    with cupy.cuda.Stream.ptds as stream:
        source = filled(size, 1)
        stream.synchronize()
        stream.wait_event(gate.record())
        copy(result, source)
        del source
    in_a_thread(overwrite)
    assert value_of(result) == 1


def capture(stream, body):
    with stream:
        stream.begin_capture()
        try:
            body()
        finally:
            graph = stream.end_capture()
    return graph


def fill_the_pool(value):
    arrays = []
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        while True:
            arrays.append(filled(8 * MIB, value))
    return arrays


def in_a_thread(body):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(body).result()


@pytest.mark.parametrize("on", [lambda body: body(), in_a_thread])
def test_a_graph_keeps_its_memory_until_it_dies(on):
    size, stream = 32 * MIB, new_stream()
    older, results = [filled(size, 1)], [empty(size), empty(size)]
    torch.cuda.synchronize()

    def body():
        copy(results[0], older.pop())
        for _ in range(20):  # Together they would pass the limit.
            copy(results[1], filled(size, 2))

    graph = on(lambda: capture(stream, body))
    with stream:
        others = fill_the_pool(3)
        graph.launch()
    assert [value_of(array) for array in results] == [1, 2]
    assert {value_of(array) for array in others} == {3}
    del graph, others
    results.clear()
    assert empty_tensor(LIMIT - 8 * MIB).numel()


def test_another_threads_temporaries_are_no_part_of_a_capture():
    def work():
        with new_stream():
            addresses.update(empty(LIMIT // 8).data.ptr for _ in range(20))

    addresses = set()
    capture(new_stream(), lambda: in_a_thread(work))
    assert len(addresses) == 1


@pytest.mark.parametrize("taker", ["cupy", "torch", "capture"])
def test_a_dropped_graphs_launch_is_waited_for(stall, taker):
    size, stream = LIMIT * 3 // 4, new_stream()
    graph = capture(stream, lambda: filled(size, 1))
    stall(as_torchs(stream))
    graph.launch(stream)
    del graph
    take = {"cupy": empty, "torch": empty_tensor}.get(taker)
    assert (take(size) if take else capture(stream, lambda: filled(size, 1))) is not None


def test_streams_and_errors_can_still_be_pickled():
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError) as refusal:
        empty(2 * LIMIT)
    stream, error = pickle.loads(pickle.dumps([cupy.cuda.get_current_stream(), refusal.value]))
    assert (stream.ptr, str(error)) == (0, str(refusal.value))


def test_a_stream_that_joins_a_capture_is_part_of_it():
    stream, side, result = new_stream(), new_stream(), empty(32 * MIB)

    def body():
        side.wait_event(stream.record())
        with side:
            copy(result, filled(result.size, 1))
        stream.wait_event(side.record())

    graph = capture(stream, body)
    with side:
        others = fill_the_pool(2)
    torch.cuda.synchronize()
    graph.launch(stream)
    assert value_of(result) == 1
    assert {value_of(array) for array in others} == {2}


def test_a_capture_can_have_the_memory_of_its_warm_up(stall):
    stream, result = new_stream(), empty(MIB)

    def body():
        copy(result, filled(LIMIT * 3 // 4, 1))

    stall(as_torchs(stream))
    with stream:
        body()
        result.data.memset_async(0, MIB, stream)
    capture(stream, body).launch(stream)
    assert value_of(result) == 1


def test_pytorch_does_not_break_a_capture_that_has_allocated_nothing():
    first, second, stream = torch.cuda.Stream(), torch.cuda.Stream(), new_stream()
    result = empty(MIB)

    def body():
        for each in (first, second, first, second):
            with torch.cuda.stream(each):
                empty_tensor(16 * MIB)
        result.data.memset_async(1, MIB, stream)

    capture(stream, body).launch(stream)
    assert value_of(result) == 1


@pytest.mark.filterwarnings("ignore:ExternalStream")  # CuPy 13 has nothing else.
def test_arrays_in_a_capture_of_pytorchs_stay_with_its_graph():
    graph, result = torch.cuda.CUDAGraph(), empty(32 * MIB)
    with torch.cuda.graph(graph):
        stream = cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream)
        with stream:
            copy(result, filled(result.size, 1))
    with stream:
        others = fill_the_pool(2)
    torch.cuda.synchronize()
    graph.replay()
    assert value_of(result) == 1
    assert {value_of(array) for array in others} == {2}


def test_a_capture_that_is_refused_or_runs_out_leaves_none_announced():
    with pytest.raises(RuntimeError, match="default") as refusal:
        cupy.cuda.Stream.null.begin_capture()
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        capture(new_stream(), lambda: empty(2 * LIMIT))
    empty(64 * MIB)
    assert pool().trim(wait=True) >= 64 * MIB
    del refusal  # Its traceback held the announcement until here.
