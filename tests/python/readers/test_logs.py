"""Finding messages and their figures in a log."""

import gzip
import io
import itertools
import random
import subprocess
import sys
import tracemalloc

import pytest
from messages import (
    CASES,
    COMB,
    ENCLOSURES,
    PREFIXES,
    WRAPS,
    XLA_ERROR,
    at_words,
    bfc_dump,
    in_a_job,
    prefixed,
    torch_sentences,
)
from samples import GIB, MIB, failed_snapshot

import snugfit
from snugfit._analysis.verdict.cause import cause_in_a_log
from snugfit._readers.logs import bfc, passages
from snugfit._readers.logs.log import read_log

FILLER = "step 17 loss 0.25 lr 0.0001 tokens/s 48211\n"


def figures_of(failure):
    return failure.requested_bytes, failure.live_bytes, failure.held_bytes, failure.available_bytes


def reading(text):
    log = read_log([text])
    failures = [message.failure for message in log.failures]
    found = [(cause_in_a_log(each).cause.value, figures_of(each)) for each in failures]
    return log.failure_count, found


def as_expected(case):
    return 1, [(case.verdict, case.figures)]


@pytest.mark.parametrize("name", CASES)
def test_each_wording_gives_the_keys_that_a_snapshot_does(cli, name):
    of_a_snapshot = cli("explain", failed_snapshot(GIB, 0), "--json").json
    answer = cli("explain", in_a_job(CASES[name].text).encode(), "--json").json
    assert answer.keys() == of_a_snapshot.keys()
    assert answer["failure"].keys() == of_a_snapshot["failure"].keys()
    assert answer["verdict"] == CASES[name].verdict
    assert tuple(answer["failure"].values())[:4] == CASES[name].figures
    assert answer["advice"]
    assert cli("explain", "input").status == cli("report", "input").status == 0


@pytest.mark.parametrize("name", CASES)
def test_no_prefix_or_wrapping_changes_the_reading(name):
    case = CASES[name]
    enclosures = itertools.cycle(ENCLOSURES)
    for (wrap, change), prefix in itertools.product(WRAPS.items(), PREFIXES):
        # A logger prefixes the lines that it is given, and a terminal wraps what it shows.
        for steps in ((change, prefixed(prefix)), (prefixed(prefix), change)):
            enclosure = next(enclosures)
            if steps[1] is change and wrap != "whole" and len(prefix) > int(wrap[-2:]) - 5:
                continue  # The prefix itself would be cut.
            text = ENCLOSURES[enclosure](steps[1](steps[0](in_a_job(case.text))))
            assert reading(text) == as_expected(case), (wrap, prefix, enclosure, text)
        next(enclosures)


