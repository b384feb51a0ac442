import ctypes
import gc
import io
import types
import weakref

import numpy as np
import pytest
import queued_work

import snugfit


def frombuffer(buffer):
    return np.frombuffer(buffer, np.uint8)


def ctypes_array(buffer):
    return (ctypes.c_uint8 * len(memoryview(buffer))).from_buffer(buffer)


def ndarray(buffer):
    return np.ndarray(len(memoryview(buffer)), np.uint8, buffer=buffer)


def ndarray_of_a_released_memoryview(buffer):
    with memoryview(buffer) as view:
        return ndarray(view)


def recarray(buffer):
    return np.recarray(buffer.size, [("byte", np.uint8)], buf=buffer).byte


def array_interface(buffer):
    data = memoryview(buffer)
    interface = {"version": 3, "shape": data.shape, "typestr": "|u1", "data": data}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


# These say when they are done.
VIEWS = [
    memoryview,
    np.from_dlpack,
    frombuffer,
    ctypes_array,
    ndarray_of_a_released_memoryview,
    array_interface,
]
# These keep the buffer object instead.
SILENT_VIEWS = [ndarray, recarray]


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


@pytest.mark.parametrize("view_of", SILENT_VIEWS)
@pytest.mark.parametrize("end", [snugfit.Buffer.free, snugfit.Buffer.__exit__])
def test_a_silent_view_keeps_the_memory_as_long_as_the_object(pool, view_of, end):
    buffer = pool.allocate(100)
    views = [view_of(buffer), view_of(buffer)]
    views[0][0] = 7
    end(buffer)
    assert buffer.freed
    del buffer
    memoryview(pool.allocate(100))[0] = 9
    assert (views[1][0], pool.stats().live_bytes) == (7, 100)
    del views
    assert pool.stats().live_bytes == 0


def test_a_silent_view_hides_no_other_from_free(pool):
    buffer = pool.allocate(100)
    ndarray(buffer)
    with memoryview(buffer), pytest.raises(BufferError, match="view"):
        buffer.free()


@pytest.mark.parametrize("view_of", [*VIEWS, *SILENT_VIEWS, np.asarray])
def test_a_view_keeps_its_group_awake(pool, view_of):
    group = pool.group()
    view = view_of(pool.allocate(100, group=group))
    with pytest.raises(BufferError, match="view"):
        group.sleep()
    del view
    group.sleep()
    assert group.asleep


def test_copying_in_and_out_leaves_no_view(pool):
    group = pool.group()
    buffer, copy = pool.allocate(4, group=group), io.BytesIO()
    io.BytesIO(b"data").readinto(buffer)
    copy.write(buffer)
    assert bytes(buffer) == copy.getvalue() == b"data"
    group.sleep()
    group.wake()
    buffer.free()
    assert pool.stats().live_bytes == 0


@pytest.mark.parametrize("view_of", VIEWS + SILENT_VIEWS)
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


@pytest.mark.parametrize("size", [0, 100, 16 << 20])
def test_a_dlpack_copy_needs_no_room_in_the_pool_and_keeps_nothing(pool, size):
    buffer = pool.allocate(size)
    frombuffer(buffer)[:] = 7
    copy = np.from_dlpack(buffer, copy=True)
    frombuffer(buffer)[:] = 8
    buffer.free()
    assert pool.stats().live_bytes == 0
    assert copy.flags.writeable and copy.tobytes() == bytes([7]) * size
    with pytest.raises(ValueError, match="freed"):
        np.from_dlpack(buffer, copy=True)


@pytest.mark.parametrize(("copy", "flags"), [(True, 2), (False, 0), (None, 0)])
def test_only_a_dlpack_copy_has_the_flag_of_one(pool, copy, flags):
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer_in = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    buffer = pool.allocate(8)
    capsule = buffer.__dlpack__(copy=copy, max_version=(1, 1))
    tensor = (ctypes.c_uint64 * 5).from_address(pointer_in(capsule, b"dltensor_versioned"))
    assert (tensor[3], tensor[4] != buffer.address) == (flags, bool(copy))
    assert pointer_in(buffer.__dlpack__(copy=copy), b"dltensor")


def test_a_dlpack_copy_waits_for_the_stream_and_refuses_a_sleeping_buffer(pool):
    group, stream = pool.group(), pool.stream()
    buffer = pool.allocate("8MiB", group=group, stream=stream)
    queued_work.fill(buffer, stream)
    copy = np.from_dlpack(buffer, copy=True)
    group.sleep()
    assert copy.all()
    with pytest.raises(BufferError, match="asleep"):
        np.from_dlpack(buffer, copy=True)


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
