"""snugfit's own message, which names its cause."""

import re

from snugfit._api.records import Holder
from snugfit._readers.failure import Cause, Failure, Finding, Framework, snugfits_finding
from snugfit._readers.logs.excerpt import Excerpt, Message, to_bytes
from snugfit._readers.logs.lines import flatten

_CAUSES = {
    "too much live data": "too_much_live_data",
    "fragmentation": "fragmentation",
    "partly used pages|whole pages": "partly_used_pages",
    "memory taken outside|a shared budget|this processs other": "outside_memory",
    "pending frees": "pending_frees",
    "graph memory": "graph_memory",
    "address space": "address_space",
    "the driver refused": "driver_refusal",
    "the largest allocation": "largest_allocation",
}
_HOLDER = re.compile(r"(\d{1,20}(?:\.\d{1,3})? [A-Za-z]{1,3}) in (\d{1,18}) blocks?: (.{1,300})")
_ASKED = re.compile(r"Asked for at: (.{1,300})")


def read(text: Excerpt) -> Message:
    requested = text.size(r"\(<bytes> bytes\)")
    live, held = text.size(r"\) live <size>"), text.size(", held <size>")
    limit, free = text.size(", limit <size>"), text.size("the device has <size> free")
    available = None
    if limit is not None and held is not None:
        available = max(min(limit - held, limit if free is None else free), 0)
    cause = next((name for words, name in _CAUSES.items() if text.has(f"cause(?:{words})")), "")
    stated = snugfits_finding(cause, (live or 0) + (requested or 0))
    if cause == "fragmentation":
        stated = Finding(Cause.FRAGMENTATION, "Enough was free, but in pieces of classic regions.")
    failure = Failure(
        Framework.SNUGFIT,
        requested,
        live,
        held,
        available,
        tag=asked[1].strip() if (asked := _ASKED.search("\n".join(text.lines))) else "",
        pool_limit_bytes=limit,
        sufficient_limit_bytes=text.size("raise the limit to <size> the"),
        stated=stated or Finding(Cause.UNKNOWN, "snugfit's message does not get to its cause."),
        is_snugfits_own=bool(stated) and not text.has("use modepages|guards red zones"),
    )
    holders = [
        Holder(name.strip(), to_bytes(flatten(size)), int(blocks))
        for size, blocks, name in _HOLDER.findall("\n".join(text.lines))
    ]
    device = "cpu" if text.before.endswith("onhost") else None
    if ordinal := re.search(r"on(?:cuda|opencl)(\d{1,3})$", text.before):
        device = ordinal[1]
    return Message(
        failure,
        device,
        holders,
        was_survived=text.has("cause[a-z,]{0,30} an optional request"),
        is_echo=live is None,
    )
