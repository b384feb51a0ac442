"""The Chrome trace JSON of PyTorch's profiler."""

import re
from bisect import bisect_right
from collections import defaultdict
from typing import Any

import msgspec

from snugfit import _core
from snugfit._errors import BadValueError
from snugfit._readers.formats import snapshot, unread
from snugfit._readers.formats.format import FileFormat
from snugfit._readers.formats.history import HOST_DEVICE, History, Op, add_note, warn
from snugfit._readers.formats.snapshot import Size
from snugfit._readers.formats.source import MAX_PROFILE_BYTES, MAX_WHOLE_BYTES, Progress, Source

_MEMORY = msgspec.Raw(b'"[memory]"')
_FAILURE = msgspec.Raw(b'"[OutOfMemory]"')
_CPU = 0
_CONTROLS_TO_SPACES = bytes.maketrans(bytes(range(32)), b" " * 32)
_ESCAPE = re.compile(rb'(\\(?:["\\/]|u[0-9a-fA-F]{4}))|\\')
_NOT_A_NUMBER = re.compile(rb'(?<=": )-?(?:infinity|inf|nan|n/a)(?=\s*[,}])', re.IGNORECASE)
JSON_START = re.compile(r"\s*(\{|\[\s*([{\[\]]|$))")
_JSON_LINES = re.compile(r"\s*\{.*\}[ \r]*\n\s*\S")
_JSON_OF_PYTORCH = re.compile(
    r'"(?:traceEvents|device_traces)"\s*:|"ph"\s*:\s*"\w"|"total_size"[^{}]{0,2000}"blocks"'
)
_Thread = tuple[int | str | None, int | str | None]


class _Event(msgspec.Struct, gc=False):
    # Left raw, because most are never needed, and some have escapes that are not valid.
    name: msgspec.Raw = msgspec.Raw()
    args: msgspec.Raw = msgspec.Raw(b"{}")
    cat: str | None = None
    ts: float | str | None = None
    dur: float | str | None = None
    pid: int | str | None = None
    tid: int | str | None = None


class _Change(msgspec.Struct, gc=False):
    bytes: int = msgspec.field(name="Bytes")
    device_type: int = msgspec.field(name="Device Type")
    device: int = msgspec.field(name="Device Id", default=0)
    address: int | None = msgspec.field(name="Addr", default=None)
    total_live: int | None = msgspec.field(name="Total Allocated", default=None)
    total_held: int | None = msgspec.field(name="Total Reserved", default=None)


class _Device(msgspec.Struct, rename="camel"):
    id: int = -1
    total_global_mem: Size = 0


class _File(msgspec.Struct):
    events: list[_Event] | None = msgspec.field(name="traceEvents", default=None)
    devices: list[_Device] = msgspec.field(name="deviceProperties", default_factory=list)
    # A snapshot that was saved with json.dump.
    segments: Any = None
    device_traces: Any = None
    host_segments: Any = None
    host_traces: Any = None
    allocator_settings: Any = None


def is_json(source: Source) -> bool:
    """As one document, of no kind that is only named."""
    text = source.opening
    return (
        bool(JSON_START.match(text))
        and not _JSON_LINES.match(text)
        and not unread.text_kind(source)
    )


def _is_pytorchs_json(source: Source) -> bool:
    return is_json(source) and _JSON_OF_PYTORCH.search(source.opening) is not None


def _repair(data: bytes) -> bytes:
    """The profiler writes stray bytes, Windows paths and infinities as they are. No byte moves."""
    data = _ESCAPE.sub(lambda match: match[1] or b"/", data.translate(_CONTROLS_TO_SPACES))
    return _NOT_A_NUMBER.sub(lambda match: b"[]".ljust(len(match[0])), data)


def _decode(data: bytes) -> _File | list[_Event]:
    decoder: msgspec.json.Decoder[_File | list[_Event]] = msgspec.json.Decoder(_File | list[_Event])
    try:
        return decoder.decode(data)
    except msgspec.DecodeError as error:
        if "malformed" not in str(error):
            raise
    return decoder.decode(_repair(data))


def read(source: Source, progress: Progress) -> _core.Trace:
    is_a_profile = '"traceEvents"' in source.opening
    data = source.whole_text(MAX_PROFILE_BYTES if is_a_profile else MAX_WHOLE_BYTES)
    try:
        file = _decode(data)
    except RecursionError:
        raise BadValueError("top level: the JSON is nested past Python's recursion limit") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        if "truncated" in str(error):
            raise BadValueError(f"byte {len(data)}: the JSON is cut off") from None
        raise BadValueError(str(error)) from None
    if isinstance(file, list):
        file = _File(events=file)
    if file.events is not None:
        return _read_events(file.events, file.devices, progress)
    if file.segments is not None:
        return snapshot.read(msgspec.structs.asdict(file), progress)
    raise BadValueError("top level: no 'traceEvents', so this JSON is not a PyTorch profiler trace")


def _time(value: float | str | None) -> float:
    try:
        return float(value or 0)
    except ValueError:
        raise BadValueError(f"traceEvents: the time '{str(value)[:60]}' is no number") from None


