"""Builds the worker programs and talks to them."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

Key = TypeVar("Key")
Figures = dict[str, Any]
Command = Sequence[object]
"""A worker's name without `bench_`, then its arguments."""

CORES = len(os.sched_getaffinity(0))


class Workers:
    def __init__(self, build: Path) -> None:
        self._build = build
        # Each of these would move a contender off its defaults.
        settings = ("PYTORCH_", "TF_", "SNUGFIT_")
        self._environment = {
            name: value for name, value in os.environ.items() if not name.startswith(settings)
        }
        self._environment["TF_CPP_MIN_LOG_LEVEL"] = "2"  # BFC warns at each failed probe.

    def compile(self, programs: Collection[str], peer_folders: Sequence[Path]) -> None:
        peers = "-DSNUGFIT_PEERS=" + ";".join(map(str, peer_folders))
        subprocess.run(["cmake", peers, self._build], check=True, stdout=subprocess.DEVNULL)
        targets = [f"bench_{program}" for program in programs]
        build = ["cmake", "--build", str(self._build), "--parallel", str(CORES)]
        subprocess.run([*build, "--target", *targets], check=True, stdout=sys.stderr)

    def run(self, command: Command) -> list[Figures]:
        """Runs one command to its end, and returns its lines."""
        with self._start(command) as worker:
            output = worker.communicate()[0]
        if worker.returncode != 0:
            raise _failure(command)
        return [json.loads(line) for line in output.splitlines()]

    def count(self, commands: Mapping[Key, Command]) -> dict[Key, list[Figures]]:
        """Runs untimed commands side by side, and returns each one's lines."""
        # BFC's books take gigabytes, which bounds how many may run at once.
        with ThreadPoolExecutor(min(CORES, 4)) as pool:
            return dict(zip(commands, pool.map(self.run, commands.values()), strict=True))

    def time(self, commands: Mapping[Key, Command], rounds: int) -> dict[Key, Figures]:
        """Warms every command, then gives them one round each in turn, so that all see any drift.

        Returns each one's opening line, with its rounds' `ns` and their total of `driver_calls`.
        A round that ran out of memory has no time.
        """
        with ExitStack() as stack:
            workers: dict[Key, subprocess.Popen[str]] = {}

            def read(key: Key, ask: bool) -> Figures:
                stdin, stdout = workers[key].stdin, workers[key].stdout
                assert stdin and stdout
                if ask:
                    print(file=stdin, flush=True)
                if not (line := stdout.readline()):
                    raise _failure(commands[key])
                return dict(json.loads(line))

            results: dict[Key, Figures] = {}
            # One at a time: a worker sizes its rounds by how long it takes to warm up.
            for key, command in commands.items():
                workers[key] = stack.enter_context(self._start(command))
                results[key] = read(key, ask=False) | {"ns": [], "driver_calls": 0}
            order = list(workers)
            for _ in range(rounds):
                for key in order:
                    figures = read(key, ask=True)
                    if "ns" in figures:
                        results[key]["ns"].append(round(figures["ns"], 2))
                    results[key]["driver_calls"] += figures.get("driver_calls", 0)
                order = order[1:] + order[:1]
            return results

    def _start(self, command: Command) -> "subprocess.Popen[str]":
        program = self._build / "bin" / f"bench_{command[0]}"
        return subprocess.Popen(
            [str(word) for word in (program, *command[1:])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=self._environment,
        )


def _failure(command: Command) -> RuntimeError:
    return RuntimeError(f"bench_{shlex.join(map(str, command))} failed")
