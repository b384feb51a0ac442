"""What is said of a log's figures."""

import pytest
from messages import CASES, COMB, XLA_ERROR, bfc_dump, torch_brackets, torch_sentences
from samples import GIB

ROOMY = torch_sentences(4, 12, 21, 2)


@pytest.fixture
def ask(cli):
    return lambda text, *words: cli("explain", text.encode(), "--json", *words).json


def test_hope_comes_after_the_warning_that_a_log_is_one_moment(ask):
    answer = ask(ROOMY)
    assert (answer["would_fit"], answer["room_bytes"]) == (True, 23 * GIB)
    assert answer["explanation"].startswith("A log shows one moment")


def test_a_thin_margin_promises_nothing(ask):
    answer = ask(torch_sentences(2, 20.75, 22, 1))
    assert (answer["verdict"], answer["would_fit"]) == ("fragmentation", None)
    assert answer["explanation"].startswith("The margin is thin: 256.00 MiB")
    assert "snugfit run" not in str(answer["advice"])


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("HIP", "PYTORCH_HIP_ALLOC_CONF"),
        ("XPU capped", "torch.xpu"),
        ("BFC 2021", "TF_GPU_ALLOCATOR"),
        ("CuPy capped", "CUPY_GPU_MEMORY_LIMIT"),
        ("RMM capped", "maximum_pool_size"),
        ("ONNX Runtime", "gpu_mem_limit"),
    ],
)
def test_advice_fits_the_framework_and_offers_snugfit_only_where_it_runs(ask, name, words):
    answer = ask(CASES[name].text)
    advice = " ".join(answer["advice"])
    assert words in advice
    assert not answer["would_fit"]
    assert not any(wrong in advice for wrong in ("PYTORCH_CUDA", "torch.cuda"))
    assert ("snugfit run" in advice) == name.startswith("CuPy")


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].verdict == "unknown"])
def test_an_unknown_cause_comes_with_the_lines_that_record_the_rest(cli, ask, name):
    (recipe,) = (item for item in ask(CASES[name].text)["advice"] if "\n" in item)
    assert recipe.startswith("To record the rest")
    assert f"\n       {recipe.splitlines()[1]}\n" in cli("explain", "input").out


def test_a_cap_bounds_the_room(ask):
    ending = "14.00 GiB allowed; 13.00 GiB reserved in total by PyTorch"
    for live, would_fit in ((6, True), (12, False)):
        answer = ask(torch_brackets(3, live, 10, ending))
        assert (answer["verdict"], answer["would_fit"]) == ("allocator_limit", would_fit)
        assert answer["room_bytes"] == 14 * GIB


def test_books_that_exceed_the_card_are_not_called_room(ask):
    for live, verdict, would_fit in (
        (30, "too_much_live_data", False),
        (20, "fragmentation", None),
    ):
        answer = ask(torch_sentences(4, live, 31, 1))
        assert (answer["verdict"], answer["would_fit"]) == (verdict, would_fit)
        assert answer["room_bytes"] is None
        assert "exceed the device's 24.00 GiB" in answer["warnings"][0]


def test_what_private_pools_keep_may_be_idle(ask):
    text = torch_sentences(2, 22, 22.25, 1).replace(
        "PyTorch, and", "PyTorch, with 9.00 GiB allocated in private pools (e.g., CUDA Graphs), and"
    )
    answer = ask(text)
    assert (answer["verdict"], answer["would_fit"]) == ("too_much_live_data", None)
    assert "9.00 GiB is kept by private pools" in answer["explanation"]


def test_a_job_fits_only_if_every_rank_does(ask):
    answer = ask(f"[rank1]: {torch_sentences(4, 22, 22.5, 1, gpu=1)}\n[rank0]: {ROOMY}")
    assert (answer["verdict"], answer["would_fit"]) == ("fragmentation", False)
    assert "would also fail on device 1 (line 1)" in answer["explanation"]


@pytest.mark.parametrize(
    "prefix", ["(Worker pid=70{}) ", "node{}: [default0]:", "[pod/worker-{}/main] ", "10.0.0.{}: "]
)
def test_that_holds_for_workers_that_all_see_device_0(ask, prefix):
    log = f"{prefix.format(1)}{torch_sentences(4, 22, 22.5, 1)}\n{prefix.format(2)}{ROOMY}"
    assert ask(log)["would_fit"] is False
    assert ask(log, "--trace-device=line1")["verdict"] == "too_much_live_data"


def test_a_neighbour_with_most_of_the_card_is_named_whatever_the_verdict(ask):
    answer = ask(torch_sentences(0.5, 1, 1.75, 0.25))
    assert answer["verdict"] == "fragmentation"
    assert "processes had 22.00 GiB" in answer["explanation"]
    assert "nvidia-smi" in answer["advice"][0]


def test_a_log_that_goes_on_for_long_says_so(ask):
    assert "goes on" not in ask(ROOMY + "\nexiting" * 100)["explanation"]
    assert "goes on for 5,000 lines" in ask(ROOMY + "\nstep" * 5000)["explanation"]
    long_dump = bfc_dump([256, -256] * 2000, GIB, GIB)
    assert "goes on" not in ask(long_dump)["explanation"]


def test_the_devices_size_settles_what_a_message_leaves_open(cli, ask):
    assert ask(XLA_ERROR, "--capacity=6GiB")["verdict"] == "too_much_live_data"
    assert ask(XLA_ERROR, "--capacity=16GiB")["verdict"] == "unknown"
    dump = bfc_dump(COMB, 3 * GIB, 8 * GIB)
    assert ask(dump, "--capacity=16GiB")["verdict"] == "allocator_limit"
    cli("explain", dump.encode(), "--capacity=16").assert_refused("with a unit")


def test_xlas_buffers_are_holders_without_their_folders(ask):
    holder = {"tag": "net.py:41 f32[8192,81920]", "bytes": int(2.5 * GIB), "blocks": 1}
    assert ask(XLA_ERROR)["holders"] == [holder]


def test_a_dump_with_rows_missing_says_that_its_map_is_a_part(ask):
    rows = bfc_dump(COMB, 2 * GIB, 8 * GIB).split("\n")
    assert ask("\n".join(rows))["warnings"] == []
    answer = ask("\n".join([*rows[:3], "...", *rows[6:]]))
    assert answer["verdict"] == "fragmentation"
    assert "not whole" in answer["warnings"][0]


def test_a_garbled_holder_does_not_stop_the_reading(ask):
    answer = ask(CASES["snugfit"].text.replace("21.00 GiB in", "21.0.0 GiB in"))
    assert answer["verdict"] == "too_much_live_data"


def test_text_from_a_log_stays_text(cli, tmp_path):
    hostile = "[bold]\x07\u202e<img src=x>"
    log = CASES["snugfit"].text.replace("blocks: torch", f"blocks: {hostile}").encode()
    assert r"[bold]\x07\u202e<img src=x>" in cli("explain", log).out
    assert cli("report", log).status == 0
    assert r"[bold]\x07\u202e&lt;img src=x&gt;" in (tmp_path / "report.html").read_text()
