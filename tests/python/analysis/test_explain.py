import itertools
import pickle
import subprocess
import sys

import pytest
from checkout import ROOT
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


def test_what_follows_a_failure_does_not_change_its_figures(cli):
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


def steps(count, layers=8, *, start=1 << 40):
    """Activations that pile up beside short-lived temporaries, and then go."""
    history = []
    for _ in range(count):
        history += forward(layers, start)
        for layer in reversed(range(layers)):
            history += freed(GIB, start + layer * GIB)
    return history


def forward(layers, start=1 << 40):
    history = []
    for layer in range(layers):
        history += [entry("alloc", GIB // 2, 1 << 50), entry("alloc", GIB, start + layer * GIB)]
        history += freed(GIB // 2, 1 << 50)
    return history


def training(*history):
    weights = [entry("segment_alloc", 20 * GIB), entry("alloc", 6 * GIB)]
    return snapshot([*weights, *history], segments=[segment(20 * GIB)])


@pytest.mark.parametrize("layers", [4, 8])
def test_a_failure_before_the_first_full_step_is_said_first(cli, layers):
    failure = [*forward(layers), oom(3 * GIB, 0)]
    answer = cli("explain", training(*failure), "--json").json
    assert answer["would_fit"] is True
    assert answer["explanation"].startswith("This may have been the job's first step")
    assert "may only move the failure" in answer["advice"][0]
    text = cli("explain", "input").out
    assert text.index("first step") < text.index("would have fitted")
    for count in (2, 30):
        answer = cli("explain", training(*steps(count), *failure), "--json").json
        assert answer["explanation"].startswith(f"{14 - layers}.00 GiB was not in use")
        assert answer["advice"][0].startswith("Run the job on snugfit")


def test_a_thin_margin_is_said_first(cli):
    answer = cli("explain", training(*steps(3), *forward(8), oom(5700 * MIB, 0)), "--json").json
    assert answer["would_fit"] is True
    assert answer["explanation"].startswith("The margin is thin")


def test_a_request_that_the_job_went_on_from_is_not_its_failure(cli):
    content = training(oom(27 * GIB, GIB), *steps(2))
    answer = cli("explain", content, "--json").json
    assert (answer["verdict"], answer["advice"], answer["failed_requests"]) == (None, [], 1)
    assert "27.00 GiB" in answer["explanation"] and "peaked at 14.50 GiB" in answer["explanation"]
    assert cli("fit", content, "--json").json["min_capacity_with_failed_request_bytes"] is None
    assert cli("report", content).status == 0


def test_a_request_that_was_served_at_the_second_try_is_not_a_failure(cli):
    again = [*freed(6 * GIB, 0), entry("alloc", 7 * GIB)]
    assert judged(cli, training(*forward(8), oom(7 * GIB, 0), *again)) == (None, None)
    rows = "alloc,0,8,0,1\nsleep,,,,1\nfailed_wake,,,,1\nwake,,,,1\n"
    assert judged(cli, f"op,id,bytes,stream,pool_group\n{rows}".encode()) == (None, None)


def test_a_checkpointed_forward_pass_is_no_full_step(cli):
    rows = (ROOT / "traces/llama-finetune-varlen.csv").read_text().splitlines()
    failure = [f"held,0,{30 * GIB},0", "available,0,0,0", f"failed,0,{GIB},0"]
    for events, is_first_step in ((500, True), (1200, True), (30_000, False)):
        answer = cli("explain", "\n".join(rows[:events] + failure).encode(), "--json").json
        assert ("first step" in answer["explanation"]) == is_first_step


def test_a_dying_jobs_last_requests_are_not_going_on(cli):
    handler = [each for _ in range(200) for each in (entry("alloc", 512, 8), *freed(512, 8))]
    content = training(*forward(8), oom(7 * GIB, 0), *handler, *freed(6 * GIB, 0))
    assert judged(cli, content) == ("too_much_live_data", False)


def test_books_larger_than_the_card_are_accepted_with_a_warning(cli):
    answer = cli("explain", failed_snapshot(6 * GIB, GIB), "--capacity=6GiB", "--json").json
    assert (answer["verdict"], answer["room_bytes"]) == ("too_much_live_data", None)
    assert "exceed the device's 6.00 GiB" in answer["warnings"][0]
    assert judged(cli, failed_snapshot(3 * GIB, GIB), "--capacity=6GiB") == ("fragmentation", None)


@pytest.mark.parametrize(
    ("skipped", "would_fit"),
    [
        ({"free_requested"}, True),
        ({"free_completed"}, True),
        ({"segment_alloc"}, True),
        ({"alloc"}, None),
        ({"free_requested", "free_completed"}, None),
    ],
)
def test_skipped_actions_keep_the_verdict(cli, skipped, would_fit):
    content = pickle.loads(failed_snapshot(3 * GIB, GIB))
    idle = [block(GIB, slot * GIB, "inactive") for slot in range(0, 8, 2)]
    content["segments"][0]["blocks"] += idle
    (history,) = content["device_traces"]
    history[:] = [each for each in history if each["action"] not in skipped]
    answer = cli("explain", pickle.dumps(content), "--json").json
    assert (answer["verdict"], answer["would_fit"]) == ("fragmentation", would_fit)
    assert answer["failure"]["live_bytes"] == 4 * GIB
    assert ("skip_actions" in str(answer["warnings"])) == (would_fit is None)


def test_pinned_host_history_is_the_device_cpu(cli):
    content = pickle.loads(failed_snapshot(3 * GIB, GIB))
    content["host_segments"] = [segment(32 * GIB, block(20 * GIB, 0), device=-1)]
    content["host_traces"] = [entry("alloc", 10 * GIB, 1 << 40), *freed(10 * GIB, 1 << 40)]
    answer = cli("explain", pickle.dumps(content), "--json").json
    assert (answer["trace_device"], answer["trace_devices"]) == ("0", ["0", "cpu"])
    assert (
        cli("explain", "input", "--trace-device=cpu", "--json").json["peak_live_bytes"] == 30 * GIB
    )


def test_a_recording_agrees_with_its_pool_about_sleep(cli):
    pool = snugfit.Pool("simulated", "64MiB", trace="run.csv")
    group = pool.group()
    with pool.allocate("48MiB", group=group):
        group.sleep()
        with pool.allocate("48MiB"), pytest.raises(MemoryError):
            group.wake()
        path = pool.close_trace()
    answer = cli("explain", path, "--json").json
    assert (answer["verdict"], answer["would_fit"]) == ("too_much_live_data", False)
    assert answer["failure"]["requested_bytes"] == answer["failure"]["live_bytes"] == 48 * MIB
    assert cli("fit", path, "--json").json["min_capacity_bytes"] == 48 * MIB
    assert cli("report", path).status == 0


def test_what_snugfit_refused_is_never_said_to_fit_on_snugfit(cli):
    for options, wanted, would_fit in (("", 26, False), ("smallest_handle=16MiB", 60, None)):
        pool = snugfit.Pool("simulated", "64MiB", options=options, trace=f"{wanted}.csv")
        kept = [pool.allocate(64 << 10, group=pool.group()) for _ in range(1 if options else 20)]
        with pytest.raises(snugfit.OutOfMemoryError, match=" pages"):
            pool.allocate(wanted * MIB)
        assert judged(cli, pool.close_trace()) == ("fragmentation", would_fit)
        del kept


def test_a_shortage_on_this_machine_is_never_a_verdict(tmp_path):
    rows = [f"alloc,{number},4096,0" for number in range(150_000)]
    rows += [f"held,0,{GIB},0", "available,0,0,0", f"failed,0,{GIB},0"]
    (tmp_path / "run.csv").write_text("\n".join(["op,id,bytes,stream", *rows]))
    statuses = []
    for mebibytes in itertools.count(50, 8):
        limited = f'ulimit -v {mebibytes << 10}; exec "$0" -m snugfit explain run.csv'
        done = subprocess.run(
            ["sh", "-c", limited, sys.executable], cwd=tmp_path, capture_output=True, text=True
        )
        statuses.append(done.returncode)
        if done.returncode != 2:
            break
    assert "needs 1.5" in done.stdout, done.stderr
    assert statuses[-1] == 0 and len(statuses) > 3
