"""The comparison's verdicts follow from its figures, and never flatter snugfit."""

import unittest

from compare.contenders import BARE, DEVICE_SHARE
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
        self.assertEqual(verdict("calls at 1.03x live", tight=tight), ("1.5000x", "missed"))

    def test_the_first_pass_may_make_65_000_calls_for_the_peers_63_619(self) -> None:
        for ours, expected in ((64_999, "met"), (65_001, "missed")):
            tight = {
                "ours": {"snugfit": calls(ours), "PyTorch expandable": calls(63_619)},
                "other": {"snugfit": calls(0), "PyTorch expandable": calls(0)},
            }
            self.assertEqual(verdict("calls at 1.03x live", tight=tight)[1], expected)

    def test_a_trace_is_held_to_vma_if_it_has_several_streams(self) -> None:
        time = {
            "ours": {"snugfit": rounds(90) | {"streams": 1}, "VMA": rounds(10)},
            "other": {"snugfit": rounds(32) | {"streams": 2}, "VMA": rounds(20)},
        }
        self.assertEqual(verdict("several streams", time=time), ("1.60x", "missed"))

    def test_a_slow_round_of_the_device_does_not_flatter_bare_handles(self) -> None:
        ours = {
            "snugfit": rounds(1),
            BARE.name: rounds(200, 300),
            DEVICE_SHARE.name: rounds(120, 190),
            "BFC growing": rounds(80),
        }
        self.assertEqual(verdict("Bare handles", time={"ours": ours}), ("1.00x", "missed"))
        ours[DEVICE_SHARE.name] = rounds(160)
        self.assertEqual(verdict("Bare handles", time={"ours": ours}), ("0.50x", "met"))

    def test_bare_handles_have_no_verdict_without_the_devices_share(self) -> None:
        time = {"ours": {"snugfit": rounds(1), BARE.name: rounds(1), "BFC growing": rounds(80)}}
        self.assertEqual(verdict("Bare handles", time=time), ("-", "not measured"))
