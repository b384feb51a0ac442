"""Every loss in a run's figures is found, and nothing else."""

from compare.contenders import BARE, EXPANDABLE, MOVING
from compare.losses import losses
from made_up import RAN_OUT, needs, ours, passes, results, rounds


def found(**figures):
    return [(each.metric.name, each.cases, each.winner) for each in losses(results(**figures))]


def test_a_trace_is_found_though_the_median_wins():
    capacity = {
        trace: {"snugfit": needs(own), EXPANDABLE.name: needs(1.05), "VMA": needs(1.08)}
        for trace, own in (("a", 1), ("b", 1), ("c", 1.1))
    }
    assert found(capacity=capacity) == [("Memory needed over live bytes", ["c"], EXPANDABLE.name)]


def test_a_gap_too_small_to_show_or_within_the_noise_is_none():
    capacity = {"a": {"snugfit": needs(1.0002), "VMA": needs(1.0001)}}
    time = {"a": {"snugfit": rounds(21), "VMA": rounds(20)}}
    assert found(capacity=capacity, time=time) == []


def test_slowing_near_the_limit_is_a_loss_with_the_widest_ratio_first():
    tight, roomy = ours(rounds(200), rounds(70)), ours(rounds(100), rounds(10))
    expected = ("Nanoseconds an operation at 1.03x", ["b", "a"], "snugfit at 2x")
    assert found(steady_103=tight, steady_200=roomy) == [expected]


def test_bare_handles_are_set_beside_peers_with_a_driver():
    time = {"snugfit": rounds(5), BARE.name: rounds(70), "VMA": rounds(9), "PyTorch": rounds(50)}
    expected = ("Nanoseconds an operation on bare handles", ["a"], "PyTorch")
    assert found(time={"a": time}) == [expected]


def test_running_out_at_either_lag_loses_to_completing_but_not_to_running_out():
    at_once = {trace: {"snugfit": passes(), MOVING.name: passes(9000)} for trace in "ab"}
    late = {
        "a": {"snugfit": RAN_OUT, MOVING.name: passes(0, 500)},
        "b": {"snugfit": RAN_OUT, MOVING.name: RAN_OUT},
    }
    calls, waits = found(halves_103_lag_0=at_once, halves_103_lag_256=late)
    assert calls[1:] == waits[1:] == (["a"], MOVING.name)


def test_calls_that_a_live_block_causes_are_a_loss():
    settled, late = ours(passes(9), passes(9)), ours(passes(9), passes(9, 5))
    (loss,) = found(
        passes_103_lag_0=settled,
        passes_103_lag_256=settled,
        kept_103_lag_0=settled,
        kept_103_lag_256=late,
    )
    assert loss[1:] == (["b"], "snugfit with no such block")
