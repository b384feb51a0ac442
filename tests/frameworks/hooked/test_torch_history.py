"""PyTorch's memory history. These pass on the stand-in driver and on a GPU alike."""

import json
import pickle
import subprocess
import sys

import pytest
import torch
from checks import LIMIT, MIB
from gpu_bytes import empty
from torch.cuda import _memory_viz, memory

import snugfit

pytestmark = pytest.mark.usefixtures("clean_gpu")


@pytest.fixture
def record():
    yield lambda **options: memory._record_memory_history(stacks="python", **options)
    memory._record_memory_history(enabled=None)


def entries(*actions):
    trace = memory._snapshot()["device_traces"][0]
    return [entry for entry in trace if not actions or entry["action"] in actions]


def callers(record):
    return [frame["name"] for frame in record["frames"]]


def make_activations(size):
    return empty(size)


def test_events_and_live_blocks_carry_their_frames(record):
    record()
    kept, dropped = make_activations(3 * MIB), empty(1000)
    address = dropped.data_ptr()
    del dropped
    assert torch._C._cuda_isHistoryEnabled()

    events = entries("alloc", "free_requested", "free_completed")
    assert [(event["action"], event["addr"], event["size"]) for event in events] == [
        ("alloc", kept.data_ptr(), 3 * MIB),
        ("alloc", address, 1000),
        ("free_requested", address, 1000),
        ("free_completed", address, 1000),
    ]
    assert callers(events[0])[:2] == ["empty", "make_activations"]
    assert callers(events[2])[0] == "test_events_and_live_blocks_carry_their_frames"
    assert "make_activations" in callers(entries("segment_map")[0])
    times = [event["time_us"] for event in entries()]
    assert times == sorted(times)
    blocks = [block for segment in torch.cuda.memory_snapshot() for block in segment["blocks"]]
    (live,) = (block for block in blocks if block["address"] == kept.data_ptr())
    assert "make_activations" in callers(live)


def test_the_options_of_recording(record):
    record(max_entries=5, context=None, skip_actions=["free_requested", "snapshot"])
    for size in range(1, 10):
        empty(size)
    assert [event["size"] for event in entries()] == [7, 8, 8, 9, 9]
    assert not any(event.get("frames") for event in entries())
    record(clear_history=True)
    assert not entries("alloc")
    memory._record_memory_history(enabled=None)
    empty(1)
    assert not entries()


def test_metadata_and_annotations(record):
    record(global_record_annotations=True)
    memory._set_memory_metadata("step 1")
    with torch.profiler.record_function("forward"):
        tensor = empty(1000)
    memory._set_memory_metadata("")
    assert entries("alloc")[0]["user_metadata"] == "step 1"
    notes = memory._snapshot()["external_annotations"]
    assert [(note["name"], note["stage"]) for note in notes] == [
        ("forward", "START"),
        ("forward", "END"),
    ]
    if hasattr(memory, "_annotate_memory"):
        memory._annotate_memory(tensor.data_ptr(), "a cache")
        assert [event["user_metadata"] for event in entries("annotate")] == ["a cache"]


def test_on_a_full_gpu_every_block_lies_in_memory_that_the_history_has_mapped(record):
    """PyTorch's viewer draws each moment by undoing the events that follow it."""
    record()
    kept = [empty(28 * MIB) for _ in range(8)][::2]
    for size in (120, 50, 100):
        empty(size * MIB + 1000)
    last = empty(110 * MIB)
    snapshot = memory._snapshot()
    del kept, last

    def pages(address, size):
        return set(range(address // 4096, -(-(address + size) // 4096)))

    mapped, peak = set(), 0
    for event in snapshot["device_traces"][0]:
        span = pages(event.get("addr", 0), event["size"])
        if event["action"] == "segment_map":
            mapped |= span
        elif event["action"] in ("segment_unmap", "alloc"):
            assert span <= mapped
            mapped -= span if event["action"] == "segment_unmap" else set()
        peak = max(peak, len(mapped) * 4096)
    assert peak <= LIMIT + 8192
    assert mapped == set().union(
        *(pages(s["address"], s["total_size"]) for s in snapshot["segments"])
    )


def test_a_tensor_is_freed_for_as_long_as_it_sleeps(record):
    record()
    with snugfit.torch.group("in the history") as group:
        kept, dropped = make_activations(2 * MIB), empty(4 * MIB)
    group.sleep()
    del dropped
    group.wake()
    events = entries("alloc", "free_completed", "segment_unmap")
    assert [event["action"] for event in events if event["addr"] == kept.data_ptr()] == [
        *("alloc", "free_completed", "segment_unmap", "alloc")
    ]
    assert "make_activations" in callers(events[-1])
    assert sorted(event["size"] for event in entries("free_completed")) == [2 * MIB, 4 * MIB]


def test_a_snapshot_from_an_observer_is_read_by_pytorch_and_by_explain(record, tmp_path):
    path, wanted = tmp_path / "oom.pickle", [True]

    def observer(device, size, total, free):
        if wanted and wanted.pop():
            assert (device, size, total) == (0, 100 * MIB, LIMIT)
            memory._dump_snapshot(str(path))

    record()
    torch._C._cuda_attach_out_of_memory_observer(observer)
    kept = make_activations(200 * MIB)
    with pytest.raises(torch.OutOfMemoryError):
        empty(100 * MIB)
    del kept

    snapshot = pickle.loads(path.read_bytes())
    (failure,) = (event for event in snapshot["device_traces"][0] if event["action"] == "oom")
    assert failure["device_free"] < failure["size"] == 100 * MIB
    assert callers(failure)[0] == "empty"
    assert "200.0MiB" in _memory_viz.trace(snapshot)
    assert "total_allocated: 200.0MiB" in _memory_viz.segsum(snapshot)
    assert "<html>" in _memory_viz.trace_plot(snapshot)

    command = [sys.executable, "-m", "snugfit", "explain", "--json", path]
    explained = subprocess.run(command, capture_output=True, text=True)
    assert json.loads(explained.stdout)["verdict"] == "too_much_live_data", explained
    assert "gpu_bytes.py" in explained.stdout
