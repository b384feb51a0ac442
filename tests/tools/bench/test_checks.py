"""The checks follow from a run's figures, and never flatter snugfit."""

import pytest
from compare.checks import checks
from compare.contenders import BARE, DEVICE_SHARE, EXPANDABLE, MALLOC
from compare.measure import LADDER_PERCENTS, LAGS, counted_part
from compare.metric import RAN_OUT as INFINITE
from made_up import RAN_OUT, needs, ours, passes, results, rounds

LATER_CALLS, LATER_WAITS = "Driver calls from 1.02x to 2x", "Host waits from 1.02x to 2x"


def outcome(words, **figures):
    """The figure of the one check whose label has these words, and whether it holds."""
    found = [each for each in checks(results(**figures)) if words in each.metric.label]
    assert len(found) <= 1
    return (pytest.approx(found[0].figure), found[0].holds) if found else None


def settled_ladder():
    limits = [(percent, lag) for percent in LADDER_PERCENTS for lag in LAGS]
    return {counted_part("passes", *limit): ours(passes(900), passes(900)) for limit in limits}


def sizes(few, many, refused=0):
    return {
        "count": 100,
        "few": [{"ms": each, "refused": 0} for each in few],
        "many": [{"ms": each, "refused": refused} for each in many],
    }


def test_a_run_with_no_figures_has_no_checks():
    assert checks(results()) == []


def test_time_is_the_fastest_round_beside_the_fastest_peer():
    time = {"a": {"snugfit": rounds(30, 90), "BFC growing": rounds(99), "VMA": rounds(20)}}
    assert outcome("operation with room", time=time) == (1.5, False)


def test_there_is_no_check_against_a_peer_that_did_not_run():
    assert outcome("operation with room", time=ours(rounds(20))) is None


def test_one_lucky_round_does_not_count_with_threads():
    threads = {"alone": {"snugfit": rounds(20)}, "own": {"snugfit": rounds(10, 25, 25)}}
    assert outcome("a stream each", threads=threads) == (1.25, False)
    waits = {"snugfit": rounds(1, 300, 400), MALLOC.name: rounds(100, 200, 900)}
    assert outcome("Longest wait", fairness={"64": waits}) == (1.5, False)


def test_a_slow_round_of_the_device_does_not_flatter_bare_handles():
    time = {"snugfit": rounds(1), BARE.name: rounds(200, 300), "BFC growing": rounds(40)}
    assert outcome("bare handles", time={"a": time}) is None
    time[DEVICE_SHARE.name] = rounds(120, 190)
    assert outcome("bare handles", time={"a": time}) == (2, False)


def test_calls_are_totalled_where_the_peer_completes():
    tight = {
        "a": {"snugfit": passes(150), EXPANDABLE.name: passes(100)},
        "b": {"snugfit": passes(900), EXPANDABLE.name: RAN_OUT},
    }
    assert outcome("first pass", tight=tight) == (1.5, False)


def test_running_out_fails_though_it_makes_no_call():
    tight = {
        "a": {"snugfit": passes(1), EXPANDABLE.name: passes(100)},
        "b": {"snugfit": [{"completed": 0}], EXPANDABLE.name: passes(100)},
    }
    assert outcome("first pass", tight=tight) == (INFINITE, False)
    assert outcome("run out", tight=tight) == (1, False)
    ladder = settled_ladder() | {"passes_103_lag_0": ours(passes(), RAN_OUT)}
    assert outcome(LATER_CALLS, **ladder) == (INFINITE, False)


def test_the_first_pass_and_tighter_limits_do_not_count():
    ladder = settled_ladder() | {"passes_101_lag_0": ours(RAN_OUT, RAN_OUT)}
    assert outcome(LATER_CALLS, **ladder) == (0, True)


@pytest.mark.parametrize("lag", LAGS)
def test_one_later_call_at_any_limit_fails(lag):
    for percent in LADDER_PERCENTS:
        part = {counted_part("passes", percent, lag): ours(passes(), passes(900, 1))}
        assert outcome(LATER_CALLS, **settled_ladder() | part) == (1, False)
        assert outcome(LATER_WAITS, **settled_ladder() | part) == (0, True)


def test_host_waits_add_up_over_traces_and_limits():
    ladder = settled_ladder() | {
        "passes_102.5_lag_256": ours(passes(waits=1), passes(waits=1)),
        "passes_200_lag_256": ours(passes(waits=2), passes()),
    }
    assert outcome(LATER_WAITS, **ladder) == (20, False)


def test_a_limit_that_was_not_counted_does_not_pass_for_settled():
    ladder = settled_ladder()
    del ladder["passes_107_lag_0"]
    assert outcome(LATER_CALLS, **ladder) is None


def test_slowing_near_the_limit_is_the_median_of_each_traces_own_ratio():
    tight = ours(rounds(15), rounds(99, 20), rounds(130))
    roomy = ours(rounds(10), rounds(20), rounds(100, 900))
    assert outcome("over time with room", steady_103=tight, steady_200=roomy) == (1.3, False)


def test_no_trace_is_excused_from_the_worst_capacity():
    capacity = ours(needs(1), needs(1), needs(1.02))
    assert outcome("live bytes, worst", capacity=capacity) == (1.02, False)


def test_the_long_job_furthest_behind_the_peer_counts_not_the_largest():
    both = {
        trace: {"snugfit": needs(own), EXPANDABLE.name: needs(peer)}
        for trace, own, peer in (("a", 1.5, 1.6), ("b", 1.03, 1))
    }
    assert outcome("Long jobs", long_capacity=both) == (1.03, False)


@pytest.mark.parametrize(
    ("room", "limit", "expected"),
    [
        (sizes([9, 1], [40, 50]), sizes([1], [10]), (40, False)),
        (sizes([1], [10]), sizes([2], [30]), (15, True)),
        (sizes([1], [10]), sizes([1], [2], refused=1), (INFINITE, False)),
    ],
    ids=["fastest rounds", "the worse place", "a quick refusal"],
)
def test_scaling(room, limit, expected):
    assert outcome("the tags", scaling={"tags": {"room": room, "limit": limit}}) == expected
