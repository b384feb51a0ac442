"""The sweep's rows follow from its figures, and running out never flatters."""

from compare.sweep import SweepRow, sweep_rows
from made_up import RAN_OUT, ours, passes, results, rounds


def test_a_trace_that_runs_out_is_left_out_of_its_row():
    run = results(
        passes_103_lag_0=ours(passes(10), passes(20, 2, 0, 0, 0, 3), RAN_OUT),
        passes_103_lag_256=ours(passes(waits=1), passes(waits=2), RAN_OUT),
        steady_103=ours(rounds(30), rounds(90), rounds()),
    )
    assert list(sweep_rows(run)) == [SweepRow(103, "snugfit", 2, 60, 30, 5, 1, 15)]


def test_a_limit_that_nothing_completes_has_no_figures():
    run = results(
        passes_101_lag_0=ours(RAN_OUT), passes_101_lag_256=ours(RAN_OUT), steady_101=ours(rounds())
    )
    assert list(sweep_rows(run)) == [SweepRow(101, "snugfit", 0, None, None, None, 0, None)]
