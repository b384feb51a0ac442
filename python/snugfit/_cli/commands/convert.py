"""Write any supported file as a snugfit trace, which C++ programs and spreadsheets can read.

A stack keeps its files' names, its lines and its functions, but no folders.

example: snugfit convert snapshot.pickle -o trace.csv
"""

import argparse
import gzip
from contextlib import nullcontext

from snugfit import _core
from snugfit._cli import options
from snugfit._cli.input_files import InputFiles
from snugfit._cli.output import Output
from snugfit._cli.output_file import replacing
from snugfit._cli.progress import progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_file(parser, default_device="all")
    parser.add_argument(
        "-o", "--output", required=True, help="the file to write, gzipped if its name ends in .gz"
    )


def run(arguments: argparse.Namespace) -> int:
    output = Output(as_json=arguments.json)
    inputs = InputFiles(output, arguments.trace_device)
    file = inputs.open_run(arguments.file, keep_all=True)
    events = file.trace.event_count()
    with (
        progress_bar("Writing") as progress,
        replacing(arguments.output, file.path, "trace", _core.starts_as_written_trace) as plain,
        gzip.GzipFile("", "wb", 6, plain, mtime=0)
        if arguments.output.endswith(".gz")
        else nullcontext(plain) as target,
    ):
        rows = 0

        def write(piece: bytes) -> None:
            nonlocal rows
            target.write(piece)
            rows += piece.count(b"\n")
            progress(min(rows, events), events)

        file.trace.write(write)
    output.say(f"Wrote {arguments.output}")
    output.result({"output": arguments.output, "events": events, **inputs.to_json(file)})
    return 0
