"""The lines that `snugfit run` prints when its command has ended."""

from collections import Counter
from collections.abc import Iterable, Iterator

from snugfit import _hooked
from snugfit._core import format_bytes
from snugfit._run.reports import Report

PROCESSES_SHOWN = 8
WORKER_TRACES_SHOWN = 4


def summarise(reports: list[Report], left_alone: list[str]) -> Iterator[str]:
    families = sorted(_families(reports), key=_importance, reverse=True)
    shown = families[:PROCESSES_SHOWN]
    for family in sorted(shown, key=lambda family: (family[0]["rank"] or 0, _head_pid(family))):
        yield from _describe_family(family)

    if rest := [report for family in families[PROCESSES_SHOWN:] for report in family]:
        refusals = _refusals(_pools(rest))
        hidden = f"snugfit: {_count(len(rest), 'more process', 'es')} not shown"
        yield hidden + (f", with {_count(refusals, 'request')} refused" if refusals else "")
    if silent := [report for report in reports if "pools" not in report]:
        line = f"snugfit: {_count(len(silent), 'process', 'es')} left no figures"
        refused = sum("was_refused" in report for report in silent)
        yield f"{line}: killed or still running" + f"; {refused:,} had requests refused" * (
            refused > 0
        )
    elif not reports and not left_alone:
        *others, last = _hooked.frameworks()
        yield (
            f"snugfit: nothing ran on snugfit: no Python process had {', '.join(others)} "
            f"or {last} hooked (python -I, python -E and replacing PYTHONPATH all drop "
            "the hooks)"
        )
    elif reports and not families:
        yield "snugfit: the hooks were installed, but nothing was allocated"
    for note, processes in Counter(left_alone).items():
        yield f"snugfit: {f'in {processes:,} processes, ' * (processes > 1)}{note}"


def describe_damage(pids: list[int]) -> str:
    shown = ", ".join(map(str, pids[:PROCESSES_SHOWN])) + ", ..." * (len(pids) > PROCESSES_SHOWN)
    processes = _count(len(pids), "process", "es")
    return f"snugfit: the run failed: the guard found damage in {processes} ({shown})"


def _families(reports: list[Report]) -> Iterable[list[Report]]:
    """Each process that set its pools up, with its forks. Those that used none are left out."""
    families: dict[str, list[Report]] = {}
    for report in reports:
        if report.get("pools"):
            families.setdefault(report["origin"], []).append(report)
    return families.values()


def _head_pid(family: list[Report]) -> int:
    return int(family[0]["origin"].partition("-")[0])


def _pools(reports: list[Report]) -> list[Report]:
    return [pool for report in reports for pool in report["pools"].values()]


def _refusals(pools: list[Report]) -> int:
    return sum(pool["failure_count"] for pool in pools)


def _importance(family: list[Report]) -> tuple[bool, int]:
    pools = _pools(family)
    return _refusals(pools) > 0, sum(pool["peak_held_bytes"] for pool in pools)


def _describe_family(family: list[Report]) -> Iterator[str]:
    rank = family[0]["rank"]
    name = f"process {_head_pid(family)}" + ("" if rank is None else f", rank {rank}")
    for head in (report for report in family if report["id"] == report["origin"]):
        yield f"snugfit: {name}"
        for device, pool in sorted(head["pools"].items()):
            yield from _describe_pool(device, pool, head["peak_resident_bytes"])

    if workers := [report["pools"] for report in family if report["id"] != report["origin"]]:
        yield f"snugfit: {_count(len(workers), 'forked worker')} of {name}"
        for device in sorted({device for pools in workers for device in pools}):
            yield from _describe_forks(device, [each[device] for each in workers if device in each])


def _describe_pool(device: str, pool: Report, resident_bytes: int) -> Iterator[str]:
    figures = [
        f"peak live {format_bytes(pool['peak_live_bytes'])}",
        f"held {format_bytes(pool['peak_held_bytes'])}",
    ]
    if device == "host" and resident_bytes:
        figures.append(f"resident {format_bytes(resident_bytes)}")
    figures.append(f"limit {format_bytes(pool['limit_bytes'])}")
    if pool["failure_count"]:
        figures.append(f"{_count(pool['failure_count'], 'request')} refused")
    yield f"  {device}: {', '.join(figures)}"
    yield from _describe_frameworks([pool])
    if "damage" in pool:
        yield f"    guard: {_count(pool['damage'], 'damaged block')}"
    yield from _describe_traces([pool])


def _describe_forks(device: str, pools: list[Report]) -> Iterator[str]:
    """Their counts are added up, and their peak is that of the one that grew most."""
    largest = max(pools, key=lambda pool: pool["peak_live_bytes"])
    peak = f"peak live {format_bytes(largest['peak_live_bytes'])}"
    if largest["inherited_bytes"]:
        peak += f" above {format_bytes(largest['inherited_bytes'])} inherited"
    figures = [peak, f"limit {format_bytes(largest['limit_bytes'])}"]
    if refused := [pool for pool in pools if pool["failure_count"]]:
        requests = _count(_refusals(refused), "request")
        figures.append(f"{requests} refused in {_count(len(refused), 'worker')}")
    yield f"  {device}: {', '.join(figures)}"
    yield from _describe_frameworks(pools)
    yield from _describe_traces(pools)


def _describe_frameworks(pools: list[Report]) -> Iterator[str]:
    for name in sorted({name for pool in pools for name in pool["frameworks"]}):
        uses = [pool["frameworks"][name] for pool in pools if name in pool["frameworks"]]
        peak = format_bytes(max(use["peak_live_bytes"] for use in uses))
        count = sum(use["allocation_count"] for use in uses)
        yield f"    {name}: peak live {peak}, {_count(count, 'allocation')}"


def _describe_traces(pools: list[Report]) -> Iterator[str]:
    refused_first = sorted(pools, key=lambda pool: -pool["failure_count"])
    for key in ("trace", "trouble"):
        texts = list(dict.fromkeys(pool[key] for pool in refused_first if key in pool))
        yield from (f"    {key}: {text}" for text in texts[:WORKER_TRACES_SHOWN])
        if rest := texts[WORKER_TRACES_SHOWN:]:
            yield f"    {key}: and {len(rest):,} more"


def _count(number: int, noun: str, plural: str = "s") -> str:
    return f"{number:,} {noun}{'' if number == 1 else plural}"
