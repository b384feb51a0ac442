"""The largest batch that a device runs, from traces of one job at two smaller ones."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

from snugfit import _core
from snugfit._analysis.holdings import Holdings, examine
from snugfit._core import format_bytes
from snugfit._errors import BadValueError
from snugfit._readers.formats.source import Progress
from snugfit._readers.run_file import RunFile
from snugfit._text import file_name, holder_name

MOST_BATCH = 1 << 30
_MOST_UNMATCHED = 0.2
_MOST_ERROR = 0.05
_MOST_WEIGHT_CHANGE = 0.01


@dataclass(frozen=True)
class Sample:
    run: RunFile
    batch: int

    @property
    def name(self) -> str:
        return f"{file_name(self.run.path)} (batch {self.batch:,})"


@dataclass(frozen=True)
class Prediction:
    largest_batch: int
    # At that batch, or at 1 if none fits.
    peak_live_bytes: int
    next_peak_live_bytes: int
    cautions: list[str]


def predict(samples: list[Sample], capacity: int, progress: Progress) -> Prediction:
    small, large = sorted(samples, key=lambda sample: sample.batch)
    holdings = examine(small.run), examine(large.run)
    model = _core.BatchModel(small.run.trace, small.batch, large.run.trace, large.batch)
    if why := _mismatch(small, large, holdings, model):
        raise BadValueError(f"{small.name} and {large.name} cannot be matched: {why}")

    def peak(batch: int) -> int:
        return model.trace_at(batch).peak_live_bytes()

    def runs(batch: int) -> bool:
        return _core.simulate(model.trace_at(batch), capacity, False, progress, 0)["completed"]

    def live_bytes_fit(batch: int) -> bool:
        progress(0, 0)
        return peak(batch) <= capacity

    bound = 1
    while bound < MOST_BATCH and live_bytes_fit(bound):
        bound *= 2
    batch = _last(live_bytes_fit, bound)
    if batch > 0 and not runs(batch):
        batch = _last(runs, batch - 1)
    return Prediction(batch, peak(max(batch, 1)), peak(batch + 1), _cautions(holdings[1], model))


def _last(holds: Callable[[int], bool], most: int) -> int:
    """The largest batch up to `most` of which that holds, or 0."""
    return bisect_left(range(1, most + 1), True, key=lambda batch: not holds(batch))


def _mismatch(
    small: Sample, large: Sample, holdings: tuple[Holdings, Holdings], model: _core.BatchModel
) -> str:
    for sample in (small, large):
        if not sample.run.has_history or sample.run.has_skipped_actions:
            return f"{sample.name} has no whole history"
        if sample.run.fatal_refusal:
            return f"{sample.name} ran out of memory before its end; record smaller batches"
    weights = [each.categories["parameters"] for each in holdings if each.categories]
    if weights and max(weights) > min(weights) * (1 + _MOST_WEIGHT_CHANGE):
        return f"their parameters differ, at {' and '.join(map(format_bytes, weights))}"
    peaks = small.run.trace.peak_live_bytes(), large.run.trace.peak_live_bytes()

    def grows(each: _core.BatchModel) -> bool:
        return each.trace_at(MOST_BATCH).peak_live_bytes() > max(peaks)

    if model.unmatched_share > _MOST_UNMATCHED or not grows(model):
        reverse = _core.BatchModel(large.run.trace, small.batch, small.run.trace, large.batch)
        if reverse.unmatched_share <= _MOST_UNMATCHED and grows(reverse):
            return "blocks shrink as the batch grows; give --batch in the order of the files"
        if model.unmatched_share <= _MOST_UNMATCHED:
            return "no block grows with the batch; check that the job was given each size"
        return (
            f"{model.unmatched_share:.0%} of the bytes that the second asks for have no "
            "counterpart in the first, so they do not seem to be one job"
        )
    if abs(model.check_ratio - 1) > _MOST_ERROR:
        return (
            f"their blocks pair up, but give a peak of "
            f"{format_bytes(round(peaks[0] * model.check_ratio))} for the first, which had "
            f"{format_bytes(peaks[0])}"
        )
    return ""


def _cautions(holdings: Holdings, model: _core.BatchModel) -> list[str]:
    cautions = []
    if holdings.leaks:
        cautions.append(
            f"Memory grows from step to step at {holder_name(holdings.leaks[0].tag)}, so a longer "
            "run needs more."
        )
    if model.steps_vary:
        cautions.append(
            "The steps differ in size, as with inputs of varied lengths. This holds for inputs "
            "no longer than those recorded, and a larger batch is more likely to have a long one."
        )
    if holdings.steps_from == "optimizer" and holdings.steps < 2:
        cautions.append(
            "Only one step was recorded. The second needs more, since by then the optimizer has "
            "its state."
        )
    if holdings.mapped_bytes:
        cautions.append(
            f"{format_bytes(holdings.mapped_bytes)} of parameters lay in mapped files and are not "
            "counted. On a GPU they need room too."
        )
    return cautions
