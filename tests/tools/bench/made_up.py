"""Results with figures that a test chooses."""

from compare.results import Results

RAN_OUT = [{"completed": 1, "driver_calls": 900, "host_waits": 900}, {"completed": 0}]


def results(traces="ab", **figures):
    return Results({"traces": dict.fromkeys(traces, True), "figures": figures})


def ours(*by_trace):
    """A part with snugfit alone, on traces named by letters."""
    return {trace: {"snugfit": raw} for trace, raw in zip("abc", by_trace, strict=False)}


def rounds(*nanoseconds):
    return {"ns": list(nanoseconds)}


def passes(*calls, waits=0):
    """Six passes, with no driver call after those given and `waits` host waits in each."""
    counts = [*calls, *[0] * (6 - len(calls))]
    return [{"completed": 1, "driver_calls": each, "host_waits": waits} for each in counts]


def needs(capacity):
    return [{"capacity": capacity}]
