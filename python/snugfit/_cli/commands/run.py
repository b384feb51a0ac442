"""Run a script, a module or any command with its frameworks on snugfit.

The hooks, for PyTorch, NumPy, ONNX Runtime, TensorFlow and CuPy, reach every Python process that
the command starts. Arguments, signals and the exit status pass through, and a summary goes to
standard error. If a guard finds damage, a status of 0 becomes 1.

  snugfit run train.py --epochs 3
  snugfit run --limit cuda=24GiB --trace run.csv torchrun --nproc-per-node 8 train.py
"""

import argparse
import os
import sys
from pathlib import Path

from snugfit import _core
from snugfit._errors import BadValueError
from snugfit._run.job import run_job
from snugfit.hooks._settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [--limit SIZE] [--trace FILE] [--guard] (SCRIPT | -m MODULE | COMMAND) [ARGS]"
    )
    parser.add_argument(
        "--limit",
        metavar="SIZE",
        action="append",
        default=[],
        help="cap each pool of each process: 8GiB, 80%%, or for one kind host=SIZE or cuda=SIZE",
    )
    parser.add_argument("--trace", metavar="FILE", help="record a trace of each pool")
    parser.add_argument("--guard", action="store_true", help="fail on writes out of bounds")
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as python -m")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="what to run, and its arguments")


def run(arguments: argparse.Namespace) -> int:
    return run_job(_command(arguments.command, arguments.module), _settings(arguments))


def _command(words: list[str], module: bool) -> list[str]:
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise BadValueError("name a script, a module after -m, or a command to run")
    if module:
        return [sys.executable, "-m", *words]
    if words[0].endswith(".py"):
        if not os.path.isfile(words[0]):
            raise BadValueError(f"{words[0]}: no such script")
        return [sys.executable, *words]
    return words


def _settings(arguments: argparse.Namespace) -> Settings:
    """Refuses bad settings now, rather than in each process when it imports a framework."""
    limits: dict[str, str] = {}
    for limit in arguments.limit:
        kind, _, size = limit.rpartition("=")
        limits |= dict.fromkeys([kind] if kind else ["host", "cuda"], size)
    settings = Settings.of(limits, arguments.trace, arguments.guard)
    host, cuda = settings.options()
    _core.configure_shared_pools(host, cuda, b"", b"")

    if settings.trace is not None:
        trace = Path(settings.trace)
        writable = "{" in str(trace.parent) or os.access(trace.parent, os.W_OK)
        if trace.is_dir() or not writable:
            raise BadValueError(f"--trace {arguments.trace}: not a file in a folder you can write")
    return settings
