"""PyTorch's stream contract, on the stand-in driver and on a GPU alike.

A freed block is reused at once on its own stream. It reaches another, or is unmapped, only once all
that was queued at its free has finished. The host waits for that only if a request needs it.
"""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from checks import MIB
from gpu_bytes import empty, filled, value_of
from torch.cuda import Stream

pytestmark = pytest.mark.usefixtures("clean_gpu")
on = torch.cuda.stream
SIZE = 8 * MIB


def test_a_fork_and_join_needs_no_record_stream(stall):
    main, reader, writer = torch.cuda.current_stream(), Stream(), Stream()
    copy, twos, source = empty(SIZE), filled(SIZE, 2), filled(SIZE, 1)
    reader.wait_stream(main)
    writer.wait_stream(main)
    stall(reader)
    with on(reader):
        copy.copy_(source)
    del source
    with on(writer):
        others = [twos.clone() for _ in range(4)]
    writer.synchronize()
    main.wait_stream(reader)
    assert [value_of(tensor) for tensor in (copy, *others)] == [1, 2, 2, 2, 2]


def directly(function):
    function()


def in_a_thread_that_never_allocates(function):
    with ThreadPoolExecutor(1) as thread:
        thread.submit(function).result()


@pytest.mark.parametrize("call", [directly, in_a_thread_that_never_allocates])
@pytest.mark.parametrize("in_mem_pool", [False, True], ids=["default_pool", "mem_pool"])
def test_a_tensor_dropped_by_its_reader_reaches_no_other_stream(stall, in_mem_pool, call):
    pool = torch.cuda.MemPool() if in_mem_pool else None

    def routed():
        return torch.cuda.use_mem_pool(pool) if pool else contextlib.nullcontext()

    def read_and_drop():
        with on(reader):
            copy.copy_(sources.pop())

    reader, writer, copy, twos = Stream(), Stream(), empty(SIZE), filled(SIZE, 2)
    with routed(), on(Stream()):
        sources = [filled(SIZE, 1)]
    stall(reader)
    call(read_and_drop)
    with routed(), on(writer):
        others = [twos.clone() for _ in range(4)]
    writer.synchronize()
    reader.synchronize()
    assert [value_of(tensor) for tensor in (copy, *others)] == [1, 2, 2, 2, 2]


def test_a_block_is_reused_at_once_on_its_own_stream(stall):
    """As in FSDP, a side stream allocates and waits, and the reader is current at the free."""
    compute, gather, result = torch.cuda.current_stream(), Stream(), empty(1024)
    with on(gather):
        empty(40 * MIB)  # A GPU's driver may itself wait when it maps memory.
    stall(compute)
    addresses, reserved = set(), set()
    for _ in range(32):
        with on(gather):
            parameters = empty(40 * MIB)
        compute.wait_stream(gather)
        result.copy_(parameters[:1024])
        gather.wait_stream(compute)
        addresses.add(parameters.data_ptr())
        reserved.add(torch.cuda.memory_reserved())
        del parameters
    assert len(addresses) == len(reserved) == 1
    assert not compute.query(), "the host should have stayed ahead"


def read_and_drop_on_a_stalled_stream(stall, size):
    """The reader, and where it will put its copy of the tensor's last bytes, which are ones."""
    reader, copy, source = Stream(), empty(1024), empty(size)
    source[-1024:].copy_(torch.ones(1024, dtype=torch.uint8))
    stall(reader)
    with on(reader):
        copy.copy_(source[-1024:])
    return reader, copy


def test_the_host_waits_where_a_request_would_otherwise_fail(stall):
    twos = filled(SIZE, 2)
    reader, copy = read_and_drop_on_a_stalled_stream(stall, 160 * MIB)
    with on(Stream()):
        for piece in empty(160 * MIB).split(SIZE):
            piece.copy_(twos)
        assert value_of(piece) == 2
    reader.synchronize()
    assert value_of(copy) == 1


def test_empty_cache_unmaps_nothing_under_a_reader(stall):
    reader, copy = read_and_drop_on_a_stalled_stream(stall, 100 * MIB)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < 100 * MIB
    reader.synchronize()
    assert value_of(copy) == 1
