"""The comparison's verdicts follow from its figures, and never flatter snugfit."""

import unittest

from compare.results import Results
from compare.targets import judge


def verdict(words, **figures):
    """The figure and verdict of the one target whose name has these words."""
    results = Results({"traces": {"ours": True, "other": False}, "figures": figures})
    (row,) = [target.row() for target in judge(results) if words in target.measure]
    return row[3], row[5]


def rounds(*nanoseconds):
    return {"ns": list(nanoseconds)}


def calls(*by_pass):
    return [{"completed": n is not None, "driver_calls": n} for n in by_pass]


class Verdicts(unittest.TestCase):
    def test_speed_is_against_the_peers_faster_mode_on_the_recorded_traces(self):
        ours = {
            "snugfit": rounds(20, 90),
            "BFC growing": rounds(99),
            "BFC preallocated": rounds(60),
        }
        other = ours | {"snugfit": rounds(1)}
        time = {"ours": ours, "other": other}
        self.assertEqual(verdict("traces: speed over BFC", time=time), ("3.00x", "missed"))

    def test_a_target_whose_peer_did_not_run_has_no_verdict(self):
        time = {"ours": {"snugfit": rounds(20)}}
        self.assertEqual(verdict("traces: time over VMA", time=time), ("-", "not measured"))

    def test_one_lucky_round_does_not_meet_a_two_thread_target(self):
        threads = {"alone": {"snugfit": rounds(20)}, "own": {"snugfit": rounds(10, 16, 16)}}
        self.assertEqual(verdict("own streams", threads=threads), ("1.25x", "missed"))

    def test_running_out_of_memory_misses_the_target(self):
        tight = {
            "ours": {"snugfit": calls(1), "PyTorch expandable": calls(100)},
            "other": {"snugfit": calls(None), "PyTorch expandable": calls(100)},
        }
        self.assertEqual(verdict("calls at 1.03x live", tight=tight), ("out of memory", "missed"))

    def test_calls_are_totalled_where_both_complete(self):
        tight = {
            "ours": {"snugfit": calls(150), "PyTorch expandable": calls(100)},
            "other": {"snugfit": calls(900), "PyTorch expandable": calls(None)},
        }
        self.assertEqual(verdict("calls at 1.03x live", tight=tight), ("1.50x", "met"))

    def test_one_call_on_a_second_pass_misses_the_target(self):
        by_trace = {"ours": [9, 0], "other": [9, 1]}
        size = {"held_bytes": 1, "live_bytes": 1}
        roomy = {
            trace: {"snugfit": [line | size for line in calls(*by_pass)]}
            for trace, by_pass in by_trace.items()
        }
        self.assertEqual(verdict("second pass", roomy=roomy), ("1", "missed"))
