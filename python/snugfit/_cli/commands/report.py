"""Draw a trace or a log as one web page that needs no network.

It shows live and held memory over time, a map of where snugfit puts each block, and the largest
holders; and where the file has them, the kinds over time, leaks, and a flame graph of the peak. For
a run that failed, it opens with the verdict of 'snugfit explain'. For a log it has the verdict, and
the allocator's own layout if the log lists it.

example: snugfit report snapshot.pickle -o report.html
"""

import argparse

from snugfit._analysis.diagnosis import diagnose
from snugfit._cli import options
from snugfit._cli.input_files import InputFiles
from snugfit._cli.output import Output
from snugfit._cli.output_file import replacing
from snugfit._cli.progress import progress_bar
from snugfit._readers.run_file import RunFile
from snugfit._report.page import render, starts_as_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_file(parser, reads_logs=True)
    parser.add_argument(
        "-o", "--output", default="report.html", help="the page to write (default: report.html)"
    )
    options.add_capacity(parser)


def run(arguments: argparse.Namespace) -> int:
    output = Output(as_json=arguments.json)
    inputs = InputFiles(output, arguments.trace_device)
    file = inputs.open_run_or_log(arguments.file)
    with (
        progress_bar("Drawing") as progress,
        replacing(arguments.output, file.path, "report", starts_as_report) as page,
    ):
        diagnosis = diagnose(file, arguments.capacity, progress)
        page.write(render(file, diagnosis, progress).encode())
    inputs.warn(file, diagnosis.verdict.warnings if diagnosis.verdict else [])
    output.say(f"Wrote {arguments.output}")
    events = file.trace.event_count() if isinstance(file, RunFile) else 0
    output.result({"output": arguments.output, "events": events, **inputs.to_json(file)})
    return 0
