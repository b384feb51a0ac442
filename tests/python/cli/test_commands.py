import csv
import gzip
import os
import pty
import signal
import subprocess
import sys

import pytest
from samples import GIB, MIB, OWN, entry, failed_snapshot, frame, snapshot

import snugfit
from snugfit._cli.output_file import replacing

COMMANDS = ["explain", "fit", "replay", "report", "convert", "devices", "demo"]
HOSTILE = "=cmd|[bold red]\x1b[2J\x9b\u202e:smile:\n</script>"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_and_json(cli, command):
    assert command in cli().out
    assert "--json" in cli(command, "--help").out
    words = {"devices": [], "demo": [], "convert": [OWN.encode(), "-o", "out"]}
    outcome = cli(command, *words.get(command, [OWN.encode()]), "--json")
    assert (outcome.status, outcome.err, type(outcome.json)) == (0, "", dict)


@pytest.mark.parametrize("command", ["explain", "fit", "replay", "report"])
def test_a_trace_without_events_is_no_error(cli, command):
    assert cli(command, b"op,id,bytes,stream\n").status == 0


def test_version(cli):
    assert cli("--version").out == f"snugfit {snugfit.__version__}\n"


def test_replay_leaves_out_the_failed_request(cli):
    outcome = cli("replay", failed_snapshot(100 * GIB, 0), "--limit", "8 gb", "--json")
    result = outcome.json
    assert (outcome.status, result["completed"], result["events"]) == (0, True, 12)
    assert result["peak_live_bytes"] == result["peak_held_bytes"] == 8 * GIB
    assert result["driver_calls"] > 0 and result["failed_requests_left_out"] == 1


def test_replay_out_of_memory_exits_1_and_says_why(cli):
    outcome = cli("replay", failed_snapshot(GIB, 0), "--limit=7GiB", "--json")
    assert (outcome.status, outcome.json["completed"]) == (1, False)
    assert outcome.json["out_of_memory"]["cause"] == "too_much_live_data"
    assert "model.py:12" in cli("replay", "input", "--limit=7GiB").out


def test_replay_on_the_host_ignores_the_environment(cli, monkeypatch):
    monkeypatch.setenv("SNUGFIT_CONF", "limit=1KiB")
    assert cli("replay", OWN.encode(), "--device=host", "--json").json["peak_live_bytes"] == 5096


def test_bad_arguments_exit_2(cli):
    cli("replay", "missing.csv").assert_refused("missing.csv: No such file")
    cli("replay", ".").assert_refused("Is a directory")
    cli("replay", OWN.encode(), "--device=tpu").assert_refused("tpu")
    cli("report", "input", "-o", "no/page.html").assert_refused("no/page.html")
    assert "missing.csv" in cli("fit", "missing.csv", "--json").json["error"]
    for limit in ("0", "-1", "big"):
        cli("replay", "input", f"--limit={limit}").assert_refused("--limit", "replay --help")
    assert "FILE" in cli("fit", "--json").json["error"]
    cli("explian").assert_refused("'explian'")


@pytest.mark.parametrize("command", ["convert", "report"])
def test_an_output_that_cannot_be_written_is_named(cli, tmp_path, command):
    cli(command, OWN.encode(), "-o", "/dev/full").assert_refused("/dev/full: No space")
    for path in ("", "new/"):
        cli(command, "input", "-o", path).assert_refused(f"'{path}' names no file")
    assert os.listdir(tmp_path) == ["input"]


def test_fit_finds_the_edge(cli):
    rows = [f"alloc,{slot},{4 * MIB},0" for slot in range(128)]
    rows += [f"free,{slot},0,0" for slot in range(0, 128, 2)] + [f"alloc,0,{256 * MIB},0"]
    result = cli("fit", "\n".join(["op,id,bytes,stream", *rows, ""]).encode(), "--json").json
    smallest, regions = result["min_capacity_bytes"], result["regions_min_capacity_bytes"]
    assert result["peak_live_bytes"] == smallest == 512 * MIB < regions
    assert result["original_peak_held_bytes"] is None
    assert cli("replay", "input", "--limit", smallest).status == 0
    assert cli("replay", "input", "--limit", smallest - 2 * MIB).status == 1
    assert cli("replay", "input", "--limit", smallest, "--regions").status == 1


def test_devices_says_why_not_the_rest(cli):
    devices = {device["name"]: device for device in cli("devices", "--json").json["devices"]}
    assert devices["host"]["available"] and devices["simulated"]["available"]
    cuda = next(device for name, device in devices.items() if name.startswith("cuda"))
    assert cuda["available"] or "libcuda" in cuda["reason"]


@pytest.mark.parametrize("words", [["explain"], ["replay", "--limit=2GiB"]])
def test_names_stay_text_in_the_terminal(cli, words):
    text = cli(words[0], failed_snapshot(GIB, 0, name=HOSTILE), *words[1:]).out
    assert "[bold red]\\x1b[2J" in text
    assert text.replace("\n", "").isprintable()


def test_names_stay_text_in_csv(cli, tmp_path):
    content = snapshot([entry("alloc", 8, frames=[frame(f"{HOSTILE[:-9]}.py", name='a,"b\ud800')])])
    cli("convert", content, "-o", "out.csv")
    with open(tmp_path / "out.csv", newline="") as file:
        tags = [row["tag"] for row in csv.DictReader(file) if row["op"] == "alloc"]
    assert len(tags) == 1 and tags[0].startswith("'=cmd")
    original = cli("explain", "input", "--json").json["holders"]
    assert cli("explain", "out.csv", "--json").json["holders"] == original


def test_no_file_is_lost_to_a_failed_or_mistaken_write(cli, tmp_path):
    cli("convert", OWN.encode(), "-o", "./input").assert_refused("would replace the input")
    with pytest.raises(KeyboardInterrupt), replacing("input", os.devnull, "file", bool) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == ["input"] and (tmp_path / "input").read_text() == OWN


@pytest.mark.parametrize(
    ("command", "name"), [("convert", "out.csv"), ("convert", "out.gz"), ("report", "report.html")]
)
def test_an_output_replaces_only_an_earlier_one_of_its_kind(cli, tmp_path, command, name):
    path = tmp_path / name
    path.touch()
    for _ in range(2):
        assert cli(command, OWN.encode(), "-o", name).status == 0
    for mine in (b"epoch,loss\n", b"<!DOCTYPE html><title>Tests</title>", gzip.compress(b"1,2")):
        path.write_bytes(mine)
        cli(command, "input", "-o", name).assert_refused(name, "that snugfit wrote")
        assert path.read_bytes() == mine


def test_long_work_shows_a_bar_at_a_terminal_and_stops_at_ctrl_c():
    terminal, its_end = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "snugfit", "replay", "/dev/stdin"],
        stdin=subprocess.PIPE,
        stderr=its_end,
        env={**os.environ, "TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.set_blocking(terminal, False)
    with process, open(terminal, "rb", buffering=0) as screen:
        process.stdin.write(b"op,id,bytes,stream\n")
        shown = b""
        for _ in range(2000):
            process.stdin.write(b"alloc,1,8,0\nfree,1,8,0\n" * 10_000)
            shown += screen.read() or b""
            if b"Reading" in shown:
                break
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        process.stdin.close()
        assert b"Reading" in shown
        assert process.wait() == 130
        assert b"Traceback" not in (screen.read() or b"")
    os.close(its_end)