@pytest.mark.parametrize("name", CASES)
def test_a_message_that_is_cut_short_gives_no_wrong_figure(name):
    case = CASES[name]
    for end in range(0, len(case.text), 1 + len(case.text) // 400):
        if name == "ONNX Runtime" and case.text[end - 1].isdigit():
            continue  # Its last number has nothing after it.
        for verdict, figures in reading(case.text[:end] + "...\nExiting\n")[1]:
            assert all(
                got is None or got == pytest.approx(true, rel=0.005)
                for got, true in zip(figures, case.figures, strict=True)
            ), case.text[:end]
            assert verdict in (case.verdict, "unknown"), case.text[:end]


@pytest.mark.parametrize("name", CASES)
def test_a_message_is_found_wherever_it_lies_in_a_long_log(name):
    case, chance = CASES[name], random.Random(name)
    text = prefixed("[rank0]: ")(at_words(50)(case.text)) + "\n"
    for _ in range(6):
        lines = chance.randrange(2000)
        whole = FILLER * lines + text + FILLER * 2000
        size = chance.randrange(100, 50_000)
        log = read_log(whole[start : start + size] for start in range(0, len(whole), size))
        (message,) = log.failures
        assert figures_of(message.failure) == case.figures
        assert lines < message.line <= lines + text.count("\n")
        assert log.line_count == whole.count("\n")


def test_a_message_is_found_within_one_endless_line():
    case = CASES["2023"]
    for words in range(3200, 3300, 7):
        assert reading("word " * words + case.text + " word" * 9000) == as_expected(case)


@pytest.mark.parametrize("prefix", PREFIXES[1:9])
def test_ranks_that_write_at_once_are_told_apart(cli, prefix):
    texts = [torch_sentences(4, 12 + rank, 21, 2, gpu=rank) for rank in range(4)]
    lines = [
        prefixed(prefix, rank)(at_words(45)(text)).split("\n") for rank, text in enumerate(texts)
    ]
    log = "\n".join(itertools.chain(*itertools.zip_longest(*lines, fillvalue=""))).encode()
    answer = cli("explain", log, "--json").json
    assert (answer["failed_requests"], answer["trace_devices"]) == (4, ["0", "1", "2", "3"])
    for rank in range(4):
        answer = cli("explain", log, "--json", f"--trace-device={rank}").json
        assert answer["failure"]["live_bytes"] == (12 + rank) * GIB


def test_ranks_that_each_see_device_0_are_named_by_rank(cli):
    log = "".join(f"[rank{n}]: {torch_sentences(4, 12 + n, 21, 2)}\n" for n in range(2)).encode()
    assert cli("explain", log, "--json").json["trace_devices"] == ["rank0", "rank1"]
    assert (
        cli("explain", log, "--json", "--trace-device=0").json["failure"]["live_bytes"] == 12 * GIB
    )
    cli("explain", log, "--trace-device=5").assert_refused("rank0, rank1")


def test_one_failure_that_is_told_three_times_counts_once():
    dump = bfc_dump(COMB, 3 * GIB, 8 * GIB)
    assert reading(f"{dump}\n{XLA_ERROR}\n{XLA_ERROR}") == as_expected(CASES["BFC 2026"])
    whole = CASES["2020"].text
    later = f"{whole[:70]}...\nRuntimeError: CUDA error: out of memory"
    assert reading(f"{whole}\n{later}") == as_expected(CASES["2020"])


def test_a_cut_message_borrows_nothing_from_the_next():
    count, found = reading(f"{CASES['2019'].text[:90]}\n{CASES['a neighbour'].text}")
    assert (count, found[0]) == (2, ("unknown", (3 * GIB, None, None, None)))


def test_a_dump_without_its_first_line_takes_the_request_from_the_error():
    end = bfc_dump(COMB, GIB, 8 * GIB).partition("Summary of in-use")[2]
    error = CASES["TensorFlow's error"].text.replace("GPU:0", "GPU:2")
    assert reading(f"{end}\n{error}") == (1, [("fragmentation", (GIB, 5632 * MIB, 8 * GIB, 0))])


def test_a_long_dump_gives_its_exact_layout():
    chunks = [256 * (1 + number % 7) * (-1) ** (number // 3) for number in range(20_000)]
    (message,) = read_log([bfc_dump(chunks, MIB, sum(map(abs, chunks)))]).failures
    runs = [sum(run) for _, run in itertools.groupby(chunks, lambda size: size > 0)]
    assert (message.layout.runs, message.layout.is_whole) == (runs, True)
    assert message.failure.tag == "model/dense_7/MatMul"


def test_holes_in_regions_that_adjoin_stay_apart():
    rows = bfc_dump([GIB, -GIB, -GIB, GIB], 2 * GIB, 4 * GIB).split("\n")
    rows.insert(4, f"Next region of size {2 * GIB}")
    (message,) = read_log(["\n".join(rows)]).failures
    assert message.layout.runs == [GIB, -GIB, 0, -GIB, GIB]


LOOK_ALIKES = [
    "W bfc_allocator.cc:300] Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.25GiB "
    "with freed_by_count=0. The caller indicates that this is not a failure.",
    "W bfc_allocator.cc:200] Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.25GiB. "
    "The caller indicates that this is not a failure.",
    "I cuda_driver.cc:700] failed to allocate 2.00G (2147483648 bytes) from device: "
    "CUDA_ERROR_OUT_OF_MEMORY: out of memory",
    "[W203 CUDACachingAllocator.cpp:90] memory allocation failed with OOM on device 0 while "
    "trying to allocate 2097152 bytes (free: 1024, total: 8589934592).",
    f"UserWarning: Plan failed with an OutOfMemoryError: {CASES['2020'].text[14:]}",
    f"Runtime error during autotuning: \n{CASES['2023'].text[24:]}\nIgnoring this choice.",
    f"WARNING: skipping batch 12: {CASES['2020'].text}",
    f"{CASES['2020'].text}\nRetrying with a batch of 8",
    '    if "CUDA out of memory" in str(error):',
    "    except torch.cuda.OutOfMemoryError:",
    '    raise RuntimeError("CUDA out of memory. Tried to allocate {size}")',
    "Tip: if you see RuntimeError: CUDA out of memory, lower --batch",
    "the scheduler tried to allocate 4 GPUs, and then tried to allocate 2.00 GiB of disk",
    "checked for CUDA out of memory errors: none",
    '│ 41 │     "CUDA out of memory.",  # what the trainer looks for │',
    "INFO pinned allocation on device 0 is ready",
]


@pytest.mark.parametrize("line", LOOK_ALIKES, ids=range(len(LOOK_ALIKES)))
def test_a_line_that_only_looks_like_a_failure_is_none(cli, line):
    answer = cli("explain", f"{FILLER}{line}\n{FILLER}".encode(), "--json").json
    assert (answer["verdict"], answer["failure"], answer["failed_requests"]) == (None, None, 0)
    assert "No out-of-memory failure" in cli("explain", "input").out
    case = CASES["2019"]
    for text in (f"{line}\n{in_a_job(case.text)}", f"{in_a_job(case.text)}{FILLER * 60}{line}"):
        assert reading(text) == as_expected(case)


def test_a_job_that_meant_to_skip_the_batch_and_died_has_failed():
    case = CASES["2020"]
    text = f"{case.text}\nSkipping batch\nTraceback (most recent call last):\n"
    assert reading(text) == as_expected(case)


@pytest.mark.parametrize(
    "line",
    [
        "Gradient overflow. Skipping step",
        "Network error, retrying with backoff",
        "skipping sample 4",
    ],
)
def test_other_recoveries_do_not_undo_a_failure(line):
    assert reading(f"{CASES['2020'].text}\n{line}") == as_expected(CASES["2020"])


@pytest.mark.parametrize("after", ["\t1790000000123", " 45%|####", "\n\n42", "\n3 workers left"])
def test_a_neighbouring_number_is_not_part_of_the_last_figure(after):
    assert reading(CASES["ONNX Runtime"].text + after) == as_expected(CASES["ONNX Runtime"])


@pytest.mark.parametrize(
    "line",
    [
        "RuntimeError: CUDA error: out of memory",
        "RuntimeError: CUDA driver error: out of memory",
        "NCCL WARN Cuda failure 2 'out of memory'",
        "CUDARuntimeError: cudaErrorMemoryAllocation: out of memory",
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate",
        "torch.OutOfMemoryError: Allocation on device",
    ],
)
def test_a_failure_without_figures_is_still_one(line):
    assert reading(in_a_job(line)) == (1, [("unknown", (None,) * 4)])


def test_a_size_that_wrapped_around_is_too_much(cli):
    text = CASES["2020"].text.replace("3.00 GiB", "17179869183.50 GiB")
    assert cli("explain", text.encode(), "--json").json["verdict"] == "too_much_live_data"
    assert cli("report", bfc_dump([1 << 63] * 3, 1 << 63, 1 << 63).encode()).status == 0


def test_a_kill_for_the_hosts_memory_is_named_and_is_no_verdict(cli):
    answer = cli(
        "explain", b"slurmstepd: Detected 1 oom-kill event(s) in StepId=4.0\n", "--json"
    ).json
    assert answer["verdict"] is None
    assert "Line 1 says that a process was killed because the host" in answer["explanation"]


@pytest.mark.parametrize(
    ("options", "verdict"),
    [("", "too_much_live_data"), ("mode=regions", "fragmentation"), ("groups", "fragmentation")],
)
def test_snugfits_real_messages(cli, options, verdict):
    pool = snugfit.Pool("simulated", "64MiB", options=options.replace("groups", ""))
    if options == "groups":
        kept = [pool.allocate("64KiB", group=pool.group(), tag="kept") for _ in range(20)]
    else:
        kept = [pool.allocate("2MiB", tag="kept") for _ in range(32)][:: 1 + bool(options)]
    with pytest.raises(snugfit.OutOfMemoryError) as refusal:
        pool.allocate("26MiB")
    answer = cli("explain", str(refusal.value).encode(), "--json").json
    assert answer["verdict"] == verdict
    assert "Raise the limit to" in str(answer["advice"])
    assert answer["would_fit"] is (None if options == "mode=regions" else False)
    assert answer["failure"]["live_bytes"] == refusal.value.live_bytes
    assert answer["holders"] == [
        {"tag": "kept", "bytes": refusal.value.live_bytes, "blocks": len(kept)}
    ]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: f"d\xe9but\n{text}".encode("latin-1"),
        lambda text: text.upper().encode(),
        lambda text: text.replace(" ", "\xa0").encode(),
        lambda text: gzip.compress(text.encode()),
        lambda text: bytes(5000) + text.encode(),
        lambda text: f"cuda\nTrue\n{text}".encode(),
        lambda text: f'{{"ph": 7}}\n{{"step": 1}}\n{text}'.encode(),
    ],
)
def test_however_the_log_was_saved(cli, save):
    answer = cli("explain", save(in_a_job(CASES["2023"].text)), "--json").json
    assert tuple(answer["failure"].values())[:4] == CASES["2023"].figures


def test_a_paste_or_a_pipe(cli, monkeypatch):
    command = [sys.executable, "-m", "snugfit", "explain", "-"]
    process = subprocess.run(command, input=CASES["2020"].text, capture_output=True, text=True)
    assert process.stdout.startswith("standard input: PyTorch log, line 1\n\nVerdict: too much")
    packed = io.BytesIO(gzip.compress(failed_snapshot(3 * GIB, GIB)))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(packed))
    assert cli("explain", "-", "--json").json["format"] == "PyTorch snapshot"


