"""The command line behind `make bench` and `make bench-docs`."""

import argparse
import datetime
import json
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from . import peers
from .chart import draw_chart
from .contenders import CONTENDERS, MALLOC, PROGRAMS
from .measure import PARTS, Run
from .page import provenance, rewritten, sections
from .results import Results
from .tables import check_table
from .workers import CORES, Workers

OWN_TRACES = Path(__file__).resolve().parents[2] / "traces"
ROUNDS = 25


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="compare")
    parser.add_argument("--build", type=Path, required=True, help="a configured CMake folder")
    commands = parser.add_subparsers(required=True)
    run = commands.add_parser("run", help="measure, and write results.json and chart.png")
    run.set_defaults(action=measure)
    run.add_argument("--cache", type=Path, required=True, help="where the peers are installed")
    run.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    run.add_argument("--contenders", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    run.add_argument("--rounds", type=int, default=ROUNDS)
    run.add_argument("--long-traces", nargs="+", type=Path, default=[], help="counted, not timed")
    run.add_argument("traces", nargs="+", type=Path)
    docs = commands.add_parser("docs", help="rewrite the measured parts of two pages")
    docs.set_defaults(action=document)
    docs.add_argument("page", type=Path, help="the benchmark page; its chart lies beside it")
    docs.add_argument("readme", type=Path)
    return parser.parse_args()


def name_traces(paths: list[Path]) -> dict[str, Path]:
    traces: dict[str, Path] = {}
    for path in paths:
        if not path.is_file():
            raise RuntimeError(f"no such trace: {str(path)!r}")
        if path.suffix == ".gz":  # A worker would say so too, but far into the run.
            raise RuntimeError(f"{str(path)!r} is compressed; unpack it first")
        if traces.setdefault(path.stem, path.resolve()) != path.resolve():
            raise RuntimeError(f"two traces are named {path.stem!r}")
    return traces


def command_line(arguments: argparse.Namespace, traces: dict[str, Path]) -> str:
    """The make command of this run, with `$OTHER` and `$LONG` for folders outside the project."""
    own = sorted(path for path in traces.values() if path.parent == OWN_TRACES)
    all_own = own == sorted(OWN_TRACES.glob("*.csv"))
    paths = ["traces/*.csv"] if all_own else [f"traces/{path.name}" for path in own]
    paths += ["$OTHER/*.csv"] if len(own) < len(traces) else []
    settings = {
        "TRACES": (paths, ["traces/*.csv"]),
        "LONG_TRACES": (["$LONG/*.csv"] if arguments.long_traces else [], []),
        "PARTS": (arguments.parts, list(PARTS)),
        "CONTENDERS": (arguments.contenders, list(PROGRAMS)),
        "ROUNDS": ([str(arguments.rounds)], [str(ROUNDS)]),
    }
    given = [f'{key}="{" ".join(now)}"' for key, (now, usual) in settings.items() if now != usual]
    return " ".join(["make bench", *given])


def describe_machine(build: Path) -> dict[str, Any]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    compiler = re.findall(r"CMAKE_CXX_COMPILER:\w+=(.*)", (build / "CMakeCache.txt").read_text())[0]
    return {
        "date": datetime.date.today().isoformat(),
        "processor": model[1] if model else platform.machine(),
        "cores": CORES,
        "compiler": subprocess.check_output([compiler, "--version"], text=True).splitlines()[0],
        "libc": " ".join(platform.libc_ver()),
    }


def foreign_cpu_seconds() -> float:
    """A running total of the CPU time that went neither to this program nor to its workers."""
    ticks = [int(field) for field in Path("/proc/stat").read_text().split(maxsplit=9)[1:9]]
    idle_and_waiting = sum(ticks[3:5])
    return (sum(ticks) - idle_and_waiting) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def measure(arguments: argparse.Namespace) -> None:
    if arguments.rounds < 1:
        raise RuntimeError("a run needs at least one round")
    traces, long_traces = name_traces(arguments.traces), name_traces(arguments.long_traces)
    programs = arguments.contenders
    workers = Workers(arguments.build)
    yardstick = [MALLOC.program] if "fairness" in arguments.parts else []
    workers.compile([*programs, *yardstick], peers.install(programs, arguments.cache))

    chosen = [each for each in CONTENDERS if each.program in programs]
    run = Run(workers, traces, chosen, arguments.rounds, long_traces)
    figures = {}
    began, foreign = time.monotonic(), foreign_cpu_seconds()
    for part in arguments.parts:
        start = time.monotonic()
        figures.update(PARTS[part](run))
        print(f"Measured {part} in {time.monotonic() - start:.0f} s", file=sys.stderr)

    described = describe_machine(arguments.build) | {
        "command": command_line(arguments, traces),
        "foreign_cores": max(0, (foreign_cpu_seconds() - foreign) / (time.monotonic() - began)),
        "parts": arguments.parts,
        "contenders": programs,
        "rounds": arguments.rounds,
        "peers": [peer.packages[0] for peer in peers.PEERS if peer.program in programs],
    }
    own = {name: path.parent == OWN_TRACES for name, path in traces.items()}
    report(Results({"run": described, "traces": own, "figures": figures}), arguments.build)


def report(results: Results, build: Path) -> None:
    written = [build / "results.json", build / "chart.png"]
    written[0].write_text(json.dumps(results.data, indent=1) + "\n")
    if not draw_chart(results, written[1]):
        written.pop().unlink(missing_ok=True)
    for name, paragraphs in (sections(results) | {"checks": check_table(results)}).items():
        if paragraphs:
            print(f"## {name.replace('-', ' ').capitalize()}", *paragraphs, sep="\n\n", end="\n\n")
    print(f"{provenance(results)}\nWrote", *written)


def document(arguments: argparse.Namespace) -> None:
    path = arguments.build / "results.json"
    if not path.exists():
        raise RuntimeError(f"there is no {path}; run `make bench` first")
    results = Results(json.loads(path.read_text()))
    texts = rewritten(results, arguments.page, arguments.readme)
    draw_chart(results, arguments.page.with_suffix(".png"))
    for page, text in texts.items():
        page.write_text(text)


def main() -> None:
    arguments = parse_arguments()
    try:
        arguments.action(arguments)
    except (RuntimeError, OSError, json.JSONDecodeError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
