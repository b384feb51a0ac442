"""Finds the subcommand, and turns its errors into one line and an exit status."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from snugfit import Error, OutOfMemoryError, __version__, _core
from snugfit._cli.status import EXIT_BAD_INPUT, EXIT_OUT_OF_MEMORY
from snugfit._errors import BadValueError
from snugfit._text import printable

COMMANDS = {
    "explain": "say why a run failed, and whether snugfit would have saved it",
    "fit": "find the smallest device for a trace, or the largest batch for a device",
    "replay": "run a trace through snugfit, under a limit if you like",
    "report": "draw a trace as one self-contained web page",
    "run": "run a script or a command with PyTorch and other frameworks on snugfit",
    "convert": "write any supported file as a snugfit trace",
    "devices": "list the devices found here, and why not the rest",
    "demo": "explain a small failing trace that comes with snugfit",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """A bad argument is reported like any other bad input: in one line, and as JSON."""
        raise BadValueError(f"{message} (see '{self.prog} --help')")


class _PrintCMakeFolder(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> NoReturn:
        print(Path(_core.__file__).with_name("cmake"))
        parser.exit()


def _make_parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="snugfit",
        description="Learn why a job ran out of device memory, and whether it had to.",
        epilog="Start with 'snugfit demo'. 'snugfit COMMAND --help' says more.",
    )
    parser.add_argument("--version", action="version", version=f"snugfit {__version__}")
    parser.add_argument(
        "--cmake-dir",
        action=_PrintCMakeFolder,
        nargs=0,
        help="show the folder of the CMake package, for find_package(snugfit), and exit",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=summary,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if name == chosen:
            module = importlib.import_module(f"snugfit._cli.commands.{name}")
            command.description = module.__doc__
            command.set_defaults(run=module.run)
            module.add_arguments(command)
    return parser


def _fail(arguments: argparse.Namespace, message: str, status: int) -> int:
    lines = message.split("\n") if status == EXIT_OUT_OF_MEMORY else [message]
    print("snugfit: error:", "\n".join(map(printable, lines)), file=sys.stderr)
    if getattr(arguments, "json", False):
        import json

        print(json.dumps({"error": message}))
    return status


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    arguments = argparse.Namespace(json="--json" in words)
    try:
        arguments = _make_parser(words[0]).parse_args(words)
        status: int = arguments.run(arguments)
        print(end="", flush=True)
        return status
    except MemoryError as error:
        if isinstance(error, OutOfMemoryError) and error.code == "out_of_memory":
            return _fail(arguments, str(error), EXIT_OUT_OF_MEMORY)
        error.__traceback__ = None  # Its frames hold the memory that the message needs.
        return _fail(arguments, "this machine has too little memory for the file", EXIT_BAD_INPUT)
    except Error as error:
        return _fail(arguments, str(error), EXIT_BAD_INPUT)
    except ImportError as error:
        # It is also how the loader says that it has no room for a library.
        return _fail(arguments, f"cannot load a library: {error}", EXIT_BAD_INPUT)
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        place = "" if error.filename is None else f"{error.filename}: "
        return _fail(arguments, f"{place}{error.strerror or error}", EXIT_BAD_INPUT)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
