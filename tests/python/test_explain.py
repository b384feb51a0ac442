import pickle

import pytest
from samples import GIB, MIB, OWN, RMM, entry, failed_snapshot, freed, oom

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
    assert judged(cli, failed_snapshot(3 * GIB, 30 * GIB))[0] == "allocator_limit"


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
