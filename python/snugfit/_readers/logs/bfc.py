"""The dump of the BFC allocator, which TensorFlow and JAX share. It can be of any length."""

import heapq
import re
from dataclasses import dataclass, replace

from snugfit._api.records import Holder
from snugfit._core import format_bytes
from snugfit._readers.failure import Failure, Framework
from snugfit._readers.logs.excerpt import Excerpt, Layout, Message, pattern, to_bytes

_MOST_RUNS = 1 << 15
_MOST_HOLDERS = 100
_LONGEST_ROW = 250
_ROWS = {
    "chunk": r"(inuse|chunk|free) at (?:0x)?([0-9a-f_]{1,18}) of size"
    r"(?:([\d_]{1,22})(?=next(?!region)|tag|byop)|<last bytes>)",
    "region": "next region of size <last bytes>",
    "bin": r"for chunks\. <size> in use in bin\. <size> client requested",
    "holder": "chunks of size <bytes> totalling <size>",
    "sum": "sum total of in use chunks <size>",
    "pool": "(?:total bytes in pool|total region allocated bytes) <bytes> memory limit <bytes> av",
    "summary": "pool size <size>, pool limit <size>",
    "stats": "limit <size or bytes> inuse <size or bytes> max(?:inuse <size or bytes> num)?",
}
_ROW = pattern("|".join(f"(?P<{name}>{row})" for name, row in _ROWS.items()))
# Where a dump has lost its first line.
FRAGMENT = (
    r"bfc allocator dump for|next region of size\d|chunks of size\d"
    r"|(?:inuse|chunk) at (?:0x)?[0-9a-f_]{4,18} of size"
    r"|sum total of in use chunks|limit\d[\d_.]{0,24}(?:[kmgt]ib)? inuse\d"
)


@dataclass(slots=True)
class _Run:
    start: int
    end: int
    is_live: bool
    region: int

    def adjoins(self, later: "_Run") -> bool:
        return self.end == later.start and self.region == later.region


class _Chunks:
    """Joins neighbouring chunks, so that its memory does not grow with the dump."""

    def __init__(self) -> None:
        self._runs: list[_Run] = []
        self._region = 0
        self.live_bytes = 0
        self.total_bytes = 0

    def start_region(self) -> None:
        self._region += 1

    def add(self, address: int, size: int, is_live: bool) -> None:
        self.total_bytes += size
        self.live_bytes += size * is_live
        run = _Run(address, address + size, is_live, self._region)
        if self._runs and (last := self._runs[-1]).adjoins(run) and last.is_live == is_live:
            last.end = run.end
        elif len(self._runs) < _MOST_RUNS:
            self._runs.append(run)

    def layout(self, live: int | None, held: int | None) -> Layout | None:
        runs: list[int] = []
        # The oldest releases list the free chunks after the others.
        ordered = sorted(self._runs, key=lambda run: run.start)
        for before, run in zip([None, *ordered], ordered, strict=False):
            if before is not None and not before.adjoins(run):
                runs.append(0)
            runs.append((run.end - run.start) * (1 if run.is_live else -1))
        is_whole = _agree(sum(max(run, 0) for run in runs), live) and (
            held is None or _agree(sum(map(abs, runs)), held)
        )
        return Layout(runs, is_whole) if any(runs) else None


def _agree(exact: int, shown: int | None) -> bool:
    """A figure with a unit is rounded to two decimals of it."""
    return shown is not None and (exact == shown or format_bytes(exact) == format_bytes(shown))


