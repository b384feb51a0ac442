"""A signal leaves no draft, and no terminal without its cursor."""

import os
import pty
import signal
import subprocess
import sys

import pytest
from samples import OWN

STATUS_AFTER = {
    signal.SIGINT: 128 + signal.SIGINT,
    signal.SIGTERM: -signal.SIGTERM,
    signal.SIGHUP: -signal.SIGHUP,
    signal.SIGKILL: -signal.SIGKILL,
}
HIDE_CURSOR, SHOW_CURSOR = b"\x1b[?25l", b"\x1b[?25h"
# The command shows its bar at once, and is signalled in the midst of the given activity.
COMMAND = """
import contextlib, os, signal, sys
from snugfit._cli import progress as bars
from snugfit._cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
bars._QUIET_SECONDS = 0
plain_bar = bars.progress_bar

@contextlib.contextmanager
def bar(activity):
    with plain_bar(activity) as progress:
        def signalled(done, total):
            progress(done, total)
            os.kill(os.getpid(), int(sys.argv[2]))
        yield signalled if activity == sys.argv[1] else progress

bars.progress_bar = bar
import snugfit._report.page
snugfit._report.page.render = lambda file, verdict, progress: progress(1, 2)
sys.exit(main(sys.argv[3:]))
"""


@pytest.mark.parametrize("number", STATUS_AFTER)
@pytest.mark.parametrize(("command", "activity"), [("convert", "Writing"), ("report", "Drawing")])
def test_a_signal_leaves_the_old_output_and_the_cursor(cli, tmp_path, command, activity, number):
    assert cli(command, OWN.encode(), "-o", "out").status == 0
    old = (tmp_path / "out").read_bytes()
    terminal, its_end = pty.openpty()
    words = [activity, str(int(number)), command, "input", "-o", "out"]
    process = subprocess.run(
        [sys.executable, "-c", COMMAND, *words], stderr=its_end, env=os.environ | {"TERM": "xterm"}
    )
    os.write(its_end, b"the end")
    shown = b""
    while not shown.endswith(b"the end"):
        shown += os.read(terminal, 4096)
    os.close(terminal)
    os.close(its_end)

    assert process.returncode == STATUS_AFTER[number]
    assert activity.encode() in shown
    assert shown.rfind(SHOW_CURSOR) >= shown.rfind(HIDE_CURSOR)
    assert sorted(os.listdir(tmp_path)) == ["input", "out"]
    assert (tmp_path / "out").read_bytes() == old
