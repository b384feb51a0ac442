"""The arguments that several subcommands share."""

import argparse

from snugfit import Error, _core
from snugfit._readers.formats.registry import describe_formats


def size(text: str) -> int:
    try:
        value = _core.parse_bytes(text)
    except (Error, TypeError) as error:
        message = str(error) if isinstance(error, Error) else f"{text!r} is not a size"
        raise argparse.ArgumentTypeError(message) from None
    if not 0 < value <= _core.MAX_REQUEST_BYTES:
        raise argparse.ArgumentTypeError("a size must be from 1 byte to 128 TiB")
    return value


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object, not text")


def add_file(
    parser: argparse.ArgumentParser,
    default_device: str = "one that failed, or else the fullest",
    *,
    reads_logs: bool = False,
) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help=("a job's log, " if reads_logs else "")
        + f"{describe_formats()}; - for standard input",
    )
    parser.add_argument(
        "--trace-device",
        metavar="N",
        help=f"which of the file's devices to read: a number, or cpu (default: {default_device})",
    )
    add_json(parser)


def add_capacity(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--capacity",
        type=size,
        metavar="SIZE",
        help="the size of the device that the run failed on, such as 40GiB; most files omit it",
    )
