"""What each change to a job could save, from its trace with the blocks of some kinds left out."""

from snugfit import _core
from snugfit._core import format_bytes
from snugfit.holdings import Holdings
from snugfit.run_file import RunFile
from snugfit.text import holder_name

_WORTH_SAYING = 0.05


def against_leaks(holdings: Holdings) -> list[str]:
    if not holdings.leaks:
        return []
    largest = holdings.leaks[0]
    rate = format_bytes(sum(leak.bytes_per_step for leak in holdings.leaks))
    return [
        f"Stop the growth of {rate} a step, which came to {format_bytes(_leaked(holdings))}. Find "
        f"what keeps the results of {holder_name(largest.tag)}. A tensor that is kept also keeps "
        "its graph, unless it is detached or made a number with .item()."
    ]


def ways_to_need_less(run: RunFile, holdings: Holdings) -> list[str] | None:
    """The largest saving first, or None if the trace cannot say."""
    trace = run.trace
    if _leaked(holdings) > trace.peak_live_bytes() / 2:
        return []  # Anything else would only put the failure off.
    if holdings.categories is None:
        return None
    refused = run.refused
    request = refused["event"] if refused and not refused["went_on"] else None
    peak = _core.peak_without(trace, [], request)
    # A job that failed in its first forward pass may have been about to run backward.
    may_train = _core.runs_backward(trace) or (request is not None and holdings.steps == 0)
    ways = {
        "A smaller batch, or shorter inputs,": ["activations", "inference", "backward"],
        "A lighter optimizer, such as SGD, Adafactor or an 8-bit one,": ["optimizer", "update"],
    }
    if not may_train:
        ways["torch.no_grad(), since no backward pass ran,"] = ["activations"]
    elif not _core.checkpoints(trace):
        ways["Activation checkpointing"] = ["activations"]
    savings = [
        (peak - _core.peak_without(trace, kinds, request), way) for way, kinds in ways.items()
    ]
    advice = [
        f"{way} could save at most {format_bytes(saved)} of the {format_bytes(peak)}."
        for saved, way in sorted(savings, reverse=True)
        if saved > peak * _WORTH_SAYING
    ]
    weights = peak - _core.peak_without(trace, ["parameters"], request)
    if weights > peak / 2:
        advice.insert(
            0,
            f"The parameters are {format_bytes(weights)} of the {format_bytes(peak)}, and only "
            "lower precision, sharding or a smaller model makes that less.",
        )
    return advice or None


def _leaked(holdings: Holdings) -> int:
    return sum(leak.grown_bytes for leak in holdings.leaks)
