"""XLA's buffer assignment: where each value of one compiled program lies, and when."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from snugfit import _core
from snugfit._core import format_bytes
from snugfit._errors import BadValueError
from snugfit._readers.formats.format import FileFormat
from snugfit._readers.formats.history import add_note, warn
from snugfit._readers.formats.lifetimes import Lifetimes
from snugfit._readers.formats.source import MAX_WHOLE_BYTES, Progress, Source, lines_of
from snugfit._text import count

# A line may quote an instruction with all its constants.
_LONGEST_LINE = 16 << 20
_LONGEST_ROW = 4096
_START = re.compile(r"^[ \t]{0,80}BufferAssignment:\s{1,200}allocation \d", re.MULTILINE)
_ALLOCATION = re.compile(r"allocation \d{1,9}: (?:0x\w{1,16}, )?size (\d{1,18})\b")
_VALUE = re.compile(
    r"value: <\d{1,12} ([^\s{]{1,999})(\{[\d, ]{0,200}\})?(?: \(phi\))?(?: @\d{1,9})?> "
    r"\(size=(\d{1,18}),offset=(\d{1,18})\)"
)
_RANGE = re.compile(r"([^\s{]{1,999})(\{[\d, ]{0,200}\}):(\d{1,12})-(\d{1,12})$")
_ROW_START = re.compile(r"allocation \d{1,9}:|value: <")
_TOTAL = re.compile(r"Total bytes used: (\d{1,20})")
_ROLE = re.compile(r", (parameter \d{1,9}|constant|maybe-live-out)\b")


@dataclass
class _Allocation:
    size: int
    role: str
    # Each value's name, offset and size.
    values: list[tuple[str, int, int]]


def _is_buffer_assignment(source: Source) -> bool:
    return _START.search(source.opening, 0, 4096) is not None


def _read(source: Source, progress: Progress) -> _core.Trace:
    allocations, ranges = _parse(source)
    end = max((stop for _, stop in ranges.values()), default=1)
    lifetimes = Lifetimes()
    untimed = []
    for allocation in allocations:
        # The caller owns these for the whole program, whatever else XLA puts in them meanwhile.
        if allocation.role:
            lifetimes.add(0, end, allocation.size, allocation.role)
            continue
        untimed += [size for name, _, size in allocation.values if name not in ranges]
        for start, stop, size, name in _timed_buffers(allocation, ranges):
            lifetimes.add(start, stop, size, name)
        if not ranges:
            lifetimes.add(0, end, allocation.size, "temporaries")

    trace = _core.Trace()
    add_note(trace, "source", "XLA buffer assignment")
    if not ranges:
        warn(
            trace, "the file has no BufferLiveRange, so every allocation counts as live throughout"
        )
    elif untimed:
        warn(
            trace,
            f"{count(len(untimed), 'value')} with no live range, {format_bytes(sum(untimed))} in "
            "all, could not be counted",
        )
    lifetimes.write_to(trace, progress)
    return trace


def _parse(source: Source) -> tuple[list[_Allocation], dict[str, tuple[int, int]]]:
    allocations: list[_Allocation] = []
    ranges: dict[str, tuple[int, int]] = {}
    is_in_ranges, total = False, 0
    for number, text in enumerate(lines_of(source.text(MAX_WHOLE_BYTES), _LONGEST_LINE), 1):
        line = " ".join(text[:_LONGEST_ROW].split())
        if line.startswith(("BufferLiveRange:", "Live ranges at")):
            is_in_ranges = line.startswith("Buffer")
        elif is_in_ranges and (found := _RANGE.match(line)):
            start, last = int(found[3]), int(found[4])
            if last < start:
                raise BadValueError(f"line {number}: the live range ends before it starts")
            ranges[_name(found[1], found[2])] = start, last + 1
        elif found := _ALLOCATION.match(line):
            role = _ROLE.search(line)
            name = role[1].replace("maybe-live-out", "outputs") if role else ""
            if "thread-local" in line:  # Registers or a stack, and no memory of the device.
                name = "thread-local"
            total += int(found[1])
            allocations.append(_Allocation(int(found[1]), name, []))
        elif allocations and (found := _VALUE.match(line)):
            allocations[-1].values.append((_name(found[1], found[2]), int(found[4]), int(found[3])))
        elif _ROW_START.match(line):
            raise BadValueError(f"line {number}: the row is cut off or damaged")
        elif (found := _TOTAL.match(line)) and int(found[1]) > total:
            raise BadValueError(
                f"line {number}: the allocations above do not add up to this total, so some are "
                "missing or damaged"
            )
    return [each for each in allocations if each.role != "thread-local"], ranges


def _name(instruction: str, index: str | None) -> str:
    return instruction + (index or "").replace("{}", "")


def _timed_buffers(
    allocation: _Allocation, ranges: dict[str, tuple[int, int]]
) -> Iterator[tuple[int, int, int, str]]:
    """Values that have one place at one time are one buffer, which is updated in place."""
    by_offset: defaultdict[int, list[tuple[int, int, int, str]]] = defaultdict(list)
    for name, offset, size in allocation.values:
        if name in ranges and size:
            by_offset[offset].append((*ranges[name], size, name))
    for values in by_offset.values():
        (start, stop, size, name), *later = sorted(values)
        for value in later:
            if value[0] < stop:
                stop, size = max(stop, value[1]), max(size, value[2])
            else:
                yield start, stop, size, name
                start, stop, size, name = value
        yield start, stop, size, name


FORMAT = FileFormat("XLA's buffer assignment", _is_buffer_assignment, _read)
