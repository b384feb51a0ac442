"""One run of a command, and the folder in which its processes leave word."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from snugfit import _core, _damage, _hooked
from snugfit._run import reports
from snugfit._run.summary import describe_damage, summarise
from snugfit._run.supervise import die_of, hold_signals, supervise
from snugfit._text import printable
from snugfit.hooks import _nccl
from snugfit.hooks._settings import Settings

STARTUP = Path(__file__).with_name("startup")
EXIT_DAMAGED = 1
# As a shell has them.
EXIT_NOT_EXECUTABLE = 126
EXIT_NOT_FOUND = 127


def run_job(command: Sequence[str], settings: Settings) -> int:
    """Returns the status to exit with, or dies of the command's signal."""
    mask = hold_signals()  # Before there is a folder to leave behind.
    with tempfile.TemporaryDirectory(prefix="snugfit-", ignore_cleanup_errors=True) as folder:
        report_log, damage_log, left_alone_log = logs = [
            Path(folder, name) for name in ("reports", "damage", "left-alone")
        ]
        for log in logs:
            log.touch()
        environment = {
            **os.environ,
            **dataclasses.replace(settings, report_log=str(report_log)).to_environment(),
            **_nccl.environment(),
            _damage.VARIABLE: str(damage_log),
            _core.LEFT_ALONE_VARIABLE: str(left_alone_log),
            "SNUGFIT_JOB": str(os.getpid()),
            "SNUGFIT_HOOKS": " ".join(_hooked.frameworks()),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(STARTUP), os.getenv("PYTHONPATH")])),
        }
        try:
            status = supervise(command, environment, mask)
        except OSError as error:
            _say(f"snugfit: error: cannot run {command[0]}: {error.strerror}")
            return EXIT_NOT_FOUND if isinstance(error, FileNotFoundError) else EXIT_NOT_EXECUTABLE
        for line in summarise(reports.collect(report_log), reports.lines_of(left_alone_log)):
            _say(line)
        if damaged := reports.damaged_processes(damage_log):
            _say(describe_damage(damaged))
            status = status or EXIT_DAMAGED
    if status < 0:
        die_of(-status)
    return status


def _say(line: str) -> None:
    # A closed terminal must not change the exit status.
    with contextlib.suppress(OSError):
        os.write(2, f"{printable(line)}\n".encode(errors="backslashreplace"))
