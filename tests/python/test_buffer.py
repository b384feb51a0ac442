import gc
import weakref

import numpy as np
import pytest

import snugfit

VIEWS = [memoryview, np.from_dlpack, lambda buffer: np.frombuffer(buffer, np.uint8)]


@pytest.fixture
def pool():
    return snugfit.Pool("host", "16MiB")


def test_a_buffer_is_freed_by_call_by_with_and_by_collection(pool):
    called = pool.allocate(1)
    called.free()
    called.free()
    with pool.allocate(2) as scoped:
        assert pool.stats().live_bytes == 2
    pool.allocate(4)
    assert called.freed and scoped.freed
    assert pool.stats().live_bytes == 0
    with pytest.raises(ValueError, match="freed"):
        _ = called.address


@pytest.mark.parametrize("view_of", VIEWS)
def test_a_view_shares_the_bytes_and_blocks_the_free(pool, view_of):
    buffer = pool.allocate(100)
    view = view_of(buffer)
    view[7] = 42
    assert np.asarray(view).ctypes.data == buffer.address
    assert (len(view), bytes(buffer)[7]) == (100, 42)
    with pytest.raises(BufferError, match="view"):
        buffer.free()
    assert not buffer.freed
    del view
    buffer.free()
    assert pool.stats().live_bytes == 0
    with pytest.raises((BufferError, ValueError), match="freed"):
        view_of(buffer)


@pytest.mark.parametrize("view_of", VIEWS)
def test_a_view_outlasts_the_with_block(pool, view_of):
    with pool.allocate(100) as buffer:
        view = view_of(buffer)
    assert pool.stats().live_bytes == 100
    del view
    assert pool.stats().live_bytes == 0


@pytest.mark.parametrize("view_of", VIEWS)
def test_a_view_keeps_the_buffer_and_the_pool_alive(view_of):
    view = view_of(snugfit.Pool("host", "16MiB").allocate(1 << 20))
    gc.collect()
    view[-1] = 9
    assert view[-1] == 9


def test_a_consumer_that_keeps_only_the_exporter_counts_as_a_view(pool):
    buffer = pool.allocate(8)
    with memoryview(buffer) as view:
        exporter = view.obj
    with pytest.raises(BufferError, match="view"):
        buffer.free()
    del exporter
    buffer.free()


def test_the_pool_goes_with_its_last_buffer():
    pool = snugfit.Pool()
    buffer, watcher = pool.allocate(8), weakref.ref(pool)
    del pool
    assert watcher() is not None
    del buffer
    assert watcher() is None


@pytest.mark.parametrize("view_of", VIEWS)
def test_an_empty_buffer_has_an_empty_view(pool, view_of):
    assert len(view_of(pool.allocate(0))) == 0


def test_an_unused_dlpack_capsule_lets_go(pool):
    buffer = pool.allocate(8)
    buffer.__dlpack__()
    buffer.__dlpack__(max_version=(1, 1))
    buffer.free()


def test_invented_addresses_are_never_shared():
    buffer = snugfit.Pool("simulated").allocate(8)
    for view_of in (memoryview, np.from_dlpack):
        with pytest.raises(BufferError):
            view_of(buffer)
    assert not hasattr(buffer, "__cuda_array_interface__")


def test_the_guard_reports_damage_at_the_free():
    buffer = snugfit.Pool(options="guard=on").allocate(100, tag="victim")
    np.lib.stride_tricks.as_strided(np.frombuffer(buffer, np.uint8), (101,))[100] = 1
    with pytest.raises(snugfit.Error, match="victim") as raised:
        buffer.free()
    assert raised.value.code == "corruption"
