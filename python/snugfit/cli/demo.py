"""Explain a small failing trace that comes with snugfit.

It is an invented language-model server with prompts of varying length, recorded under classic
regions on a simulated device of 16 GiB. The other commands can read it too.
"""

import argparse
from pathlib import Path

from snugfit.cli import explain, options
from snugfit.cli.output import Output

TRACE = Path(__file__).parent.parent / "demo-trace.csv.gz"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_json(parser)
    parser.set_defaults(file=str(TRACE), trace_device=None, capacity=None)


def run(arguments: argparse.Namespace) -> int:
    output = Output(arguments)
    output.say("An invented model server, recorded under classic regions on a simulated device.")
    status = explain.run(arguments)
    output.say()
    output.say(f"snugfit report {TRACE} -o report.html", lead="To see it: ")
    return status
