"""What each change to a job could save, from its trace with the blocks of some kinds left out."""

from snugfit import _core
from snugfit._analysis.holdings import Holdings
from snugfit._core import format_bytes
from snugfit._readers.run_file import RunFile
from snugfit._text import holder_name

_WORTH_SAYING = 0.05
_KEPT_GRAPHS = "A tensor that is kept also keeps its graph, unless .detach() or .item() is taken."


def against_leaks(run: RunFile, holdings: Holdings) -> list[str]:
    if not holdings.leaks:
        return []
    rate = format_bytes(sum(leak.bytes_per_step for leak in holdings.leaks))
    is_pytorch = holdings.categories is not None or run.source.startswith("PyTorch")
    return [
        f"Stop the growth of {rate} a step, which came to {format_bytes(_leaked(holdings))}. Find "
        f"what keeps the results of {holder_name(holdings.leaks[0].tag)}."
        + (f" {_KEPT_GRAPHS}" if is_pytorch else "")
    ]


def ways_to_need_less(run: RunFile, holdings: Holdings) -> list[str] | None:
    """The largest saving first, or None if the trace cannot say."""
    trace = run.trace
    # Anything else would only put the failure off. But a loop with no optimizer may be one pass.
    if _leaked(holdings) > trace.peak_live_bytes() / 2 and (
        holdings.steps_from == "optimizer" or holdings.categories is None
    ):
        return []
    if holdings.categories is None:
        return None
    request = run.fatal_refusal["event"] if run.fatal_refusal else None
    peak = _core.peak_without(trace, [], request)

    def saving(*kinds: str) -> int:
        saved = peak - _core.peak_without(trace, list(kinds), request)
        return saved if saved > peak * _WORTH_SAYING else 0

    ways = {"A lighter optimizer, such as SGD or an 8-bit one,": saving("optimizer", "update")}
    # Alone, the backward pass's blocks may be parts of gradients, which no batch changes.
    if saving("activations", "inference"):
        ways["A smaller batch"] = saving("activations", "inference", "backward")
    if way := _against_the_graph(run):
        ways[way] = saving("activations")
    advice = [
        f"{way} could save at most {format_bytes(saved)} of the {format_bytes(peak)}."
        for way, saved in sorted(ways.items(), key=lambda item: -item[1])
        if saved
    ]
    if (weights := saving("parameters", "gradients")) > peak / 2:
        advice.insert(
            0,
            f"Parameters and any gradients are {format_bytes(weights)} of the "
            f"{format_bytes(peak)}. That takes lower precision, sharding or a smaller model.",
        )
    if request is not None and not advice:
        return ["Little of the memory is the model's, so start with the largest holders."]
    return advice


def _against_the_graph(run: RunFile) -> str:
    trace = run.trace
    if _core.checkpoints(trace):
        return ""
    trained = set(_core.stacks_run_backward(trace))
    if run.fatal_refusal and not trained:
        return "Activation checkpointing, or torch.no_grad() if the job does not train,"
    used = unused = 0
    for stack, _, kind, size in run.holdings_at_peak:
        if kind == "activations":
            # A stack may end in an operator.
            is_used = stack and not trained.isdisjoint((stack, _core.frame(trace, stack)[1]))
            used, unused = (used + size, unused) if is_used else (used, unused + size)
    if not trained or used < unused * _WORTH_SAYING:
        return "torch.no_grad(), around the lines that no backward pass follows,"
    return "Activation checkpointing"


def _leaked(holdings: Holdings) -> int:
    return sum(leak.grown_bytes for leak in holdings.leaks)
