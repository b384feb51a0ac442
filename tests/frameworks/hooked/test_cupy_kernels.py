"""These run kernels, so they need a real GPU. The limit is 1 GiB here."""

import cupy
import pytest
import torch
from checks import MIB, tag_at

pytestmark = pytest.mark.usefixtures("clean_gpu")


def test_cupy_and_pytorch_compute_in_turns():
    for _ in range(3):
        array = cupy.ones(600 * MIB, cupy.uint8)
        assert tag_at(array.data.ptr, "cuda:0") == "cupy"
        assert int(array.sum()) == array.size
        with pytest.raises(torch.OutOfMemoryError, match="cupy"):
            torch.empty(600 * MIB, dtype=torch.uint8, device="cuda")
        del array
        assert torch.ones(600 * MIB, dtype=torch.uint8, device="cuda").all()


def test_libraries_find_their_workspace():
    signal = cupy.random.default_rng(0).random((512, 512))
    cupy.testing.assert_allclose(cupy.fft.ifft2(cupy.fft.fft2(signal)).real, signal, atol=1e-9)
    cupy.testing.assert_allclose(signal @ cupy.eye(512), signal)
    assert bool((cupy.diff(cupy.sort(signal.ravel())) >= 0).all())


def test_streams_that_take_each_others_memory_compute_the_right_sums():
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(4)]
    count, sums = 50 * MIB, []
    for value in range(40):
        with streams[value % 4]:
            sums.append((cupy.full(count, value, cupy.int32) + 1).sum())
        torch.full((count,), -1, dtype=torch.int32, device="cuda")
    torch.cuda.synchronize()
    assert [int(each) for each in sums] == [count * (value + 1) for value in range(40)]


def test_a_graph_with_temporaries_replays_beside_pytorch():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        source = cupy.zeros(32 * MIB, cupy.int32)
        (source + 1) * 2  # Compiles the kernels.
        stream.begin_capture()
        result = (source + 1) * 2
        graph = stream.end_capture()
        for value in range(3):
            tensor = torch.full((400 * MIB,), 7, dtype=torch.uint8, device="cuda")
            source.fill(value)
            graph.launch()
            assert int(result.min()) == int(result.max()) == (value + 1) * 2
            assert tensor.amin() == tensor.amax() == 7
            del tensor
