"""A job's log, and the one of its failures that is to be judged."""

from collections.abc import Iterator
from dataclasses import dataclass

from snugfit._api.records import Holder
from snugfit._errors import BadValueError
from snugfit._readers.failure import Framework
from snugfit._readers.logs.excerpt import Message
from snugfit._readers.logs.log import Log
from snugfit._readers.logs.passages import MOST_READ_CHARACTERS


@dataclass(frozen=True)
class LogFile:
    path: str
    log: Log
    # The last failure in each place: a device, or where workers share its number, a rank or a line.
    places: dict[str, Message]
    place: str | None
    has_history = False

    @property
    def message(self) -> Message | None:
        return None if self.place is None else self.places[self.place]

    @property
    def device(self) -> str | None:
        return self.place or None

    @property
    def devices(self) -> list[str]:
        return sorted(filter(None, self.places), key=lambda name: (len(name), name))

    @property
    def source(self) -> str:
        message = self.message or self.log.last_survived
        return f"{(message.failure.framework if message else Framework.OTHER).value} log"

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if self.log.is_abridged:
            warnings.append(
                f"over {MOST_READ_CHARACTERS >> 20} MiB of the log speaks of memory, so only the "
                "start and the end of that were read, and the counts may be too low"
            )
        layout = self.message and self.message.layout
        if layout and not layout.is_whole:
            warnings.append("the dump's list of chunks is not whole, so its map shows only a part")
        return warnings

    def describe(self) -> str:
        if self.message is None:
            return f"{self.source}, {self.log.line_count:,} lines long"
        text = f"{self.source}, line {self.message.line:,}"
        if len(self.places) > 1 and (others := [n for n in self.devices if n != self.place]):
            listed = ", ".join(others[:16]) + (", ..." if len(others) > 16 else "")
            text += f", on {_spelt(self.place or '')} (--trace-device picks another: {listed})"
        return text

    def holders(self) -> list[Holder]:
        holders = self.message.holders if self.message else []
        return sorted(holders, key=lambda holder: -holder.bytes)

    def others(self) -> Iterator[tuple[str, Message]]:
        return ((_spelt(name), each) for name, each in self.places.items() if name != self.place)


def _spelt(place: str) -> str:
    if place.startswith("rank"):
        return f"rank {place.removeprefix('rank')}"
    if place.startswith("line"):
        return "another worker"
    return f"device {place}" if place else "an unnamed device"


def open_log(path: str, log: Log, device: str | None) -> LogFile:
    """With no device named, it takes the last failure that has figures."""
    ranked = [message for message in log.failures if message.rank is not None]
    by_rank = len({each.rank for each in ranked}) > len({each.device for each in ranked})
    places: dict[str, Message] = {}
    for message in log.failures:
        name = f"rank{message.rank}" if by_rank and message.rank else message.device or ""
        if (earlier := places.get(name)) is not None:
            # A launcher repeats a rank's error, and may cut it short.
            if _detail(message) < _detail(earlier):
                continue
            del places[name]
            # Workers on other hosts, or with one device each, have the same numbers.
            if earlier.failure != message.failure:
                places[f"line{earlier.line}"] = earlier
        places[name] = message
    if device is None:
        chosen = max(reversed(places), key=lambda name: _detail(places[name]), default=None)
        return LogFile(path, log, places, chosen)
    wanted = device.lower().removeprefix("cuda:")
    chosen = next((name for name in (wanted, f"rank{wanted}") if name in places), None)
    file = LogFile(path, log, places, chosen)
    if chosen is None:
        raise BadValueError(
            f"{path}: no failure on device '{device}'; it has {', '.join(file.devices) or 'none'}"
        )
    return file


def _detail(message: Message) -> tuple[bool, bool]:
    return message.failure.requested_bytes is not None, message.failure.live_bytes is not None
