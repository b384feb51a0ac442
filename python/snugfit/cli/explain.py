"""Say why a run ran out of memory, whether snugfit would have met the request, and who held most.

The answer comes from a replay, on a simulated device, that includes the failed request.
If several requests failed, the last is judged. No GPU is needed.

example: snugfit explain snapshot.pickle
"""

import argparse

from snugfit._core import format_bytes
from snugfit.cli import options
from snugfit.cli.output import Output, holders_json, progress_bar
from snugfit.verdict import Verdict, judge

_FAILURE_KEYS = (
    "requested_bytes",
    "live_bytes",
    "held_bytes",
    "available_bytes",
    "tag",
    "resized_from_bytes",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_file(parser)
    options.add_capacity(parser)


def run(arguments: argparse.Namespace) -> int:
    output = Output(arguments)
    file = output.open_run(arguments)
    with progress_bar("Replaying") as progress:
        verdict = judge(file, arguments.capacity, progress)
    holders, held = file.holders(), file.trace.original_peak_held_bytes() or None
    output.say()
    if verdict is not None:
        _print_verdict(output, verdict)
    else:
        summary = "No request failed in this recording." if file.has_history else "No history."
        output.say(
            f" The original allocator held up to {format_bytes(held)}." if held else "",
            lead=summary,
        )
    output.holders(
        f"Largest holders {'at the peak' if file.has_history else 'when saved'}", holders
    )
    if verdict is not None and verdict.advice:
        output.say()
        output.say(lead="What to try")
        output.table(("-", advice) for advice in verdict.advice)

    output.result(
        {
            "verdict": verdict and verdict.cause.value,
            "would_fit": verdict and verdict.would_fit,
            "explanation": verdict and f"{verdict.reason} {verdict.outcome} {verdict.caveat}",
            "advice": verdict.advice if verdict else [],
            "failed_requests": verdict.failure["count"] if verdict else 0,
            "failure": verdict and {key: verdict.failure.get(key) for key in _FAILURE_KEYS},
            "room_bytes": verdict and verdict.room_bytes,
            "min_capacity_with_failed_request_bytes": verdict and verdict.min_capacity_bytes,
            "peak_live_bytes": file.trace.peak_live_bytes(),
            "original_peak_held_bytes": held,
            "holders": holders_json(holders),
        },
        file,
    )
    return 0


def _print_verdict(output: Output, verdict: Verdict) -> None:
    failure = verdict.failure
    output.say(f" {verdict.reason}", lead=f"Verdict: {verdict.headline}.")
    rows = [
        ("Request", failure["requested_bytes"], failure["tag"]),
        ("To grow a block of", failure["resized_from_bytes"], ""),
        ("Live", failure["live_bytes"], ""),
        ("Held by the allocator", failure["held_bytes"], ""),
        ("Still free to take", failure["available_bytes"], ""),
    ]
    output.table(
        ((name, format_bytes(size), tag) for name, size, tag in rows if size is not None),
        right=(1,),
    )
    output.say()
    output.say(lead=verdict.outcome, style="bold green" if verdict.would_fit else "bold")
    output.say(verdict.caveat)
