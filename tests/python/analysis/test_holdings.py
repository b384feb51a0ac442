"""Kinds, steps, leaks, and the advice that comes of them."""

import random

import pytest
from jobs import Job, training
from samples import GIB, MIB, OWN, entry, frame, freed, snapshot


def explained(cli, content):
    return cli("explain", bytes(content), "--json").json


def leaks(cli, content):
    return [(each["tag"], each["bytes_per_step"]) for each in explained(cli, content)["leaks"]]


def savings(cli, job):
    found = (item.partition(" could save at most ") for item in explained(cli, job)["advice"])
    return [(way.split(",")[0], rest.partition(" of")[0]) for way, _, rest in found if rest]


def test_kinds_are_those_of_the_peak_wherever_it_is(cli):
    def kinds(batch):
        return [size // MIB for size in explained(cli, training(batch))["categories"].values()]

    assert kinds(1) == [100, 100, 200, 0, 100]
    assert kinds(40) == [100, 0, 200, 400, 200]


def test_mapped_weights_count_as_parameters_and_are_shown_apart(cli):
    job = training(1)
    job.reading("mapped", GIB)
    answer = explained(cli, job)
    assert answer["categories"]["parameters"] == GIB + 100 * MIB
    assert sum(answer["categories"].values()) == answer["peak_live_bytes"] + GIB
    assert answer["mapped_parameter_bytes"] == GIB
    text = " ".join(cli("explain", "input").out.split())
    assert "100.00 MiB 20% Parameters" in text and "1.00 GiB Parameters that are mapped" in text


def test_a_sleeping_block_is_of_no_kind(cli):
    rows = "alloc,1,900,0,1,parameters\nsleep,,,,1,\nalloc,2,1000,0,,Activations\n"
    answer = explained(cli, f"op,id,bytes,stream,pool_group,block_kind\n{rows}".encode())
    assert sum(answer["categories"].values()) == answer["categories"]["activations"] == 1000
    assert "at most 100 B of the 1000 B" in answer["advice"][0]


def test_a_saving_allows_for_the_peak_moving(cli):
    assert savings(cli, training(40)) == [
        ("A smaller batch", "400.00 MiB"),
        ("Activation checkpointing", "400.00 MiB"),
        ("A lighter optimizer", "200.00 MiB"),
    ]


def test_advice_that_does_not_apply_is_left_out(cli):
    def ways(job):
        return [way for way, _ in savings(cli, job)]

    assert ways(training(1)) == ["A lighter optimizer"]
    assert "Activation checkpointing" not in ways(training(40, forward=["checkpoint"]))
    for kind, expected in (("inference", []), ("activations", ["torch.no_grad()"])):
        job = Job()
        job.alloc(MIB, "serve.py:1 in main", kind=kind)
        assert ways(job) == ["A smaller batch", *expected]
    evaluated = training(1)
    evaluated.alloc(GIB, "train.py:9 in main", kind="activations")
    assert "torch.no_grad()" in ways(evaluated) and "Activation checkpointing" not in ways(
        evaluated
    )


def test_a_failure_that_no_kind_explains_gets_no_stock_advice(cli):
    job = Job()
    job.alloc(MIB, "train.py:1 in main", kind="parameters")
    job.reading("held", 2 * MIB)
    job.reading("available", 0)
    job.alloc(GIB, "train.py:2 in main", op="failed")
    assert "batch" not in " ".join(explained(cli, job)["advice"])


def test_a_failed_request_counts_in_a_saving(cli):
    job = Job()
    job.alloc(3 * GIB, "train.py:1 in main", kind="parameters")
    job.reading("held", 3 * GIB)
    job.reading("available", 0)
    job.alloc(GIB, "train.py:2 in main", kind="activations", op="failed")
    assert savings(cli, job) == [
        ("A smaller batch", "1.00 GiB"),
        ("Activation checkpointing", "1.00 GiB"),
    ]
    advice = " ".join(explained(cli, job)["advice"])
    assert "gradients are 3.00 GiB of the 4.00 GiB" in advice and "Keep less" not in advice


@pytest.mark.parametrize(("live", "verdict"), [(98, "too_much_live_data"), (90, "fragmentation")])
def test_a_pool_that_is_all_but_full_is_not_fragmented(cli, live, verdict):
    job = Job()
    job.alloc(live * GIB)
    job.reading("held", 100 * GIB)
    job.reading("available", 0)
    job.alloc(GIB, op="failed")
    assert explained(cli, job)["verdict"] == verdict


def test_snugfits_own_refusal_counts_the_request_towards_a_full_pool(cli):
    job = Job()
    job.alloc(70 * GIB)
    job.reading("held", 100 * GIB)
    job.reading("available", 0)
    job.alloc(29 * GIB, op="failed")
    assert explained(cli, job)["verdict"] == "fragmentation"
    job.rows.append("note,,,,refusal=partly_used_pages,,")
    assert explained(cli, job)["verdict"] == "too_much_live_data"


def loop(keep, *, steps=40, is_marked=True, size=lambda: MIB):
    """`keep(step, kept)` says how many of the oldest results go at the end of that step."""
    job, kept = Job(), []
    for step in range(steps):
        work = job.alloc(8 * MIB, "job.py:4 in main", "Net")
        kept.append(job.alloc(size(), "job.py:7 in main", "lib.py:1 in f [lib]"))
        job.free(work)
        gone = keep(step, kept)
        job.free(*kept[:gone])
        del kept[:gone]
        if is_marked:
            job.reading("step")
    return job


@pytest.mark.parametrize("is_marked", [True, False])
@pytest.mark.parametrize("steps", [4, 5, 40])
def test_a_leak_is_blamed_on_the_users_line(cli, is_marked, steps):
    job = loop(lambda *_: 0, steps=steps, is_marked=is_marked)
    assert leaks(cli, job) == [("job.py:7 in main", MIB)]
    answer = explained(cli, job)
    assert (answer["steps"], answer["steps_from"]) == (
        steps,
        "optimizer" if is_marked else "repetition",
    )
    assert "job.py:7" in answer["advice"][0]


@pytest.mark.parametrize("is_marked", [True, False])
@pytest.mark.parametrize(
    "keep",
    [
        lambda step, kept: len(kept),
        lambda step, kept: len(kept) - 1,
        lambda step, kept: int(len(kept) > 30),
        lambda step, kept: len(kept) if step % 15 == 14 else 0,
        lambda step, kept: int(step % 3 == 2 and step > 5),
    ],
    ids=["nothing", "the last", "a queue", "an epoch", "a cache that is filling"],
)
def test_a_steady_job_has_no_leak(cli, keep, is_marked):
    assert leaks(cli, loop(keep, is_marked=is_marked)) == []
    assert "No line is still growing at the last step (40 steps" in cli("explain", "input").out


def test_inputs_of_random_lengths_are_no_leak(cli):
    for seed in range(60):
        chance = random.Random(seed)
        sizes = iter([chance.randrange(MIB, 9 * MIB) for _ in range(20)])
        job = loop(lambda _, kept: len(kept) - 1, steps=4 + seed % 16, size=sizes.__next__)
        assert leaks(cli, job) == []


def test_leaks_come_largest_first_with_their_rates(cli):
    job, joined = Job(), None
    for step in range(41):
        job.alloc(4, "job.py:1 in losses")
        job.alloc(MIB, "job.py:2 in main", "Net.a", tag="job.py:2 in main (Net.a)")
        job.alloc(MIB, "job.py:2 in main", "Net.b", tag="job.py:2 in main (Net.b)")
        if step % 5 == 0:
            job.alloc(5 * MIB, "job.py:3 in log", tag="samples")
        older, joined = joined, job.alloc((step + 1) * 3 * MIB, "job.py:4 in cat")
        job.free(*[older] if older else [])
        job.reading("step")
    assert leaks(cli, job) == [
        ("job.py:4 in cat", 3 * MIB),
        ("job.py:2 in main", 2 * MIB),
        ("samples (job.py:3 in log)", MIB),
    ]


def test_a_leak_is_found_beside_a_queue_after_a_clearing_and_under_changing_tags(cli):
    job, queue = Job(), []
    for step in range(61):
        queue.append(job.alloc(3 * MIB, "job.py:7 in main", tag=f"step {step}"))
        if step >= 5 and step % 3:
            job.free(queue[step - 5])
        job.reading("step")
    assert leaks(cli, job) == [("job.py:7 in main", MIB)]
    cleared_once = loop(lambda step, kept: len(kept) if step == 5 else 0)
    assert leaks(cli, cleared_once) == [("job.py:7 in main", MIB)]


@pytest.mark.parametrize(
    ("kind", "outer", "is_a_leak"),
    [
        ("other", "load_and_score", True),
        ("parameters", "build", False),
        ("optimizer", "main", False),
        ("inference", "generate", False),
    ],
)
def test_building_a_model_filling_state_and_generating_are_no_leaks(cli, kind, outer, is_a_leak):
    job = Job()
    for _ in range(20):
        job.alloc(MIB, f"job.py:3 in {outer}", kind=kind)
    assert bool(leaks(cli, job)) == is_a_leak


def test_a_loop_after_the_training_counts_if_it_makes_the_peak(cli):
    def evaluated(batches):
        job = training(1, steps=5)
        for _ in range(batches):
            job.free(job.alloc(MIB, "train.py:8 in main"))
            job.alloc(10 * MIB, "train.py:9 in main")
        return leaks(cli, job)

    assert evaluated(5) == []
    assert evaluated(50) == [("train.py:9 in main", 10 * MIB)]


def history(rounds, *outer):
    entries = []
    for number in range(rounds):
        for line, address in ((5, 0), (7, (number + 1) * GIB)):
            frames = [frame("/lib/python3.12/site-packages/torch/nn/modules/linear.py", 125)]
            frames += [frame("/home/someone/job.py", line, "main"), *outer]
            entries.append(entry("alloc", 2 * MIB, address, frames=frames))
        entries += freed(2 * MIB, 0)
    return snapshot(entries)


def test_a_snapshots_leak_is_found_and_survives_conversion(cli, tmp_path):
    assert leaks(cli, history(6)) == [("job.py:7 in main", 2 * MIB)]
    cli("convert", "input", "-o", "out.csv")
    converted = (tmp_path / "out.csv").read_bytes()
    assert leaks(cli, converted) == [("job.py:7 in main", 2 * MIB)]
    assert b"someone" not in converted


def test_the_layers_of_one_pass_are_not_steps(cli):
    answer = explained(cli, history(12, frame("/home/someone/model.py", 30, "forward")))
    assert (answer["leaks"], answer["steps"]) == ([], 0)


def test_a_file_says_what_it_cannot_tell(cli):
    answer = explained(cli, OWN.encode())
    assert (answer["categories"], answer["leaks"], answer["steps_from"]) == (None, [], None)
    text = cli("explain", "input").out
    assert "no stacks or kinds" in text and "No steps were found" in text
    assert "the file has 3" in explained(cli, training(1))["unknown"][0]
    untagged = Job()
    for _ in range(9):
        untagged.free(untagged.alloc(8 * MIB))
        untagged.alloc(MIB)
    answer = explained(cli, untagged)
    assert answer["leaks"] == [] and "grows by 1.00 MiB each time" in answer["unknown"][1]