class _Operators:
    """Finds the outermost operator that a thread was running at a moment."""

    def __init__(self, events: list[_Event]) -> None:
        self._starts: defaultdict[_Thread, list[float]] = defaultdict(list)
        self._running: defaultdict[_Thread, list[tuple[float, str]]] = defaultdict(list)
        operators = [event for event in events if event.cat in ("cpu_op", "Operator")]
        operators.sort(key=lambda event: (_time(event.ts), -_time(event.dur)))
        for event in operators:
            thread, start = (event.pid, event.tid), _time(event.ts)
            running = self._running[thread]
            if running and start < running[-1][0]:
                continue
            text = bytes(event.name).decode()
            try:
                name = msgspec.json.decode(text, type=str)
            except msgspec.DecodeError:
                name = text
            if not name.startswith("ProfilerStep#"):
                name = name.replace("autograd::engine::evaluate_function", "backward pass")
                self._starts[thread].append(start)
                running.append((start + _time(event.dur), name))

    def at(self, event: _Event) -> str:
        thread, moment = (event.pid, event.tid), _time(event.ts)
        index = bisect_right(self._starts[thread], moment)
        end, name = self._running[thread][index - 1] if index else (moment, "")
        return name if moment <= end else ""


class _DeviceLog:
    def __init__(self, device: int, first: _Change, failed: bool, capacity: int) -> None:
        self.history = History(device)
        self.matched_by_size = False
        # On the host the totals count only what the profiler saw, and nothing is cached.
        self._has_totals = device != HOST_DEVICE
        self._live_at_start = (first.total_live or 0) - (0 if failed else first.bytes)
        self._held: int | None = None
        self._unnamed: defaultdict[int, list[int]] = defaultdict(list)
        self._unnamed_count = 0
        if capacity:
            self.history.opening_readings[Op.CAPACITY] = capacity
        if self._has_totals and first.total_held:
            self._held = self.history.opening_readings[Op.HELD] = first.total_held
        if not self._has_totals or first.total_live is None:
            self._live_at_start = 0

    def add(self, change: _Change, failed: bool, tag: str) -> None:
        if self._has_totals and change.total_held not in (None, self._held):
            self._held = change.total_held
            self.history.reading(Op.HELD, change.total_held or 0)
        if failed:
            self.history.failed(abs(change.bytes), tag=tag)
        elif change.bytes > 0:
            self.history.alloc(self._address(change), change.bytes, tag=tag)
        elif change.bytes < 0:
            self.history.free(self._address(change), -change.bytes)

    def _address(self, change: _Change) -> int:
        if change.address is not None:
            return change.address
        self.matched_by_size = True
        same_size = self._unnamed[abs(change.bytes)]
        if change.bytes < 0 and same_size:
            return same_size.pop()
        self._unnamed_count += 1
        if change.bytes > 0:
            same_size.append(self._unnamed_count)
        return self._unnamed_count

    def write_to(self, trace: _core.Trace, progress: Progress) -> None:
        # Earlier blocks that are never freed show only in the totals, so they become one block.
        if self._live_at_start > self.history.earlier_bytes:
            self.history.earlier(self._live_at_start - self.history.earlier_bytes)
        self.history.write_to(trace, progress)


def _read_events(events: list[_Event], devices: list[_Device], progress: Progress) -> _core.Trace:
    changes = [item for item in enumerate(events) if item[1].name in (_MEMORY, _FAILURE)]
    if not changes:
        raise BadValueError(
            "traceEvents: no [memory] events; give the profiler profile_memory=True"
        )
    changes.sort(key=lambda item: _time(item[1].ts))
    operators = _Operators(events)
    capacities = {device.id: device.total_global_mem for device in devices}
    decoder = msgspec.json.Decoder(_Change)
    logs: dict[int, _DeviceLog] = {}
    for index, event in changes:
        try:
            if event.ts is None:
                raise BadValueError("the event has no time, 'ts'")
            change = decoder.decode(event.args)
            device = HOST_DEVICE if change.device_type == _CPU else max(change.device, 0)
            if device >= HOST_DEVICE and change.device_type != _CPU:
                raise BadValueError(f"past the limit of {HOST_DEVICE} devices")
            failed = event.name == _FAILURE
            if device not in logs:
                logs[device] = _DeviceLog(device, change, failed, capacities.get(device, 0))
            logs[device].add(change, failed, operators.at(event) if change.bytes > 0 else "")
        except (msgspec.DecodeError, BadValueError) as error:
            raise BadValueError(f"traceEvents[{index}]: {error}") from None

    trace = _core.Trace()
    add_note(trace, "source", "PyTorch profiler trace")
    if HOST_DEVICE in logs:
        add_note(trace, f"device.{HOST_DEVICE}", "cpu")
    for device in sorted(logs):
        logs[device].write_to(trace, progress)
    if any(log.matched_by_size for log in logs.values()):
        warn(trace, "this profiler records no addresses, so each free was matched by its size")
    return trace


FORMAT = FileFormat("a PyTorch profiler trace", _is_pytorchs_json, read)