class Dump:
    """Reads the rows as they come."""

    def __init__(self) -> None:
        self._rest = ""
        self._chunks = _Chunks()
        self._region_bytes = 0
        self._rounding_bytes = 0
        self._holders: list[tuple[int, int]] = []
        self._live: int | None = None
        self._held: int | None = None
        self._limit: int | None = None
        self._peak: int | None = None
        self.has_ended = False

    def feed(self, flat: str, *, is_last: bool = False) -> None:
        text = self._rest + flat
        done = len(text) if is_last else max(len(text) - _LONGEST_ROW, 0)
        for row in _ROW.finditer(text):
            if row.start() >= done or self.has_ended:
                break
            done = max(done, row.end())
            self._add(row.lastgroup or "", list(filter(None, row.groups()))[1:])
        self._rest = text[done:]

    def _add(self, kind: str, cells: list[str]) -> None:
        if kind == "chunk":
            address = int(cells[1].replace("_", "") or "0", 16)
            self._chunks.add(address, int(cells[2].replace("_", "") or "0"), cells[0] != "free")
            return
        first, *others = map(to_bytes, cells)
        if kind == "region":
            self._region_bytes += first
            self._chunks.start_region()
        elif kind == "bin":
            self._rounding_bytes += max(first - others[0], 0)
        elif kind == "holder" and first:
            heapq.heappush(self._holders, (round(others[0] / first) * first, first))
            if len(self._holders) > _MOST_HOLDERS:
                heapq.heappop(self._holders)
        elif kind == "sum":
            self._live = first
        elif kind in ("pool", "summary"):
            self._held, self._limit = first, others[0]
        elif kind == "stats":
            self._limit, self._live, self._peak = first, others[0], next(iter(others[1:]), None)
            self.has_ended = True

    def finish(self, text: Excerpt) -> Message:
        self.feed("", is_last=True)
        live, held, chunks = self._live, self._held, self._chunks
        if _agree(chunks.live_bytes, live):
            live = chunks.live_bytes
            if held is None or _agree(chunks.total_bytes, held):
                # Where no region is named, free chunks may be missing at the end.
                held = chunks.total_bytes if self._region_bytes == chunks.total_bytes else held
        if live is not None and held is not None and live > held:
            live = None  # Something else's digits have got into it.
        limit = self._limit or None  # The cuda_malloc_async allocator has none, and shows 0.
        opening = read_opening(text)
        failure = replace(
            opening.failure,
            live_bytes=live,
            held_bytes=held,
            pool_limit_bytes=limit,
            rounding_bytes=self._rounding_bytes or None,
        )
        if limit is not None and held is not None:
            failure = replace(failure, available_bytes=max(limit - held, 0))
        holders = [
            Holder(f"chunks of {format_bytes(size)}", total, total // size)
            for total, size in sorted(self._holders, reverse=True)
        ]
        return replace(
            opening,
            failure=failure,
            holders=holders,
            layout=chunks.layout(live, held),
            peak_live_bytes=self._peak,
        )


def read_opening(text: Excerpt) -> Message:
    """The line that names the request. The oldest releases put it after the dump."""
    requested = text.size(
        r"^ran out of memory trying to allocate [\d_.]{1,40}[a-z]{1,3}"
        r"\(rounded to <size or bytes>\)|^cumemallocasync failed to allocate <bytes> bytes"
    ) or text.size("^ran out of memory trying to allocate <size>")
    operator = text.name(r"requested by op +([\w/.:-]{1,200})")
    failure = Failure(
        Framework.TENSORFLOW if operator else Framework.TENSORFLOW_OR_JAX,
        requested,
        available_bytes=text.size("total memory <bytes>/"),
        capacity_bytes=text.size(r"total memory [\d_]{1,22}/<last bytes>"),
        tag=operator,
        is_on_the_host=re.search(r"\((?:[a-z]{0,8}host|cpu|bfccpu|mkl)[a-z]{0,20}\)$", text.before)
        is not None,
    )
    device = re.search(r"gpu(\d{1,3})bfc\)$|gpuasync(\d{1,3})$", text.before)
    is_harmless = text.has(r"^.{0,80}(?:with freed by|the caller indicates)")
    return Message(failure, device and (device[1] or device[2]), was_survived=is_harmless)
