"""Draw a trace or a log as one web page that needs no network.

It shows live and held memory over time, a map of where snugfit puts each block, and the largest
holders; and where the file has them, the kinds over time, leaks, and a flame graph of the peak. For
a run that failed, it opens with the verdict of 'snugfit explain'. For a log it has the verdict, and
the allocator's own layout if the log lists it.

example: snugfit report snapshot.pickle -o report.html
"""

import argparse

from snugfit.cli import options
from snugfit.cli.output import Output, progress_bar
from snugfit.cli.output_file import replacing
from snugfit.diagnosis import diagnose
from snugfit.report import render, starts_as_report
from snugfit.run_file import RunFile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_file(parser, reads_logs=True)
    parser.add_argument(
        "-o", "--output", default="report.html", help="the page to write (default: report.html)"
    )
    options.add_capacity(parser)


def run(arguments: argparse.Namespace) -> int:
    output = Output(arguments)
    file = output.open_run_or_log(arguments)
    with (
        progress_bar("Drawing") as progress,
        replacing(arguments.output, file.path, "report", starts_as_report) as page,
    ):
        diagnosis = diagnose(file, arguments.capacity, progress)
        page.write(render(file, diagnosis, progress).encode())
    output.warn(file, diagnosis.verdict.warnings if diagnosis.verdict else [])
    output.say(f"Wrote {arguments.output}")
    events = file.trace.event_count() if isinstance(file, RunFile) else 0
    output.result({"output": arguments.output, "events": events}, file)
    return 0
