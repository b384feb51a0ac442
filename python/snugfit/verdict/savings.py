"""What each change to a job could save, from its trace with the blocks of some kinds left out."""

from snugfit import _core
from snugfit._core import format_bytes
from snugfit.holdings import Holdings
from snugfit.run_file import RunFile
from snugfit.text import holder_name

_WORTH_SAYING = 0.05
_KEPT_GRAPHS = "A tensor that is kept also keeps its graph, unless .detach() or .item() is taken."


def against_leaks(holdings: Holdings) -> list[str]:
    if not holdings.leaks:
        return []
    largest = holdings.leaks[0]
    rate = format_bytes(sum(leak.bytes_per_step for leak in holdings.leaks))
    graph = _KEPT_GRAPHS if ".py:" in largest.tag else ""
    return [
        f"Stop the growth of {rate} a step, which came to {format_bytes(_leaked(holdings))}. Find "
        f"what keeps the results of {holder_name(largest.tag)}. {graph}".strip()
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

    def saving(*kinds: str) -> int:
        saved = peak - _core.peak_without(trace, list(kinds), request)
        return saved if saved > peak * _WORTH_SAYING else 0

    ways = {"A lighter optimizer, such as SGD or an 8-bit one,": saving("optimizer", "update")}
    # Alone, the backward pass's blocks may be parts of gradients, which no batch changes.
    if saving("activations", "inference"):
        ways["A smaller batch"] = saving("activations", "inference", "backward")
    # A job that failed in its first forward pass may have been about to run backward.
    if not _core.runs_backward(trace) and (request is None or holdings.steps > 0):
        ways["torch.no_grad(), since no backward pass ran,"] = saving("activations")
    elif not _core.checkpoints(trace):
        ways["Activation checkpointing"] = saving("activations")
    advice = [
        f"{way} could save at most {format_bytes(saved)} of the {format_bytes(peak)}."
        for way, saved in sorted(ways.items(), key=lambda item: -item[1])
        if saved
    ]
    if (weights := saving("parameters")) > peak / 2:
        advice.insert(
            0,
            f"The parameters are {format_bytes(weights)} of the {format_bytes(peak)}, and only "
            "lower precision, sharding or a smaller model makes that less.",
        )
    return advice or None


def _leaked(holdings: Holdings) -> int:
    return sum(leak.grown_bytes for leak in holdings.leaks)
