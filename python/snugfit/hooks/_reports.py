"""What each process leaves for `snugfit run` to summarise.

The extension adds lines of JSON to one file: some as a process begins to use its pools, so that a
killed one is still known, and one with its figures as it ends.
"""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any

from snugfit import _core, _ending
from snugfit.hooks._settings import rank

Report = dict[str, Any]

_FILE = "reports"
_GRACE_SECONDS = 1.0
_POLL_SECONDS = 0.01


def create(folder: str) -> None:
    Path(folder, _FILE).touch()


def start(folder: str) -> None:
    """Has this process report, and each child that it forks."""
    _ending.act_at_every_end()
    _core.start_run_report(os.fsencode(Path(folder, _FILE)), json.dumps(rank()))


def collect(folder: str) -> list[Report]:
    """One for each process. Some, such as a fork server, end just after the command."""
    deadline = time.monotonic() + _GRACE_SECONDS
    while True:
        reports = _read(Path(folder, _FILE))
        awaited = [each for each in reports if "pools" not in each and _exists(each["pid"])]
        if not awaited or time.monotonic() >= deadline:
            return _read(Path(folder, _FILE))  # One may have reported and gone meanwhile.
        time.sleep(_POLL_SECONDS)


def _read(path: Path) -> list[Report]:
    reports: dict[str, Report] = {}
    with contextlib.suppress(FileNotFoundError):  # The job emptied the temporary folder.
        for line in path.read_bytes().split(b"\n"):
            with contextlib.suppress(ValueError):  # It is empty, or was cut short.
                facts = json.loads(os.fsdecode(line))
                reports.setdefault(facts["id"], {}).update(facts)
    return list(reports.values())


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
