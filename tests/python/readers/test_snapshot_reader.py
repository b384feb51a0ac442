import collections
import json
import os
import pickle
import random

import pytest
from samples import GIB, MIB, block, entry, failed_snapshot, frame, freed, segment, snapshot


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_blocks_from_before_the_recording_come_first(converted, protocol):
    history = [*freed(30, 0x100), entry("alloc", 5, 0x100), entry("snapshot", 1), entry("new", 1)]
    blocks = [block(5, 0x100), block(700, 0x900), block(9, 0x2000, "inactive")]
    content = snapshot(history, segments=[segment(MIB, *blocks)], protocol=protocol)
    assert converted(content) == ["alloc 30", "alloc 700", "free 30", "alloc 5"]


def test_a_snapshot_saved_as_json_reads_the_same(converted):
    content = failed_snapshot(GIB, 0)
    assert converted(json.dumps(pickle.loads(content)).encode()) == converted(content)


def test_a_block_is_live_until_its_free_completes(converted):
    history = [entry("alloc", 1, 16), entry("free_requested", 1, 16), entry("alloc", 2, 32)]
    assert converted(snapshot(history)) == ["alloc 1", "free 1", "alloc 2"]
    history.append(entry("free_completed", 1, 16))
    assert converted(snapshot(history)) == ["alloc 1", "alloc 2", "free 1"]


def test_an_earlier_block_whose_free_is_pending_counts_once(converted):
    segments = [segment(MIB, block(7, 16, "active_pending_free"))]
    requested = entry("free_requested", 7, 16)
    assert converted(snapshot([requested], segments=segments)) == ["alloc 7", "free 7"]
    assert converted(snapshot([*freed(1, 32), requested], segments=segments)).count("alloc 7") == 1


def test_a_lost_free_is_a_warning_that_survives_conversion(cli, converted):
    content = snapshot([entry("alloc", 1, 16), entry("alloc", 2, 16)])
    assert converted(content) == ["alloc 1", "free 1", "alloc 2"]
    assert "free was not recorded" in cli("replay", "out.csv").err


def test_held_bytes_are_worked_back_from_the_final_segments(cli):
    history = [entry("segment_free", 20 * MIB), entry("segment_alloc", 2 * MIB), *freed(8, 16)]
    content = snapshot(history, segments=[segment(6 * MIB)])
    assert cli("fit", content, "--json").json["original_peak_held_bytes"] == 24 * MIB


def test_without_history_it_says_how_to_record_and_shows_what_is_held(cli):
    blocks = block(3 * MIB, 0, frames=[frame("net.py", 7)]), block(9, 1, "active_pending_free")
    outcome = cli("explain", snapshot([], segments=[segment(4 * MIB, *blocks)]))
    assert outcome.status == 0
    assert "_record_memory_history" in outcome.err
    assert "3.00 MiB" in outcome.out and "net.py:7" in outcome.out
    assert cli("replay", "input", "--json").json["peak_live_bytes"] == 3 * MIB


def test_the_oldest_form_is_a_bare_list_with_history_records(converted):
    old = {"size": 512, "state": "active_allocated", "history": [{"addr": 0, "real_size": 12}]}
    assert converted(pickle.dumps([segment(MIB, old)])) == ["alloc 12"]


def test_the_device_that_failed_is_chosen_over_a_fuller_one(cli, converted):
    fuller = [entry("alloc", 9 * GIB, 16)]
    content = snapshot([], fuller, pickle.loads(failed_snapshot(GIB, 0))["device_traces"][0])
    chosen = cli("replay", content, "--json").json
    assert (chosen["trace_device"], chosen["trace_devices"]) == ("2", ["1", "2"])
    assert cli("replay", content, "--trace-device=1", "--json").json["peak_live_bytes"] == 9 * GIB
    cli("replay", content, "--trace-device=0").assert_refused("it has 1, 2")
    assert len(converted(content)) == 1 + len(converted(content, "--trace-device=cuda:2"))


TORCH = frame("/env/lib/python3.12/site-packages/torch/nn/linear.py", 3)
LIBRARY = frame("/envs/torch/lib/python3.12/site-packages/models/llama.py", 5, "attend")
NATIVE = frame("??", 0, "torch::autograd::generated::MmBackward0::apply(std::vector<>)")


@pytest.mark.parametrize(
    ("frames", "label"),
    [
        ([NATIVE, TORCH, frame("/home/a/net.py", 9), frame("main.py")], "net.py:9 in forward"),
        ([TORCH, LIBRARY, frame("main.py", 2)], "llama.py:5 in attend, from main.py:2"),
        ([frame("D:\\env\\torch\\x.py"), frame("D:\\work\\net.py")], "net.py:1 in forward"),
        ([TORCH], "linear.py:3 in forward"),
        ([NATIVE], "backward pass: MmBackward0"),
        ([None, {"filename": 3}], ""),
    ],
)
def test_a_block_is_blamed_on_the_innermost_line_outside_pytorch(cli, frames, label):
    outcome = cli("explain", snapshot([entry("alloc", 8, frames=frames)]), "--json")
    assert outcome.json["holders"][0]["tag"] == label


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_that_names_a_class_runs_nothing(cli, tmp_path, protocol):
    cli("explain", pickle.dumps(MakesAFolder(), protocol)).assert_refused("byte ", "names a class")
    cli("explain", pickle.dumps({"segments": [MakesAFolder()]}, protocol)).assert_refused("byte ")
    assert not (tmp_path / "made").exists()


SHARED = [block(8, 0)]
REFUSED = {
    "names a class": pickle.dumps(collections.OrderedDict()),
    "nested more than 100": b"\x80\x04)" + b"\x85" * 1_000_000 + b".",
    "byte 102: the pickle is nested": b"\x80\x04" + b"(" * 1_000_000,
    "key is not text": b"\x80\x04})Ns.",
    "damaged": b"\x80\x04]r\xff\xff\xff\x7f.",
    "cut off": b"\x80\x04\x8e" + (1 << 60).to_bytes(8, "little"),
    "too long": pickle.dumps([10**5000]),
    "not a PyTorch memory snapshot": pickle.dumps({"weights": [1.0]}),
    "appears twice": snapshot(segments=[{"total_size": 8, "blocks": SHARED} for _ in range(2)]),
    "device_traces[0][1]: Expected `int`": snapshot([entry("alloc", 1), entry("alloc", "8")]),
    "device_traces[0][0]: 'alloc' has no 'addr'": snapshot([{"action": "alloc", "size": 1}]),
    "device_traces[0][0]: a size of": snapshot([entry("alloc", 1 << 90)]),
    "segments: expected a list": pickle.dumps({"segments": 5}),
}


@pytest.mark.parametrize("phrase", REFUSED)
def test_a_bad_pickle_is_refused_by_place_and_cause(cli, phrase):
    cli("replay", REFUSED[phrase]).assert_refused("input: ", phrase)


def test_a_snapshot_cut_anywhere_is_refused(cli):
    content = failed_snapshot(GIB, 0, expandable=True)
    for length in range(2, len(content), 13):
        cli("explain", content[:length]).assert_refused("cut off", f"after {length} bytes")


def test_damaged_bytes_never_give_a_traceback(cli):
    chance = random.Random(7)
    statuses = set()
    for _ in range(300):
        content = bytearray(failed_snapshot(2 * GIB, 0))
        content[chance.randrange(len(content))] = chance.randrange(256)
        statuses.add(cli("explain", bytes(content), "--json").status)
    assert statuses == {0, 2}
