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

Report = dict[str, Any]

_GRACE_SECONDS = 1.0
_POLL_SECONDS = 0.01


def collect(log: Path) -> list[Report]:
    """One for each process. Some, such as a fork server, end just after the command."""
    deadline = time.monotonic() + _GRACE_SECONDS
    while True:
        reports = _read(log)
        awaited = [each for each in reports if "pools" not in each and _exists(each["pid"])]
        if not awaited or time.monotonic() >= deadline:
            return _read(log)  # One may have reported and gone meanwhile.
        time.sleep(_POLL_SECONDS)


def damaged_processes(log: Path) -> list[int]:
    return sorted(set(map(int, lines_of(log))))


def lines_of(log: Path) -> list[str]:
    try:
        return [os.fsdecode(line) for line in log.read_bytes().split(b"\n") if line]
    except FileNotFoundError:  # The job emptied the temporary folder.
        return []


def _read(log: Path) -> list[Report]:
    reports: dict[str, Report] = {}
    for line in lines_of(log):
        with contextlib.suppress(ValueError):  # It was cut short.
            facts = json.loads(line)
            reports.setdefault(facts["id"], {}).update(facts)
    return list(reports.values())


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
