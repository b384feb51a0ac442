"""Explain a small failing trace that comes with snugfit.

It is an invented language-model server with prompts of varying length, recorded under classic
regions on a simulated device of 16 GiB. The other commands can read it too.
"""

import argparse
from pathlib import Path

from snugfit._cli import options
from snugfit._cli.commands import explain
from snugfit._cli.output import Output

TRACE = Path(__file__).parents[2] / "demo-trace.csv.gz"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_json(parser)
    parser.set_defaults(file=str(TRACE), trace_device=None, capacity=None)


def run(arguments: argparse.Namespace) -> int:
    output = Output(as_json=arguments.json)
    output.say("An invented model server, recorded under classic regions on a simulated device.")
    status = explain.run(arguments)
    output.say()
    output.say(f"snugfit report {TRACE} -o report.html", lead="To see it: ")
    return status
