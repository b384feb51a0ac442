import asyncio
import contextvars
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import LIMIT, MIB, live_bytes, tag_at

import snugfit


def test_arrays_come_and_go():
    before = live_bytes("numpy")
    array = np.arange(1000, dtype=np.int64)
    assert tag_at(array.ctypes.data) == "numpy"
    assert live_bytes("numpy") == before + 8000
    del array
    assert live_bytes("numpy") == before


def test_other_threads_and_contexts_use_the_pool():
    with ThreadPoolExecutor(1) as thread:
        arrays = [thread.submit(np.ones, 10).result(), contextvars.Context().run(np.ones, 10)]
    assert [tag_at(array.ctypes.data) for array in arrays] == ["numpy", "numpy"]


def test_the_users_tag_wins():
    with snugfit.tag("mine"):
        array = np.ones(10)
    assert tag_at(array.ctypes.data) == "mine"


def test_a_tag_follows_its_task():
    async def make(name):
        with snugfit.tag(name):
            await asyncio.sleep(0)
            return np.ones(10)

    async def untagged():
        return np.ones(10)

    async def main():
        return await asyncio.gather(make("first"), make("second"), untagged())

    tags = [tag_at(array.ctypes.data) for array in asyncio.run(main())]
    assert tags == ["first", "second", "numpy"]


@pytest.mark.parametrize("size", [1, 5000, 40 * MIB + 123])
def test_zeros_clears_reused_memory_and_nothing_else(size):
    before, dirty, after = (np.full(size, 7, np.uint8) for _ in range(3))
    address = dirty.ctypes.data
    del dirty
    zeros = [np.zeros(size, np.uint8) for _ in range(2)]
    assert size == 1 or address in [array.ctypes.data for array in zeros]
    assert not any(array.any() for array in zeros)
    assert before.min() == after.min() == 7


def test_resizing_keeps_the_contents():
    before = live_bytes("numpy")
    array = np.arange(1000, dtype=np.int64)
    for size in (500_000, 10, 0):
        array.resize(size, refcheck=False)
        assert array[:10].tolist() == list(range(min(size, 10)))
        assert live_bytes("numpy") == before + max(8 * size, 1)
    assert np.fromiter(iter(range(100_000)), np.int64).sum() == sum(range(100_000))


def test_small_steps_of_growth_rarely_move_an_array():
    array, addresses = np.zeros(0, np.uint8), set()
    for step in range(1, 201):
        array.resize(step * 500_000, refcheck=False)
        addresses.add(array.ctypes.data)
    assert len(addresses) < 10


def test_a_hemmed_in_array_moves_with_its_tag_and_needs_room_only_for_its_growth():
    before, size = live_bytes("numpy"), LIMIT * 5 // 8 + 123
    with snugfit.tag("mine"):
        array = np.full(size, 5, np.uint8)
    address, neighbour = array.ctypes.data, np.full(8 * MIB, 6, np.uint8)
    array.resize(size + 16 * MIB, refcheck=False)
    assert array.ctypes.data != address and tag_at(array.ctypes.data) == "mine"
    assert live_bytes("numpy") == before + array.size + neighbour.size
    assert array[:size].min() == array[:size].max() == 5 and not array[size:].any()

    # Moved pages, and those that take their place, are cleared like any others.
    del array
    zeros = [np.zeros(40 * MIB, np.uint8) for _ in range(5)]
    assert not any(array.any() for array in zeros)
    assert neighbour.min() == neighbour.max() == 6


def test_at_the_limit_growing_fails_harmlessly_and_shrinking_works():
    array = np.full(LIMIT * 3 // 4, 5, np.uint8)
    before, pool = live_bytes("numpy"), snugfit.hooks.shared_pool("host")
    with pytest.raises(MemoryError):
        array.resize(LIMIT + 1, refcheck=False)
    assert live_bytes("numpy") == before
    failures = pool.stats().failure_count
    array.resize(LIMIT // 2, refcheck=False)
    assert (live_bytes("numpy"), pool.stats().failure_count) == (before - LIMIT // 4, failures)
    assert array.min() == array.max() == 5


def test_passing_the_limit_raises_numpys_error_with_the_explanation():
    with pytest.raises(
        MemoryError, match=r"(?s)^Unable to allocate 512.*snugfit: .*Cause"
    ) as caught:
        np.empty(2 * LIMIT, np.uint8)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert np.ones(MIB).sum() == MIB
