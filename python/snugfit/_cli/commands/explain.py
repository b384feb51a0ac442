"""Say why a job ran out of memory, whether snugfit would have met the request, and who held most.

Give it the job's log, or paste the message to 'snugfit explain -'. A snapshot or a trace says more:
it is replayed on a simulated device, with the failed request. If several requests failed, the last
is judged. A trace from 'snugfit run --trace' also gives the kinds of memory, any leak, and what
each change to the job could save. No GPU is needed.

example: snugfit explain job.log
"""

import argparse
from collections.abc import Mapping
from dataclasses import asdict

from snugfit import Holder
from snugfit._analysis.diagnosis import diagnose
from snugfit._analysis.holdings import CATEGORIES, Holdings
from snugfit._analysis.verdict.verdict import Verdict
from snugfit._cli import options
from snugfit._cli.input_files import InputFiles
from snugfit._cli.output import Output
from snugfit._cli.progress import progress_bar
from snugfit._core import format_bytes
from snugfit._readers.log_file import LogFile
from snugfit._text import count, holder_name

_HOLDERS_SHOWN = 5
_HOLDERS_IN_JSON = 20
_FAILURE_KEYS = (
    "requested_bytes",
    "live_bytes",
    "held_bytes",
    "available_bytes",
    "tag",
    "resized_from_bytes",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_file(parser, reads_logs=True)
    options.add_capacity(parser)


def run(arguments: argparse.Namespace) -> int:
    output = Output(as_json=arguments.json)
    inputs = InputFiles(output, arguments.trace_device)
    file = inputs.open_run_or_log(arguments.file)
    with progress_bar("Replaying") as progress:
        diagnosis = diagnose(file, arguments.capacity, progress)
    verdict, holdings, holders = diagnosis.verdict, diagnosis.holdings, file.holders()
    inputs.warn(file, verdict.warnings if verdict else [])
    output.say()
    headline, details = diagnosis.summary
    if verdict is not None:
        _print_verdict(output, verdict)
    else:
        output.say(details and f" {details}", lead=headline)
    if isinstance(file, LogFile):
        _print_holders(output, "Largest holders that the log names", holders, is_all=False)
    else:
        when = "at the peak" if file.has_history else "when saved"
        _print_holders(output, f"Largest holders {when}", holders, remarks=holdings.main_categories)
        _print_holdings(output, holdings)
    if diagnosis.advice:
        _print_advice(output, diagnosis.advice)

    output.result(
        {
            "verdict": verdict and verdict.cause.value,
            "would_fit": verdict and verdict.would_fit,
            "explanation": verdict.explanation if verdict else f"{headline} {details}".strip(),
            "advice": diagnosis.advice,
            "failed_requests": diagnosis.failed_requests,
            "failure": verdict and {key: getattr(verdict.failure, key) for key in _FAILURE_KEYS},
            "room_bytes": verdict and verdict.room_bytes,
            "min_capacity_with_failed_request_bytes": verdict and verdict.min_capacity_bytes,
            "peak_live_bytes": diagnosis.peak_live_bytes,
            "original_peak_held_bytes": diagnosis.peak_held_bytes,
            "holders": [asdict(holder) for holder in holders[:_HOLDERS_IN_JSON]],
            **holdings.to_json(),
            **inputs.to_json(file),
        }
    )
    return 0


def _print_verdict(output: Output, verdict: Verdict) -> None:
    failure = verdict.failure
    output.say(f" {verdict.reason}", lead=f"Verdict: {verdict.cause.headline}.")
    rows = [
        ("Request", failure.requested_bytes, failure.tag),
        ("To grow a block of", failure.resized_from_bytes, ""),
        ("Live", failure.live_bytes, ""),
        ("Held by the allocator", failure.held_bytes, ""),
        ("Still free to take", failure.available_bytes, ""),
    ]
    output.table(
        ((name, format_bytes(size), tag) for name, size, tag in rows if size is not None),
        right=(1,),
    )
    output.say()
    if verdict.caution:
        output.say(lead=verdict.caution)
    output.say(lead=verdict.outcome, style="bold green" if verdict.is_good_news else "bold")
    if verdict.caveat:
        output.say(verdict.caveat)


def _print_holders(
    output: Output,
    title: str,
    holders: list[Holder],
    *,
    is_all: bool = True,
    remarks: Mapping[str, str] | None = None,
) -> None:
    if not holders:
        return
    total = sum(holder.bytes for holder in holders)
    output.say()
    output.say(lead=f"{title} ({format_bytes(total)} {'live' if is_all else 'in all'})")
    output.table(
        (
            (
                format_bytes(holder.bytes),
                f"{holder.bytes / max(total, 1):.0%}",
                count(holder.blocks, "block"),
                *([remarks.get(holder.tag, "")] if remarks else []),
                holder_name(holder.tag),
            )
            for holder in holders[:_HOLDERS_SHOWN]
        ),
        right=(0, 1, 2),
    )


def _print_holdings(output: Output, holdings: Holdings) -> None:
    if holdings.categories is not None:
        total = max(sum(holdings.categories.values()), 1)
        rows = [
            (format_bytes(size), f"{size / total:.0%}", CATEGORIES[category])
            for category, size in holdings.categories.items()
        ]
        if mapped := holdings.mapped_bytes:
            rows.append((format_bytes(mapped), "", "Parameters that are mapped, outside the pool"))
        output.say()
        output.say(lead="Kinds at the peak")
        output.table(rows, right=(0, 1))
    output.say()
    if holdings.leaks:
        output.say(lead=holdings.growth)
        output.table(
            (
                (f"{format_bytes(leak.bytes_per_step)} a step", holder_name(leak.tag))
                for leak in holdings.leaks[:_HOLDERS_SHOWN]
            ),
            right=(0,),
        )
    for sentence in filter(None, ["" if holdings.leaks else holdings.growth, *holdings.unknown]):
        output.say(sentence)


def _print_advice(output: Output, advice: list[str]) -> None:
    output.say()
    output.say(lead="What to try")
    for item in advice:
        sentence, *code = item.split("\n")
        output.table([("-", sentence)])
        for line in code:
            output.say(f"       {line}", wraps=False)
