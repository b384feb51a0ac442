"""One device's part of a recorded file."""

from dataclasses import dataclass
from functools import cached_property

from snugfit import _core
from snugfit._api.records import Holder
from snugfit._errors import BadValueError
from snugfit._readers.formats.history import HOST_DEVICE
from snugfit._text import count


@dataclass(frozen=True)
class RunFile:
    path: str
    trace: _core.Trace
    # The device chosen, unless all were kept, and those that the file has.
    device: str | None
    devices: list[str]

    @property
    def source(self) -> str:
        return self.trace.notes().get("source", "snugfit trace")

    @property
    def has_history(self) -> bool:
        return self.trace.notes().get("history") != "none"

    @property
    def warnings(self) -> list[str]:
        kept = [text for key, text in self.trace.notes().items() if key.startswith("warning.")]
        return list(dict.fromkeys(self.trace.warnings() + kept))

    @cached_property
    def refused(self) -> "_core.Failure | None":
        """The last request that failed."""
        return self.trace.last_failure()

    @property
    def fatal_refusal(self) -> "_core.Failure | None":
        """That request, unless the job went on from it."""
        return None if self.refused is None or self.refused["went_on"] else self.refused

    @cached_property
    def holdings_at_peak(self) -> list[tuple[int, str, str, int]]:
        """Stacks, tags and kinds, with their bytes."""
        return _core.holdings_at_peak(self.trace)

    @property
    def has_skipped_actions(self) -> bool:
        return f"skipped_actions.{self.device}" in self.trace.notes()

    @property
    def idle_private_bytes(self) -> int:
        """Memory that looks free in the trace, but that only a CUDA graph or the like may use."""
        text = self.trace.notes().get(f"idle_private_bytes.{self.device}", "")
        return int(text) if text.isdecimal() and len(text) < 20 else 0

    def describe(self) -> str:
        if self.has_history:
            text = f"{self.source}, {count(self.trace.event_count(), 'event')}"
        else:
            blocks = sum(holder.blocks for holder in self.holders())
            text = f"{self.source}, {count(blocks, 'live block')}"
        if self.device is not None and len(self.devices) > 1:
            others = ", ".join(name for name in self.devices if name != self.device)
            text += f" on device {self.device} (--trace-device picks another: {others})"
        return text

    def holders(self) -> list[Holder]:
        """Who held the memory at the peak; largest first."""
        return [Holder(*holder) for holder in self.trace.holders_after(self.trace.events_to_peak())]


def choose_device(
    path: str, trace: _core.Trace, device: str | None, *, keep_all: bool = False
) -> RunFile:
    """With no device named, it takes one that failed, or else the fullest accelerator."""
    summaries, notes = trace.devices(), trace.notes()
    numbers = {notes.get(f"device.{number}", str(number)): number for number in summaries}
    if device is not None:
        device = device.lower().removeprefix("cuda:")
        if device not in numbers:
            raise BadValueError(
                f"{path}: no events on device '{device}'; it has {', '.join(numbers) or 'none'}"
            )
    elif numbers and not keep_all:

        def interest(name: str) -> tuple[bool, bool, int]:
            failures, peak = summaries[numbers[name]]
            return failures > 0, numbers[name] != HOST_DEVICE, peak

        device = max(numbers, key=interest)
    if device is not None and len(numbers) > 1:
        trace = trace.select_device(numbers[device])
    return RunFile(path, trace, device, list(numbers))
