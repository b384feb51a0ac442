"""Draw a trace as one web page that needs no network.

It shows live and held memory over time, a map of where snugfit puts each block, and the largest
holders. For a run that failed, it opens with the verdict of 'snugfit explain'.

example: snugfit report snapshot.pickle -o report.html
"""

import argparse

from snugfit.cli import options
from snugfit.cli.output import Output, progress_bar
from snugfit.cli.output_file import replacing
from snugfit.report import render, starts_as_report
from snugfit.verdict import judge


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_file(parser)
    parser.add_argument(
        "-o", "--output", default="report.html", help="the page to write (default: report.html)"
    )
    options.add_capacity(parser)


def run(arguments: argparse.Namespace) -> int:
    output = Output(arguments)
    file = output.open_run(arguments)
    with (
        progress_bar("Drawing") as progress,
        replacing(arguments.output, file.path, "report", starts_as_report) as page,
    ):
        verdict = judge(file, arguments.capacity, progress)
        page.write(render(file, verdict, progress).encode())
    output.say(f"Wrote {arguments.output}")
    output.result({"output": arguments.output, "events": file.trace.event_count()}, file)
    return 0
