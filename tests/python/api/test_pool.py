import ctypes
import dataclasses
import gc
import pickle
import subprocess
import sys
import threading
import time

import pytest
from samples import GIB, MIB

import snugfit


def test_statistics_follow_the_buffers():
    pool = snugfit.Pool(device="host", limit="64MiB")
    first, second = pool.allocate(1000), pool.allocate("3MiB", alignment=1 << 16)
    assert (first.size, first.address % 256, second.address % (1 << 16)) == (1000, 0, 0)
    second.free()
    stats = pool.stats()
    assert (stats.live_bytes, stats.peak_live_bytes) == (1000, 1000 + 3 * MIB)
    assert stats.limit_bytes == 64 * MIB
    assert stats.peak_held_bytes >= stats.held_bytes >= 3 * MIB
    assert stats.driver_calls > 0
    pool.reset_peaks()
    assert pool.stats().peak_live_bytes == 1000
    first.free()
    assert pool.trim() == stats.held_bytes
    assert pool.stats().held_bytes == 0


def test_out_of_memory_explains_itself_and_leaves_the_pool_usable():
    pool = snugfit.Pool("simulated", 8 * GIB)
    weights = pool.allocate(6 * GIB, tag="weights")
    with pytest.raises(snugfit.OutOfMemoryError, match="weights") as raised:
        pool.allocate(3 * GIB)
    error = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(error, MemoryError)
    assert (error.cause, error.requested_bytes) == ("too_much_live_data", 3 * GIB)
    assert (error.live_bytes, error.limit_bytes) == (6 * GIB, 8 * GIB)
    weights.free()
    assert pool.allocate(8 * GIB).size == 8 * GIB


def test_a_request_larger_than_any_hole_succeeds_unless_regions_are_chosen():
    def fragment(options):
        pool = snugfit.Pool("simulated", "8GiB", options=options)
        kept = [pool.allocate(GIB) for _ in range(8)][::2]
        return pool.allocate(4 * GIB), kept

    assert fragment("")[0].size == 4 * GIB
    with pytest.raises(snugfit.OutOfMemoryError, match="fragmentation"):
        fragment("mode=regions,preallocate=on")


@pytest.mark.parametrize(
    "arguments", [(-1,), (1 << 64,), (1 << 63,), (8, 3), (8, -256), ("lots",)], ids=str
)
def test_a_bad_request_is_a_value_error(arguments):
    pool = snugfit.Pool("simulated")
    with pytest.raises(ValueError) as raised:
        pool.allocate(*arguments)
    assert isinstance(raised.value, snugfit.Error)
    assert pool.stats().live_bytes == 0


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ({"device": "hots"}, "hots"),
        ({"limit": "8 parsecs"}, "parsecs"),
        ({"limit": -1}, "limit"),
        ({"limit": 0}, "limit"),
        ({"limit": ""}, "limit"),
        ({"limit": "1GiB,guard=on"}, "limit"),
        ({"options": "gaurd=on"}, "guard"),
        ({"trace": "/no/such/folder/run.csv"}, "/no/such/folder"),
    ],
)
def test_a_bad_pool_names_the_cause(arguments, phrase):
    with pytest.raises(snugfit.Error, match=phrase):
        snugfit.Pool(**arguments)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("device", lambda pool: snugfit.Pool(0)),
        ("limit", lambda pool: snugfit.Pool(limit=8e9)),
        ("options", lambda pool: snugfit.Pool(options={"guard": "on"})),
        ("nbytes", lambda pool: pool.allocate(1e6)),
        ("tag", lambda pool: pool.allocate(8, tag=3)),
        ("stream", lambda pool: pool.allocate(8, stream=0)),
        ("group", lambda pool: pool.allocate(8, group="weights")),
        ("stream", lambda pool: pool.allocate(8).record_use(0)),
        ("other", lambda pool: pool.stream().wait_for(None)),
        ("name", lambda pool: snugfit.tag(None).__enter__()),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(name, call):
    with pytest.raises(TypeError, match=f"^{name} must be a"):
        call(snugfit.Pool("simulated"))


def test_the_environment_overrides_the_arguments(monkeypatch):
    monkeypatch.setenv("SNUGFIT_CONF", "limit=32MiB")
    assert snugfit.Pool("simulated", "1GiB").stats().limit_bytes == 32 * MIB


def test_a_snapshot_lists_blocks_by_tag():
    pool = snugfit.Pool("simulated")
    with snugfit.tag("outer"):
        with snugfit.tag("inner"):
            kept = [pool.allocate(300), pool.allocate(50, tag="named")]
        kept += [pool.allocate(100), pool.allocate(100)]
    kept.append(pool.allocate(1))
    snapshot = pool.snapshot()
    holders = [dataclasses.astuple(holder) for holder in snapshot.holders]
    assert holders == [("inner", 300, 1), ("outer", 200, 2), ("named", 50, 1), ("", 1, 1)]
    live = [block.address for block in snapshot.blocks if block.state == "live"]
    assert live == sorted(buffer.address for buffer in kept)
    assert sum(region.bytes for region in snapshot.regions) == snapshot.stats.held_bytes


