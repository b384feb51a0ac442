"""Runs steps against one deadline, and records how each one ends."""

import json
import os
import signal
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from gpu_check.process import run_limited
from gpu_check.record import Record
from gpu_check.results import Outcome, StepResult
from gpu_check.step import Step


class Runner:
    def __init__(self, record: Record, seconds: float) -> None:
        self._record = record
        self._deadline = time.monotonic() + seconds
        self._results = {result.name: result for result in record.results.steps}

    def result_of(self, step: Step) -> StepResult:
        return self._results[step.name]

    def run_side_by_side(self, lanes: Sequence[Sequence[Step]]) -> None:
        threads = [threading.Thread(target=self.run, args=[lane], daemon=True) for lane in lanes]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            result, started = self.result_of(step), time.monotonic()
            outcome, note = self._obstacle(step) or self._attempt(step, result)
            with self._record.change():
                result.outcome, result.note = outcome, note
                result.seconds = round(time.monotonic() - started, 1)
            self._record.say(f"== {step.name}: {outcome} in {result.seconds} s. {note}".rstrip())

    def _obstacle(self, step: Step) -> tuple[Outcome, str] | None:
        if time.monotonic() >= self._deadline:
            return "not_run", "no time was left"
        missing = []
        for earlier in map(self.result_of, step.after):
            if earlier.outcome == "skipped":
                missing.append(earlier.note)
            elif earlier.outcome != "passed":
                return "not_run", f"{earlier.name} did not pass"
        missing += filter(None, (need() for need in step.needs))
        return ("skipped", "; ".join(dict.fromkeys(missing))) if missing else None

    def _attempt(self, step: Step, result: StepResult) -> tuple[Outcome, str]:
        seconds = min(step.seconds, self._deadline - time.monotonic())
        deadline = time.monotonic() + seconds
        with self._record.change():
            result.outcome = "unfinished"
        self._record.say(f"== {step.name}: at most {seconds:.0f} s")
        if step.junit_report:
            step.junit_report.unlink(missing_ok=True)

        listener = _Listener(self._record, result)
        environment = {**os.environ, **step.environment}
        status: int | None = 0
        for command in step.commands:
            left = deadline - time.monotonic()
            status = run_limited(command, environment, left, listener.output, listener.error)
            if status != 0:
                break
        if status is None:
            return "timed_out", f"stopped after {seconds:.0f} s"
        if step.junit_report and step.junit_report.exists():
            listener.junit(step.junit_report)
        if status == 0:
            return "passed", result.note
        ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return "failed", ": ".join(filter(None, [ending, result.note or listener.last_error]))


class _Listener:
    """Logs what a step prints, and saves each figure as it comes."""

    def __init__(self, record: Record, result: StepResult) -> None:
        self._record = record
        self._result = result
        self.last_error = ""

    def error(self, line: str) -> None:
        self._record.say(f"{self._result.name}| {line}")
        self.last_error = line.strip() or self.last_error

    def output(self, line: str) -> None:
        self._record.say(f"{self._result.name}| {line}")
        if not line.startswith(('{"table": "', '{"note": "')):
            return
        try:
            row = json.loads(line)
        except ValueError:  # Its writer was killed in mid-line.
            return
        with self._record.change():
            if "table" in row:
                self._result.figures.setdefault(row.pop("table"), []).append(row)
            else:
                self._result.note = row["note"]

    def junit(self, report: Path) -> None:
        try:
            cases = list(ElementTree.parse(report).iter("testcase"))
        except ElementTree.ParseError:
            return
        failed = [
            f"{case.get('classname')}.{case.get('name')}"
            for case in cases
            if any(child.tag in ("failure", "error") for child in case)
        ]
        skipped = sum(case.find("skipped") is not None for case in cases)
        passed = len(cases) - len(failed) - skipped
        counts = {"passed": passed, "failed": len(failed), "skipped": skipped}
        with self._record.change():
            self._result.figures["Tests"] = [{**counts}]
            if failed:
                self._result.figures["Failed tests"] = [{"test": name} for name in failed]
            self._result.note = ", ".join(f"{n} {word}" for word, n in counts.items() if n)
