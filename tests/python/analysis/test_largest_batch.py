import pytest
from jobs import training
from samples import GIB, MIB


@pytest.fixture
def fit(cli, tmp_path):
    def run(first, second, *words, batch="2,4", capacity="3GiB"):
        (tmp_path / "a.csv").write_bytes(bytes(first))
        (tmp_path / "b.csv").write_bytes(bytes(second))
        return cli("fit", "a.csv", "b.csv", "--batch", batch, "--capacity", capacity, *words)

    return run


def test_it_allows_for_the_peak_moving(fit, cli):
    # Both runs peak in the optimizer, at the same size.
    answer = fit(training(2), training(4), "--json").json
    assert (answer["largest_batch"], answer["cautions"]) == (184, [])
    assert answer["predicted_peak_live_bytes"] == (300 + 184 * 15) * MIB
    for batch, status in ((184, 0), (185, 1)):
        assert cli("replay", bytes(training(batch)), "--limit", "3GiB").status == status
    assert "Largest batch in 3.00 GiB: 184" in fit(training(4), training(2), batch="4, 2").out


def test_the_replay_decides_where_the_live_bytes_only_just_fit(fit):
    capacity = f"{300 + 185 * 15}MiB"  # An odd number, and pages are of 2 MiB.
    assert fit(training(2), training(4), "--json", capacity=capacity).json["largest_batch"] == 184


@pytest.mark.parametrize(
    ("sizes", "largest"),
    [
        (lambda batch: [batch * batch], 52),
        (lambda batch: [batch * (batch - 1) // 2], 74),
        (lambda batch: [32] * batch, 86),
    ],
    ids=["the square", "the pairs", "a block for each sample"],
)
def test_blocks_may_grow_by_other_laws(fit, sizes, largest):
    def job(batch):
        made = training(batch)
        for size in sizes(batch):
            made.alloc(size * MIB, "train.py:9 in main")
        return made

    assert fit(job(2), job(4), "--json").json["largest_batch"] == largest


def test_a_step_may_have_fewer_passes_of_a_larger_batch(fit):
    def job(batch):
        made = training(batch)
        for _ in range(16 // batch):
            made.free(*[made.alloc(batch * size * MIB, "train.py:9 in main") for size in (10, 20)])
        return made

    assert fit(job(2), job(4), "--json").json["largest_batch"] == (3072 - 300) // 30


def test_a_device_may_fit_no_batch(fit):
    assert fit(training(2), training(4), "--json", capacity="400MiB").json["largest_batch"] == 0


def test_runs_may_differ_in_steps_in_the_scripts_name_and_in_a_workspace(fit):
    with_workspace = training(4)
    with_workspace.free(with_workspace.alloc(MIB, "train.py:9 in main"))
    for other in (training(4, steps=6), training(4, script="copy.py"), with_workspace):
        assert fit(training(2), other, "--json").json["largest_batch"] == 184


def test_it_says_what_the_runs_do_not_show(fit):
    assert "Only one step" in fit(training(2, steps=1), training(4, steps=1)).out

    def varied(batch, lengths):
        job = training(batch, steps=1)
        for length in lengths:
            job.free(job.alloc(batch * length * MIB, "train.py:9 in main"))
            job.reading("step")
        return job

    answer = fit(varied(2, [20, 50, 10]), varied(4, [30, 40, 60]), "--json").json
    assert answer["largest_batch"] == (3072 - 300) // 60
    assert "differ in size" in answer["cautions"][0]


def test_runs_that_cannot_be_matched_are_refused(fit):
    failed = training(4)
    failed.alloc(GIB, op="failed")
    other_job = training(4, steps=3, script="other.py")
    other_job.alloc(8, "other.py:1 in main")
    for second, why in (
        (training(2), "no block grows"),
        (training(4, weights=50 * MIB), "parameters differ"),
        (failed, "ran out of memory"),
        (other_job, "no counterpart"),
    ):
        fit(training(2), second).assert_refused("a.csv (batch 2) and b.csv", "be matched", why)
    for batches in ((4, 2), (40, 20)):
        fit(*map(training, batches)).assert_refused("in the order of the files")


@pytest.mark.parametrize("batch", ["2", "2,2", "0,4", "2,4,8", "-2,4", "2.5,4", "2," + "9" * 5000])
def test_bad_batch_sizes_are_refused(fit, batch):
    fit(training(2), training(4), batch=batch).assert_refused("--batch")


def test_it_names_what_is_missing(cli):
    cli("fit", bytes(training(2)), "--batch", "2,4").assert_refused("a second file and --capacity")
    cli("fit", "input", "input", "--capacity", "1GiB").assert_refused("needs --batch")
