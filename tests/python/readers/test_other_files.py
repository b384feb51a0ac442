"""PyTorch's web pages, XLA's buffer assignment, and the files that are only named."""

import base64
import gzip
import json

import pytest
from samples import GIB, failed_snapshot


def page(line):
    return f'\n<!DOCTYPE html>\n<script type="module">\n{line}\nshow()\n</script>\n'.encode()


def page_of(*snapshots):
    files = [{"name": "s", "base64": base64.b64encode(each + b"\0").decode()} for each in snapshots]
    return page(f"const local_files = {json.dumps(files)}")


def test_a_page_says_what_its_snapshot_does(cli):
    content = failed_snapshot(3 * GIB, GIB)
    answer = cli("explain", content, "--json").json
    assert cli("explain", page_of(content), "--json").json == answer
    assert cli("explain", page_of(content).decode().encode("utf-16"), "--json").json == answer
    assert "only the first" in cli("explain", page_of(content, content)).err


def test_an_older_page_has_sizes_and_their_order(converted):
    data = {"actions": [1, 0, 2, 1], "elements_size": [8, 16, 32], "initially_allocated": [0]}
    assert converted(page(f"let alloc_data = {json.dumps(data)}")) == [
        "alloc 8",
        "alloc 16",
        "free 8",
        "alloc 32",
        "free 16",
    ]


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (page_of(failed_snapshot(GIB, 0))[:300], "cut off"),
        (page_of(), "line 4: the page holds no snapshot"),
        (page('const local_files = [{"base64": "?"}]'), "damaged"),
        (page_of(b"cos\nsystem\n(S'true'\ntR."), "class"),
        (page('let alloc_data = {"actions": [1], "elements_size": [8]}'), "has no size"),
    ],
    ids=range(5),
)
def test_a_bad_page_is_refused(cli, content, phrase):
    cli("explain", content).assert_refused(phrase)


ASSIGNMENT = """\
BufferAssignment:
allocation 0: 0x55aa00, size 1000, parameter 0, shape |f32[250]| at ShapeIndex {}:
 value: <1 x.1 @0> (size=1000,offset=0): f32[250]{0}
allocation 1: size 4, thread-local:
 value: <2 add.0 @0> (size=4,offset=0): f32[]
allocation 2: size 600, preallocated-temp:
 value: <3 first @0> (size=400,offset=0): f32[100]{0}
 value: <4 loop{1} (phi) @0> (size=400,offset=0): f32[100]{0}
 value: <5 pair{} @0> (size=200,offset=400): (f32[25]{0}, f32[25]{0})
 value: <6 last @0> (size=300,offset=0): f32[75]{0}

Total bytes used: 1604

HloLiveRange (max 6):
  BufferLiveRange:
    x.1{}:0-1
    first{}:1-2
    loop{1}:2-3
    pair{}:3-3
    last{}:4-6
  Live ranges at 3 (peak):
    pair{}:9-9
"""


def test_xlas_ranges_are_inclusive_and_a_buffer_updated_in_place_is_one(cli, converted):
    rows = converted(ASSIGNMENT.encode())
    assert rows[:3] == ["alloc 1000", "alloc 400", "alloc 200"]
    assert rows[3:6] == ["free 400", "free 200", "alloc 300"]
    answer = cli("explain", "input", "--json").json
    assert (answer["peak_live_bytes"], answer["warnings"]) == (1600, [])


def test_xlas_values_without_a_range_are_named(cli):
    outcome = cli("explain", ASSIGNMENT.replace("    pair{}:3-3\n", "").encode())
    assert "1 value with no live range, 200 B" in outcome.err
    outcome = cli("explain", ASSIGNMENT.partition("HloLive")[0].encode(), "--json")
    assert outcome.json["peak_live_bytes"] == 1600
    assert "no BufferLiveRange" in outcome.err


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [("4-6", "6-4", "line 20"), ("size=300,", "", "line 10"), ("allocation 1:", "...", "add up")],
)
def test_a_damaged_buffer_assignment_is_refused(cli, old, new, phrase):
    cli("explain", ASSIGNMENT.replace(old, new).encode()).assert_refused(phrase)


NAMED = {
    "debug log": (
        b"[ 7][01:02:03:4][info  ] ----- RMM LOG BEGIN [PTDS ENABLED] -----\n",
        "logging",
    ),
    "of 2019": (b"Event Type,Device ID,Address,Stream\nAlloc,0,0x10,0\n", "logging=True"),
    "memory_summary": (b"|====|\n| PyTorch CUDA memory summary, device ID 1 |\n", "_dump_snapshot"),
    "export_memory_timeline": (b"[[-1, 1, 64, 0], [5, 2, 32, 4]]", "_dump_snapshot"),
    "usage report": (b"Total bytes used: 9 (9B)\n\nAllocations sorted by size:\n", "xla_dump_to"),
    "pprof": (gzip.compress(b"\n\x04\x08\x01\x10\x02\n\x04\x08\x03\x10\x04\x12"), "xla_dump_to"),
    "xplane": (b"\n\x90\x01\x12\x09/host:CPU\x1a\x00", "job's log"),
    "a web page": (b"\n<!DOCTYPE html><p>training notes</p>", "_dump_snapshot"),
    "before its JSON": (b'```json\n{"traceEvents": [{"name": "[memory]"}]}\n```\n', "delete"),
    "a picture": (b"\x89PNG\r\n\x1a\n", "snugfit explain -"),
}


@pytest.mark.parametrize("command", ["explain", "fit"])
@pytest.mark.parametrize("name", NAMED)
def test_a_file_that_is_not_read_is_named_with_what_to_record(cli, command, name):
    content, instead = NAMED[name]
    cli(command, content).assert_refused(name, instead)
