import pickle

import pytest
from samples import (
    GIB,
    MIB,
    OWN,
    RMM,
    block,
    entry,
    failed_snapshot,
    freed,
    memory_event,
    oom,
    profile,
    segment,
    snapshot,
)

import snugfit


def judged(cli, content, *words):
    outcome = cli("explain", content, "--json", *words)
    assert outcome.status == 0, outcome.err
    return outcome.json["verdict"], outcome.json["would_fit"]


def test_fragmentation_in_plain_words(cli):
    text = cli("explain", failed_snapshot(3 * GIB, GIB)).out
    assert judged(cli, "input") == ("fragmentation", True)
    for phrase in (
        "Verdict: fragmentation",
        "would have fitted",
        "rest of the run is unknown",
        "model.py:12 in forward",
        "expandable_segments:True",
    ):
        assert phrase in text
    assert "someone" not in text


def test_expandable_segments_are_not_recommended_when_on(cli):
    assert "expandable" not in cli("explain", failed_snapshot(3 * GIB, GIB, expandable=True)).out


def test_the_answer_turns_within_one_per_cent_of_the_room(cli):
    assert judged(cli, failed_snapshot(5 * GIB - 90 * MIB, GIB)) == ("fragmentation", True)
    assert judged(cli, failed_snapshot(5 * GIB + 1, GIB)) == ("too_much_live_data", False)


def test_the_replay_decides_and_not_the_sum(cli):
    # The bytes add up, but the last one needs a page that is not there.
    assert judged(cli, failed_snapshot(5 * GIB + 1, GIB + 1)) == ("fragmentation", False)


def test_outside_memory_needs_the_devices_size(cli):
    content = failed_snapshot(6 * GIB, GIB)
    assert "--capacity" in cli("explain", content).out
    assert judged(cli, content, "--capacity=16GiB") == ("outside_memory", False)
    assert judged(cli, content, "--capacity=9.5GiB") == ("too_much_live_data", False)


EARLIER_PEAK = [
    entry("segment_alloc", 20 * GIB),
    entry("alloc", 20 * GIB),
    *freed(20 * GIB, 0),
    entry("segment_free", 20 * GIB),
]


def test_outside_memory_shows_when_the_allocator_once_had_more(cli):
    assert judged(cli, failed_snapshot(6 * GIB, 0, before=EARLIER_PEAK))[0] == "outside_memory"


def test_an_earlier_peak_or_failure_does_not_decide_the_last_request(cli):
    content = failed_snapshot(3 * GIB, 0, before=[*EARLIER_PEAK, oom(1 << 55, 0)])
    assert judged(cli, content) == ("fragmentation", True)
    assert "last of 2 failed requests" in cli("explain", content).out


def test_a_request_that_no_device_could_meet(cli):
    assert judged(cli, failed_snapshot(1 << 55, GIB)) == ("too_much_live_data", False)
    assert cli("fit", "input").status == cli("report", "input").status == 0


def test_a_refusal_with_memory_free_is_not_called_fragmentation(cli):
    # All that is known of the cap is that it allowed the 8 GiB that were held.
    assert judged(cli, failed_snapshot(3 * GIB, 30 * GIB)) == ("allocator_limit", True)
    assert "would not have helped" not in cli("explain", "input").out
    assert judged(cli, failed_snapshot(5 * GIB, 30 * GIB)) == ("allocator_limit", None)


@pytest.mark.parametrize(
    ("live", "held", "wanted", "expected"),
    [
        (30, 39.5, 4, ("fragmentation", True)),
        (34, 37, 4, ("fragmentation", True)),
        (6, 10, 2, ("fragmentation", True)),
        (39.25, 39.25, 0.25, ("too_much_live_data", None)),
        (39, 39, 2, ("too_much_live_data", False)),
        (10, 10, 1, ("outside_memory", None)),
    ],
)
def test_without_the_free_memory_the_whole_device_is_not_assumed(cli, live, held, wanted, expected):
    live, held, wanted = (int(size * GIB) for size in (live, held, wanted))
    failure = memory_event(2, wanted, total=live, name="[OutOfMemory]")
    failure["args"]["Total Reserved"] = held
    device = {"id": 0, "totalGlobalMem": 40 * GIB}
    content = profile(memory_event(1, live, 16, total=live), failure, deviceProperties=[device])
    assert judged(cli, content) == expected
    text = cli("explain", "input").out
    assert ("snugfit run" in text) == ("expandable" in text) == bool(expected[1])
    assert cli("report", "input").status == 0


def test_memory_that_a_graph_keeps_is_not_counted_on(cli):
    def failed(wanted):
        shared = segment(4 * GIB, block(GIB, 0), block(3 * GIB, GIB, "inactive"), device=1)
        graph = segment(4 * GIB, block(4 * GIB, 4 * GIB, "inactive"), device=1)
        segments = [segment(MIB, block(8, 0)), shared, graph | {"segment_pool_id": (0, 1)}]
        return snapshot([], [oom(wanted, 0)], segments=segments)

    assert judged(cli, failed(2 * GIB)) == ("fragmentation", True)
    assert judged(cli, failed(5 * GIB)) == ("fragmentation", None)
    assert "1 live block " in cli("explain", "input").out
    assert cli("convert", "input", "--trace-device=1", "-o", "one.csv").status == 0
    for command in ("explain", "fit"):
        assert "CUDA graphs', kept 4.00 GiB" in cli(command, "one.csv").out
    assert "graphs" not in cli("fit", "input", "--trace-device=0").out


def test_a_capacity_that_the_file_contradicts_is_refused(cli):
    cli("explain", failed_snapshot(GIB, 0), "--capacity=40").assert_refused("40 B", "8.00 GiB")


def test_a_run_that_went_on_is_judged_at_its_failure(cli):
    content = pickle.loads(failed_snapshot(3 * GIB, 0))
    content["device_traces"][0] += [entry("alloc", 50 * GIB, 1 << 40)]
    assert judged(cli, pickle.dumps(content)) == ("fragmentation", True)


def test_a_log_without_sizes_gets_no_guess(cli):
    content = f"{RMM}1,t,allocate failure,(nil),{8 * MIB},0\n".encode()
    assert judged(cli, content) == ("unknown", None)
    assert judged(cli, content, "--capacity=8MiB") == ("too_much_live_data", False)
    assert judged(cli, content, "--capacity=1GiB") == ("fragmentation", True)


def test_a_run_that_did_not_fail_has_no_verdict(cli):
    assert judged(cli, OWN.encode()) == (None, None)
    assert "No request failed" in cli("explain", "input").out


def test_our_own_recording_of_a_failure(cli):
    pool = snugfit.Pool("simulated", "4GiB", trace="run.csv")
    with pool.allocate(3 * GIB), pytest.raises(MemoryError):
        pool.allocate(2 * GIB)
    assert judged(cli, pool.close_trace()) == ("too_much_live_data", False)


def test_conversion_keeps_everything_that_the_verdict_needs(cli):
    before = cli("explain", failed_snapshot(3 * GIB, GIB), "--json").json
    assert cli("convert", "input", "-o", "trace.csv.gz").status == 0
    assert cli("explain", "trace.csv.gz", "--json").json == before | {"file": "trace.csv.gz"}


def test_the_demo_is_a_failure_that_snugfit_avoids(cli):
    result = cli("demo", "--json").json
    assert (result["verdict"], result["would_fit"]) == ("fragmentation", True)
    assert "simulated" in cli("demo").out
