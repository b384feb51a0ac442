"""What each process leaves for `snugfit run` to summarise."""

import atexit
import contextlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from snugfit import _core
from snugfit._errors import Error
from snugfit.hooks._settings import rank

Report = dict[str, Any]


def report_at_exit(folder: str) -> None:
    """Leaves a bare report now, so that a killed process is still known, and a full one at exit."""
    pid = os.getpid()
    report: Report = {"pid": pid, "rank": rank()}

    def finish() -> None:
        if os.getpid() == pid and "pools" not in report:
            report["pools"] = [_describe(*pool) for pool in _core.describe_shared_pools()]
            report["peak_resident_bytes"] = peak_resident_bytes()
            _write(folder, report)

    _write(folder, report)
    atexit.register(finish)
    # Children of multiprocessing may end with os._exit, after running only its own finalisers.
    if (util := sys.modules.get("multiprocessing.util")) and util.process.parent_process():
        util.Finalize(None, finish, exitpriority=0)


def read_reports(folder: str) -> list[Report]:
    return [json.loads(path.read_text()) for path in Path(folder).glob("*.json")]


def peak_resident_bytes() -> int | None:
    """getrusage would also count the parent's peak, from before exec."""
    with contextlib.suppress(OSError):
        if found := re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes()):
            return int(found[1]) * 1024
    return None


def _describe(stack: _core.Stack, frameworks: dict[str, tuple[int, int, int]]) -> Report:
    pool: Report = {"device": stack.info()["name"], "frameworks": frameworks, **stack.stats()}
    try:
        pool["damage"] = _core.check_guard(stack)
        if path := _core.flush_trace(stack):
            pool["trace"] = os.fsdecode(path)
    except Error as error:
        pool["trouble"] = str(error)
    return pool


def _write(folder: str, report: Report) -> None:
    path = Path(folder, f"{report['pid']}.part")
    # The folder is gone if this process outlived the run, or runs on another machine.
    with contextlib.suppress(OSError):
        path.write_text(json.dumps(report))
        path.replace(path.with_suffix(".json"))
