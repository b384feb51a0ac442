"""All that `explain` and `report` say of a file, whether it is a recording or a log."""

from dataclasses import dataclass

from snugfit._analysis.holdings import Holdings, examine
from snugfit._analysis.verdict import of_log, of_trace, savings
from snugfit._analysis.verdict.advice import advise
from snugfit._analysis.verdict.verdict import Verdict
from snugfit._core import format_bytes
from snugfit._readers.formats.source import Progress
from snugfit._readers.log_file import LogFile
from snugfit._readers.run_file import RunFile


@dataclass(frozen=True)
class Diagnosis:
    verdict: Verdict | None
    # What to say if there is no verdict: a headline, and the rest.
    summary: tuple[str, str]
    failed_requests: int
    peak_live_bytes: int | None
    peak_held_bytes: int | None
    holdings: Holdings
    advice: list[str]


def diagnose(file: RunFile | LogFile, capacity: int | None, progress: Progress) -> Diagnosis:
    if isinstance(file, LogFile):
        verdict = of_log.judge(file, capacity)
        return Diagnosis(
            verdict,
            ("No out-of-memory failure was found in this log.", of_log.without_a_failure(file.log)),
            file.log.failure_count,
            file.message.peak_live_bytes if file.message else None,
            None,
            Holdings(),
            advise(verdict, is_of_a_log=True) if verdict else [],
        )
    held = file.trace.original_peak_held_bytes() or None
    summary = (
        "No request failed in this recording." if file.has_history else "No history.",
        f"The original allocator held up to {format_bytes(held)}." if held else "",
    )
    if survival := of_trace.survival(file):
        summary = "The job went on after its last refused request.", survival
    verdict, holdings = of_trace.judge(file, capacity, progress), examine(file)
    less = savings.ways_to_need_less(file, holdings)
    advice = advise(verdict, is_of_a_log=False, less=less) if verdict else less or []
    return Diagnosis(
        verdict,
        summary,
        file.refused["count"] if file.refused else 0,
        file.trace.peak_live_bytes(),
        held,
        holdings,
        savings.against_leaks(file, holdings) + advice,
    )