@pytest.mark.parametrize("views", [True, False])
def test_a_snapshot_says_where_a_block_in_a_view_has_its_bytes(views):
    pool = snugfit.Pool("simulated", "16MiB", options="" if views else "views=off")
    buffers = [pool.allocate("4MiB") for _ in range(4)]
    holes = [buffers[0].address, buffers[2].address]
    del buffers[::2]
    large = pool.allocate("8MiB")
    snapshot = pool.snapshot()
    starts = [alias.address - large.address for alias in snapshot.aliases]
    assert starts == ([0, 4 * MIB] if views else [])
    assert {alias.home for alias in snapshot.aliases} == set(holes if views else [])
    assert sum(block.granted_bytes for block in snapshot.blocks) == 16 * MIB
    assert sum(region.bytes for region in snapshot.regions) == snapshot.stats.held_bytes == 16 * MIB


def test_a_recording_carries_streams_and_tags_to_the_command(cli, tmp_path):
    pool = snugfit.Pool("host", "16MiB", trace=tmp_path / "a,b.csv")
    producer, consumer = pool.stream(), pool.stream()
    with pool.allocate(MIB, stream=producer, tag="batch") as buffer:
        consumer.wait_for(producer)
        buffer.record_use(consumer)
    consumer.synchronize()
    path = pool.close_trace()
    assert producer.handle != consumer.handle
    assert "\nuse," in path.read_text()
    holders = cli("explain", path, "--json").json["holders"]
    assert holders == [{"tag": "batch", "bytes": MIB, "blocks": 1}]


def test_closing_a_trace_needs_one():
    with pytest.raises(snugfit.Error, match="trace="):
        snugfit.Pool().close_trace()


def test_a_group_sleeps_and_wakes_with_its_contents():
    pool = snugfit.Pool("host", "16MiB")
    group = pool.group()
    weights = pool.allocate(12 * MIB, group=group)
    with memoryview(weights) as view:
        view[-4:] = b"kept"
        with pytest.raises(BufferError, match="view"):
            group.sleep()
    group.sleep()
    with pytest.raises(BufferError, match="asleep"):
        memoryview(weights)
    with pool.allocate(12 * MIB), pytest.raises(snugfit.OutOfMemoryError):
        group.wake()
    assert group.asleep
    group.wake()
    assert memoryview(weights)[-4:] == b"kept"


def test_another_pools_group_is_refused():
    with pytest.raises(ValueError, match="another pool"):
        snugfit.Pool().allocate(8, group=snugfit.Pool().group())


def test_a_waiting_request_lets_other_threads_run():
    pool = snugfit.Pool("simulated", "8MiB")
    hog = pool.allocate(8 * MIB)
    threading.Timer(0.05, hog.free).start()
    assert pool.allocate(8 * MIB, retry_on_failure=True).size == 8 * MIB


def test_threads_share_a_pool():
    pool = snugfit.Pool("host", "64MiB")
    damaged = []

    def work(mark):
        for size in range(1, 20_000, 67):
            with pool.allocate(size) as buffer, memoryview(buffer) as view:
                view[:] = mark * size
                time.sleep(0)
                damaged.append(view != mark * size)

    threads = [threading.Thread(target=work, args=(bytes([mark]),)) for mark in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    gc.collect()
    assert len(damaged) == 4 * 299 and not any(damaged)
    assert pool.stats().live_bytes == 0


def test_import_is_light_and_exit_is_clean_with_everything_alive():
    script = """
import sys, threading, time, snugfit
assert not {"numpy", "torch", "rich", "plotly", "msgspec"} & set(sys.modules)
pool = snugfit.Pool()
view = memoryview(pool.allocate(64, stream=pool.stream(), group=pool.group()))
def churn():
    while True:
        pool.allocate(64).free()
threading.Thread(target=churn, daemon=True).start()
time.sleep(0.05)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.parametrize("options", ["", "allocator=direct"])
def test_holders_and_available_bytes_follow_the_live_blocks(options):
    pool = snugfit.Pool("simulated", "64MiB", options=options)
    buffers = [pool.allocate("8MiB", tag=tag) for tag in ("weights", "cache", "cache")]
    assert pool.holders() == [
        snugfit.Holder("cache", 16 << 20, 2),
        snugfit.Holder("weights", 8 << 20, 1),
    ]
    assert pool.available_bytes() == 40 << 20
    buffers.clear()
    assert (pool.holders(), pool.available_bytes()) == ([], 64 << 20)


def test_a_capsule_is_a_c_handle_that_keeps_its_pool_alive(tmp_path):
    c = ctypes.CDLL("libsnugfit.so")
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    trace = tmp_path / "pool.csv"
    pool = snugfit.Pool(trace=trace)
    capsule = pool.capsule()
    handle = ctypes.c_void_p(get_pointer(capsule, b"snugfit_allocator"))
    block = ctypes.c_void_p()
    assert c.snugfit_allocate(handle, ctypes.c_size_t(1000), None, ctypes.byref(block)) == 0
    assert pool.stats().live_bytes == 1000

    del pool
    assert c.snugfit_free(handle, block, None) == 0
    assert "\nend," not in trace.read_text()
    del capsule
    assert "\nend," in trace.read_text()
