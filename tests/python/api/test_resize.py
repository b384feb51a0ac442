import contextlib
import gc
import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import queued_work
from test_buffer import SILENT_VIEWS, VIEWS

import snugfit

MIB = 1 << 20


@pytest.fixture(params=["", "guard=on"])
def pool(request):
    return snugfit.Pool("host", "32MiB", options=request.param)


def filled(buffer):
    memoryview(buffer)[:] = random.randbytes(buffer.size)
    return buffer


@contextlib.contextmanager
def refused(pool, buffer, kind, code):
    before = buffer.address, bytes(buffer), pool.stats().live_bytes
    with pytest.raises(kind) as raised:
        yield
    assert getattr(raised.value, "code", None) == code
    assert (buffer.address, bytes(buffer), pool.stats().live_bytes) == before


def test_a_buffer_grows_from_nothing_and_shrinks_where_it_is(pool):
    buffer = pool.allocate(0, max_bytes="1GiB", tag="cache")
    address, contents = buffer.address, b""
    assert address != 0 and buffer.max_bytes == 1 << 30
    for size in (1, 5000, 28 * MIB, 3 * MIB + 1, 0, MIB):
        buffer.resize(size)
        assert (buffer.address, buffer.size, pool.stats().live_bytes) == (address, size, size)
        assert bytes(buffer).startswith(contents[:size])
        contents = bytes(filled(buffer))
    assert pool.holders() == [snugfit.Holder("cache", MIB, 1)]
    (block,) = (block for block in pool.snapshot().blocks if block.state == "live")
    assert block.max_bytes == 1 << 30
    pool.allocate("26MiB").free()
    buffer.free()


def test_an_ordinary_buffer_grows_only_into_free_room(pool):
    buffer, neighbour = filled(pool.allocate("4MiB")), pool.allocate("4MiB")
    assert buffer.max_bytes is None
    with refused(pool, buffer, snugfit.Error, "no_room_in_place"):
        buffer.resize("5MiB")
    with refused(pool, buffer, ValueError, "invalid_argument"):
        buffer.resize(0)
    neighbour.free()
    buffer.resize("3MiB")
    buffer.resize("4MiB")
    assert len(bytes(buffer)) == 4 * MIB


def test_an_empty_buffer_needs_max_bytes_to_grow(pool):
    buffer = pool.allocate(0)
    buffer.resize(0)
    with refused(pool, buffer, snugfit.Error, "no_room_in_place"):
        buffer.resize(1)


@pytest.mark.parametrize(
    ("size", "kind", "code"),
    [
        (64 * MIB + 1, ValueError, "past_max_bytes"),
        ("33MiB", snugfit.OutOfMemoryError, "out_of_memory"),
        (-1, ValueError, "invalid_argument"),
        ("much", ValueError, "invalid_argument"),
        (1.5, TypeError, None),
    ],
)
def test_a_bad_size_changes_nothing(pool, size, kind, code):
    buffer = filled(pool.allocate(1000, max_bytes="64MiB"))
    with refused(pool, buffer, kind, code):
        buffer.resize(size)
    buffer.resize(2000)


@pytest.mark.parametrize(("size", "max_bytes"), [(2, 1), (1, 0), (1, -1), (1, 2**64 - 1)])
def test_a_bad_max_bytes_is_a_value_error(pool, size, max_bytes):
    with pytest.raises(ValueError):
        pool.allocate(size, max_bytes=max_bytes)
    assert pool.stats().live_blocks == 0


@pytest.mark.parametrize("options", ["mode=regions", "allocator=direct"])
def test_max_bytes_needs_pages(options):
    with pytest.raises(snugfit.Error, match="max_bytes") as raised:
        snugfit.Pool(options=options).allocate(1, max_bytes=2)
    assert raised.value.code == "unsupported"


def test_a_freed_buffer_is_refused(pool):
    with pool.allocate(100, max_bytes=200) as buffer:
        pass
    with pytest.raises(ValueError, match="freed"):
        buffer.resize(50)
    assert buffer.size == 100


@pytest.mark.parametrize("size", [50, 4 * MIB])
def test_a_sleeping_buffer_is_refused(pool, size):
    group = pool.group()
    buffer = filled(pool.allocate(100, max_bytes="8MiB", group=group))
    with refused(pool, buffer, snugfit.Error, "failed_precondition"):
        group.sleep()
        try:
            buffer.resize(size)
        finally:
            group.wake()
    buffer.resize(size)


