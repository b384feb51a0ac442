"""The lines that `snugfit run` prints when its command has ended."""

from collections.abc import Iterator

from snugfit._core import format_bytes
from snugfit.hooks._reports import Report

PROCESSES_SHOWN = 8


def summarise(reports: list[Report]) -> Iterator[str]:
    finished = [report for report in reports if _used_pools(report)]
    finished.sort(key=lambda report: -sum(pool["peak_held_bytes"] for pool in report["pools"]))
    shown = finished[:PROCESSES_SHOWN]
    for report in sorted(shown, key=lambda report: (report["rank"] or 0, report["pid"])):
        yield from _describe_process(report)

    if rest := finished[PROCESSES_SHOWN:]:
        yield f"snugfit: {_count(len(rest), 'smaller process', 'es')} not shown"
    if silent := sum("pools" not in report for report in reports):
        yield f"snugfit: {_count(silent, 'process', 'es')} left no figures: killed or still running"
    elif not reports:
        yield (
            "snugfit: nothing ran on snugfit: no Python process had torch or numpy hooked "
            "(python -I, python -E and replacing PYTHONPATH all drop the hooks)"
        )
    elif not finished:
        yield "snugfit: the hooks were installed, but nothing was allocated outside forked children"


def describe_damage(pids: list[int]) -> str:
    shown = ", ".join(map(str, pids[:PROCESSES_SHOWN])) + ", ..." * (len(pids) > PROCESSES_SHOWN)
    processes = _count(len(pids), "process", "es")
    return f"snugfit: the run failed: the guard found damage in {processes} ({shown})"


def _used_pools(report: Report) -> list[Report]:
    pools = [p for p in report.get("pools", []) if p["allocation_count"] or p["failure_count"]]
    return sorted(pools, key=lambda pool: pool["device"])


def _describe_process(report: Report) -> Iterator[str]:
    rank = "" if report["rank"] is None else f", rank {report['rank']}"
    yield f"snugfit: process {report['pid']}{rank}"
    for pool in _used_pools(report):
        figures = [
            f"peak live {format_bytes(pool['peak_live_bytes'])}",
            f"held {format_bytes(pool['peak_held_bytes'])}",
        ]
        if pool["device"] == "host" and report["peak_resident_bytes"]:
            figures.append(f"resident {format_bytes(report['peak_resident_bytes'])}")
        figures.append(f"limit {format_bytes(pool['limit_bytes'])}")
        if pool["failure_count"]:
            figures.append(f"{_count(pool['failure_count'], 'request')} refused")
        yield f"  {pool['device']}: {', '.join(figures)}"

        for name, (count, _, peak) in sorted(pool["frameworks"].items()):
            if count:
                yield f"    {name}: peak live {format_bytes(peak)}, {_count(count, 'allocation')}"
        if pool.get("damage") is not None:
            yield f"    guard: {_count(pool['damage'], 'damaged block')}"
        for key in ("trace", "trouble"):
            if key in pool:
                yield f"    {key}: {pool[key]}"


def _count(number: int, noun: str, plural: str = "s") -> str:
    return f"{number:,} {noun}{'' if number == 1 else plural}"