def test_a_table_of_no_known_kind_does_not_pass_for_a_log(cli):
    cli("explain", b"step,memory,loss\n1,4096,0.5\n2,8192,0.4\n").assert_refused("no known format")
    assert cli("explain", b"step 1, memory 4096, loss 0.5\n" * 3).status == 0


@pytest.mark.parametrize("command", ["fit", "replay"])
def test_a_command_that_needs_a_history_points_to_explain(cli, command):
    cli(command, CASES["2020"].text.encode()).assert_refused("a job's log", "snugfit explain")


def test_a_flood_of_warnings_is_abridged_and_hides_no_failure(cli, monkeypatch):
    monkeypatch.setattr(passages, "MOST_READ_CHARACTERS", 50_000)
    monkeypatch.setattr(passages, "_LAST_BLOCKS", 8)
    flood = f"{LOOK_ALIKES[0]}\n" * 3000
    answer = cli("explain", f"{flood}{in_a_job(CASES['2020'].text)}{flood}".encode(), "--json").json
    assert tuple(answer["failure"].values())[:4] == CASES["2020"].figures
    assert "only the start and the end" in answer["warnings"][0]


def numbered(template):
    return lambda count: (template.format(n=number) for number in range(count))


@pytest.mark.parametrize(
    "lines",
    [
        numbered("[rank{n}]: " + CASES["2020"].text + "\n"),
        numbered("Tried to allocate {n} " * 10),
        numbered("Free  at {n}00 of size 256 next 1\nInUse at {n}80 of size 128 next 2\n" * 4),
        numbered("out of memory " + "\\" * 100 + "[" * 100 + "{n}"),
    ],
    ids=["ranks", "no line end", "chunks", "escapes"],
)
def test_memory_does_not_grow_with_the_log(lines, monkeypatch):
    monkeypatch.setattr("snugfit._readers.logs.log.MAX_RANKS", 16)
    monkeypatch.setattr(bfc, "_MOST_RUNS", 100)

    def peak(count):
        tracemalloc.start()
        read_log(lines(count))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(10)  # Patterns are compiled when first used.
    assert peak(3000) < 1.25 * peak(1000)