@pytest.mark.parametrize("view_of", VIEWS)
@pytest.mark.parametrize("size", [50, 200])
def test_a_view_stops_a_resize_while_it_lives(pool, view_of, size):
    buffer = filled(pool.allocate(100, max_bytes=200))
    view = view_of(buffer)
    with refused(pool, buffer, BufferError, None):
        buffer.resize(size)
    del view
    buffer.resize(size)
    assert len(view_of(buffer)) == size


@pytest.mark.parametrize("view_of", SILENT_VIEWS)
def test_a_silent_view_stops_a_resize_for_good(pool, view_of):
    buffer = pool.allocate(100, max_bytes=200)
    view_of(buffer)
    with pytest.raises(BufferError, match="frombuffer"):
        buffer.resize(50)


def test_a_shrink_leaves_queued_work_its_bytes(pool):
    stream = pool.stream()
    buffer = pool.allocate("16MiB", max_bytes="16MiB", stream=stream)
    queued_work.fill(buffer, stream, times=20)
    buffer.resize(100)
    pool.trim()
    other = pool.allocate("24MiB")
    np.frombuffer(other, np.uint8)[:] = 2
    assert bytes(buffer) == bytes([1]) * 100
    assert np.frombuffer(other, np.uint8).min() == 2


def in_the_midst_of_growing(pool, buffer, act):
    """Grows the buffer to 20 MiB, and acts on another thread while that collects garbage."""
    outcomes = []

    class Garbage:
        def __del__(self):
            with ThreadPoolExecutor(1) as thread:
                outcomes.append(thread.submit(act))

    gc.disable()
    try:
        garbage = Garbage()
        garbage.keeps = garbage, pool.allocate("20MiB")
        del garbage
        buffer.resize("20MiB")
    finally:
        gc.enable()
    return outcomes[0].result()


@pytest.mark.parametrize("view_of", VIEWS + SILENT_VIEWS)
def test_a_view_is_refused_during_a_resize(pool, view_of):
    buffer = pool.allocate(100, max_bytes="20MiB")
    with pytest.raises(BufferError, match="being resized"):
        in_the_midst_of_growing(pool, buffer, lambda: view_of(buffer))
    assert len(view_of(buffer)) == 20 * MIB


def test_a_second_resize_is_refused_and_a_free_follows_the_first(pool):
    buffer = pool.allocate(100, max_bytes="20MiB")
    with pytest.raises(snugfit.Error, match="being resized"):
        in_the_midst_of_growing(pool, buffer, lambda: buffer.resize(1))
    assert buffer.size == 20 * MIB
    buffer.resize(100)
    in_the_midst_of_growing(pool, buffer, buffer.free)
    assert buffer.freed and pool.stats().live_blocks == 0


def test_a_group_that_falls_asleep_during_a_resize_refuses_it(pool):
    group = pool.group()
    buffer = filled(pool.allocate(100, max_bytes="20MiB", group=group))
    with refused(pool, buffer, snugfit.Error, "failed_precondition"):
        try:
            in_the_midst_of_growing(pool, buffer, group.sleep)
        finally:
            group.wake()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_resize_can_use_the_buffer(pool):
    buffer = pool.allocate(100, max_bytes="20MiB")

    def fork():
        if child := os.fork():
            return os.waitpid(child, 0)[1]
        status = 1
        try:
            assert len(bytes(buffer)) == 100
            buffer.resize(200)
            status = 0
        finally:
            os._exit(status)

    assert in_the_midst_of_growing(pool, buffer, fork) == 0


def test_threads_that_resize_view_and_sleep_never_reach_unmapped_memory(pool):
    group = pool.group()
    buffer = pool.allocate(1, max_bytes="8MiB", group=group)
    memoryview(buffer)[0] = 7

    def resize():
        buffer.resize(random.randint(1, 8 * MIB))
        pool.trim()

    def touch():
        with memoryview(buffer) as view:
            pool.trim()
            view[-1] = view[0]
            assert view[0] == 7

    def nap():
        group.sleep()
        group.wake()

    actions = [resize, touch, nap]

    def work(seed):
        done, chance = set(), random.Random(seed)
        for action in chance.choices(actions, k=300):
            with contextlib.suppress(BufferError, snugfit.Error):
                action()
                done.add(action)
        return done

    with ThreadPoolExecutor(3) as threads:
        assert set().union(*threads.map(work, range(3))) == set(actions)
    group.wake()
    assert len(bytes(buffer)) == pool.stats().live_bytes
