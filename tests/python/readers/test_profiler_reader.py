import pytest
from samples import GIB, MIB, memory_event, profile


def test_events_are_put_in_order_and_earlier_blocks_counted(converted):
    content = profile(
        memory_event(30, -512, 16, total=5120),
        {"ph": "M", "name": "process_name", "pid": "Spans", "tid": "", "args": {"name": "python"}},
        memory_event(10.5, 512, 16, total=6656),
        memory_event(10.5, -1024, 32, total=5632),
    )
    assert converted(content) == ["alloc 1024", "alloc 5120", "alloc 512", "free 1024", "free 512"]


def test_files_without_addresses_are_matched_by_size(cli, converted):
    content = profile(*(memory_event(ts, size) for ts, size in enumerate([8, 4, -8, -2])))
    assert converted(content) == ["alloc 2", "alloc 8", "alloc 4", "free 8", "free 2"]
    assert "matched by its size" in cli("replay", content).err


def test_the_accelerator_is_chosen_over_the_host(cli):
    content = profile(memory_event(1, 900, 16, device=-1), memory_event(2, 512, 16, device=1))
    assert cli("replay", content, "--json").json["peak_live_bytes"] == 512
    assert cli("replay", content, "--trace-device=cpu", "--json").json["peak_live_bytes"] == 900


def test_a_block_is_blamed_on_the_outermost_operator(cli):
    def operator(name, ts, dur):
        return {"ph": "X", "cat": "cpu_op", "name": name, "ts": ts, "dur": dur, "pid": 1, "tid": 1}

    content = profile(
        operator("aten::empty", 12, 2),
        operator("aten::linear?", 10, 10),
        memory_event(13, 1024, 16),
        memory_event(25, 512, 32),
    ).replace(b"?", b"\xff")
    holders = cli("explain", content, "--json").json["holders"]
    assert [holder["tag"] for holder in holders] == ["aten::linear\ufffd", ""]


@pytest.mark.parametrize(
    "written",
    [b'"config.py(0): \x01\n"', rb'"C:\Users\torch\utils.py \"x\" \\"', b"inf", b"-nan", b"N/A"],
)
def test_what_the_profiler_writes_unescaped_is_passed_over(cli, converted, written):
    content = profile({"name": "kernel", "args": {"value": "?"}}, memory_event(1, 512, 16))
    assert converted(content.replace(b'"?"', written)) == ["alloc 512"]
    cli("replay", content.replace(b"512", written)).assert_refused("traceEvents[1]", "Bytes")


def test_a_failure_is_judged_against_the_devices_size(cli):
    content = profile(
        memory_event(1, 32 * MIB, 16, total=32 * MIB),
        memory_event(2, GIB, total=32 * MIB, name="[OutOfMemory]"),
        deviceProperties=[{"id": 0, "totalGlobalMem": GIB}],
    )
    result = cli("explain", content, "--json").json
    assert (result["verdict"], result["would_fit"]) == ("too_much_live_data", False)


REFUSED = {
    "profile_memory=True": profile({"name": "aten::mm"}),
    "byte 60: the JSON is cut off": profile(memory_event(1, 8))[:60],
    "(byte 17)": b'{"traceEvents": [}',
    "no 'traceEvents'": b'{"hello": 1}',
    "nested": b'{"a":' + b"[" * 1_000_000,
    "traceEvents[0]: Expected `int`": profile(memory_event(1, "8")),
    "traceEvents[0]: the event has no time": profile(memory_event(None, 8)),
    "traceEvents[0]: a size of": profile(memory_event(1, 1 << 62)),
}


@pytest.mark.parametrize("phrase", REFUSED)
def test_bad_json_is_refused_by_place_and_cause(cli, phrase):
    cli("replay", REFUSED[phrase]).assert_refused(phrase)
