"""Run a trace's allocations, resizes and frees through snugfit.

Requests that failed in the original run are left out; 'snugfit explain' judges those.
The exit status is 0 if the replay completes, 1 if it runs out of memory, and 2 for bad input.

example: snugfit replay snapshot.pickle --limit 24GiB
"""

import argparse
import os

from snugfit import _core
from snugfit._cli import options
from snugfit._cli.input_files import InputFiles
from snugfit._cli.output import Output
from snugfit._cli.progress import progress_bar
from snugfit._cli.status import EXIT_OUT_OF_MEMORY
from snugfit._core import format_bytes
from snugfit._text import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_file(parser)
    parser.add_argument(
        "--limit", type=options.size, metavar="SIZE", help="the most to hold, such as 24GiB"
    )
    parser.add_argument(
        "--device",
        default="simulated",
        metavar="NAME",
        help="where to replay: simulated (the default), host, cuda:0, opencl:0 or a plug-in's path",
    )
    parser.add_argument(
        "--regions", action="store_true", help="use classic regions, which can fragment, not pages"
    )


def run(arguments: argparse.Namespace) -> int:
    output = Output(as_json=arguments.json)
    inputs = InputFiles(output, arguments.trace_device)
    stack = None
    if arguments.device != "simulated":
        stack = _core.Stack(
            os.fsencode(arguments.device),
            "mode=regions" if arguments.regions else "",
            arguments.limit and str(arguments.limit),
            b"",
            environment=False,
        )
    file = inputs.open_run(arguments.file)
    with progress_bar("Replaying") as progress:
        if stack is None:
            result = _core.simulate(
                file.trace, arguments.limit or 0, arguments.regions, progress, 0
            )
        else:
            result = _core.replay(file.trace, stack, progress)

    error, failure = result["error"], file.refused
    left_out = failure["count"] if failure else 0
    setting = f"on the {arguments.device} device"
    if arguments.limit:
        setting += f" under a limit of {format_bytes(arguments.limit)}"
    output.say()
    if error is None:
        output.say(f"{setting}.", lead="Completed ", style="bold green")
    else:
        events = count(result["events"], "event")
        output.say(f"after {events} {setting}.", lead="Out of memory ", style="bold red")
    figures = [
        ("Peak live", format_bytes(result["peak_live_bytes"])),
        ("Peak held", format_bytes(result["peak_held_bytes"])),
        ("Driver calls", f"{result['driver_calls']:,}"),
    ]
    if result["copied_bytes"]:
        figures.append(("Copied to resize", format_bytes(result["copied_bytes"])))
    output.table(figures, right=(1,))
    if error is not None:
        output.say()
        for line in str(error).split("\n"):
            output.say(line)
    if left_out:
        output.say()
        output.say(
            f"Left out: {count(left_out, 'request')} that failed in the original run. "
            "'snugfit explain' judges the last."
        )
    output.result(
        {
            **{key: value for key, value in result.items() if key != "error"},
            "device": arguments.device,
            "limit_bytes": arguments.limit,
            "failed_requests_left_out": left_out,
            "out_of_memory": error and {**vars(error), "message": str(error)},
            **inputs.to_json(file),
        }
    )
    return 0 if result["completed"] else EXIT_OUT_OF_MEMORY
