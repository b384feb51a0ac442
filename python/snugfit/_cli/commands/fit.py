"""Find the smallest device that runs a trace, or the largest batch that a device runs.

Both come from replays on simulated devices. A size is the memory that the allocator has, in pages
of 2 MiB. A real card also needs room for its driver context and for other libraries.

For the batch, record two steps or more of the job at each of two small sizes, with
'snugfit run --trace', and give both files.

examples:
  snugfit fit snapshot.pickle
  snugfit fit b2.csv b4.csv --batch 2,4 --capacity 24GiB
"""

import argparse
import re

from snugfit import _core
from snugfit._analysis.largest_batch import MOST_BATCH, Sample, predict
from snugfit._analysis.verdict.of_trace import smallest_capacity
from snugfit._cli import options
from snugfit._cli.input_files import InputFiles
from snugfit._cli.output import Output
from snugfit._cli.progress import progress_bar
from snugfit._core import format_bytes
from snugfit._errors import BadValueError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_file(parser)
    parser.add_argument(
        "second_file", nargs="?", metavar="FILE2", help="the same job at another batch size"
    )
    parser.add_argument(
        "--batch", type=_batches, metavar="M,N", help="the batch sizes of the two files, in order"
    )
    parser.add_argument(
        "--capacity", type=options.size, metavar="SIZE", help="the memory that the batch must fit"
    )


def _batches(text: str) -> list[int]:
    sizes = [int(each) for each in re.findall("[0-9]+", text) if len(each) < 20]
    if not re.fullmatch(r"\s*[0-9]+\s*[,; ]\s*[0-9]+\s*", text) or len(set(sizes)) != 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not two different sizes, such as 2,4")
    if not all(0 < size < MOST_BATCH for size in sizes):
        raise argparse.ArgumentTypeError(f"a batch size must be from 1 to {MOST_BATCH - 1:,}")
    return sizes


def run(arguments: argparse.Namespace) -> int:
    wanted = {
        "a second file": arguments.second_file,
        "--batch": arguments.batch,
        "--capacity": arguments.capacity,
    }
    missing = [name for name, value in wanted.items() if not value]
    if len(missing) == len(wanted):
        _find_device(arguments)
    elif missing:
        raise BadValueError(
            f"the largest batch also needs {' and '.join(missing)}, as in: "
            "snugfit fit b2.csv b4.csv --batch 2,4 --capacity 24GiB"
        )
    else:
        _find_batch(arguments)
    return 0


def _find_batch(arguments: argparse.Namespace) -> None:
    output = Output(as_json=arguments.json)
    inputs = InputFiles(output, arguments.trace_device)
    paths = arguments.file, arguments.second_file
    samples = [
        Sample(inputs.open_run(path), batch)
        for path, batch in zip(paths, arguments.batch, strict=True)
    ]
    with progress_bar("Searching") as progress:
        found = predict(samples, arguments.capacity, progress)
    batch = found.largest_batch
    output.say()
    lead = f"Largest batch in {format_bytes(arguments.capacity)}: "
    output.say(f"{batch:,}" if batch else "none", lead=lead)
    peaks = {batch + 1: (found.next_peak_live_bytes, "predicted")}
    if batch:
        peaks[batch] = found.peak_live_bytes, "predicted"
    peaks |= {each.batch: (each.run.trace.peak_live_bytes(), "recorded") for each in samples}
    output.table(
        (
            (f"Peak live at {size:,}", format_bytes(peak), source)
            for size, (peak, source) in sorted(peaks.items())
        ),
        right=(1,),
    )
    output.say()
    output.say("Leave a few percent to spare, and on a card, room for its driver and libraries.")
    for caution in found.cautions:
        output.say(caution)
    output.result(
        {
            "largest_batch": batch,
            "capacity_bytes": arguments.capacity,
            "predicted_peak_live_bytes": found.peak_live_bytes,
            "cautions": found.cautions,
            **inputs.to_json(samples[0].run),
        }
    )


def _find_device(arguments: argparse.Namespace) -> None:
    output = Output(as_json=arguments.json)
    inputs = InputFiles(output, arguments.trace_device)
    file = inputs.open_run(arguments.file)
    trace = file.trace
    failure = file.fatal_refusal
    with progress_bar("Searching") as progress:
        pages = _core.find_capacity(trace, False, progress)
        regions = _core.find_capacity(trace, True, progress)
        with_request = None
        if failure is not None:
            prefix = trace.through_request(failure["event"], False)
            if with_request := smallest_capacity(prefix, progress):
                with_request = max(pages, with_request)
    live, original = trace.peak_live_bytes(), trace.original_peak_held_bytes() or None

    output.say()
    output.say(format_bytes(pages), lead="Smallest device: ")
    rows = [
        ("Peak live", live),
        ("snugfit needs", pages),
        ("Classic regions need", regions),
        ("The original allocator held", original),
    ]
    output.table(
        (
            (name, "not recorded")
            if size is None
            else (name, format_bytes(size), f"{size / live:.3f}x" if live else "")
            for name, size in rows
        ),
        right=(1, 2),
    )
    if original is not None:
        output.say()
        output.say("What it held includes its cache, so it might have run in less.")
    if private := file.idle_private_bytes:
        output.say(
            f"Private pools, such as CUDA graphs', kept {format_bytes(private)} that no block was "
            "using. snugfit may need that much more."
        )
    if not file.has_history:
        output.say("Without a history this covers one moment, and the peak may have been higher.")
    if failure is not None:
        amount = format_bytes(with_request) if with_request else "more than any device has"
        output.say(
            f"The original run had a failed request. With it snugfit needs {amount}; "
            "what the run would have asked for next is unknown."
        )
    output.result(
        {
            "min_capacity_bytes": pages,
            "regions_min_capacity_bytes": regions,
            "original_peak_held_bytes": original,
            "peak_live_bytes": live,
            "min_capacity_with_failed_request_bytes": with_request,
            **inputs.to_json(file),
        }
    )
