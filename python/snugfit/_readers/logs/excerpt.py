"""The text of one message, and the patterns for its figures.

Patterns are matched against flattened text. There an underscore stands where one line ended in a
digit and the next began with one, which may or may not be the same number. Two numbers on one line
have a slash between them.
"""

import re
from dataclasses import dataclass, field
from functools import cache

from snugfit._api.records import Holder
from snugfit._readers.failure import Failure

_NUMBER = r"\d[\d_]{0,26}(?:\.\d[\d_]{0,12})?"
_PLACEHOLDERS = {
    # Every framework's units are powers of 1,024, however it spells them.
    "<size>": rf"({_NUMBER}(?:[kmgtpe]i?b|bytes|b))",
    "<short size>": rf"({_NUMBER}[kmgtb])",
    "<bytes>": r"(\d[\d_,]{0,32})",
    "<size or bytes>": rf"({_NUMBER}(?:[kmgtpe]i?b|bytes|b)?)",
    # With no word after it, a number cannot be followed over the end of its line.
    "<last bytes>": r"(\d{1,20})",
}
_FIGURE = re.compile(r"([\d.]+)([kmgtpe]?)")
_MOST_BYTES = (1 << 64) - 1


@cache
def pattern(text: str) -> re.Pattern[str]:
    """Spaces are for the reader, since flattened text has none."""
    for name, meaning in _PLACEHOLDERS.items():
        text = text.replace(name, meaning)
    return re.compile(text.replace(" ", ""))


def to_bytes(figure: str) -> int:
    number, unit = _FIGURE.findall(figure.replace("_", "").replace(",", ""))[0]
    scale = 1 << 10 * " kmgtpe".index(unit or " ")
    return min(round(float(number) * scale) if "." in number else int(number) * scale, _MOST_BYTES)


@dataclass
class Excerpt:
    """From a message's first words to the next message, or as much of that as could matter."""

    flat: str
    # Its lines as they were written, for names.
    lines: list[str]
    # What came just before it, flattened, and the part of that which is on its own line.
    before: str
    lead: str

    def has(self, text: str) -> bool:
        return pattern(text).search(self.flat) is not None

    def word(self, text: str) -> str | None:
        """The first of the pattern's groups that took part."""
        match = pattern(text).search(self.flat)
        return next(filter(None, match.groups()), None) if match else None

    def size(self, text: str) -> int | None:
        figure = self.word(text)
        return None if figure is None else to_bytes(figure)

    def name(self, expression: str) -> str:
        match = re.search(expression, "\n".join(self.lines))
        return match[1].strip() if match else ""


@dataclass
class Layout:
    """A pool's memory by address, without the gaps between its regions."""

    # Runs of chunks: their bytes, which are negative if they are free. 0 lies between regions.
    runs: list[int]
    is_whole: bool


@dataclass
class Message:
    failure: Failure
    device: str | None = None
    holders: list[Holder] = field(default_factory=list)
    layout: Layout | None = None
    peak_live_bytes: int | None = None
    # The allocator only warned, or the job caught the error and went on.
    was_survived: bool = False
    # It may tell again of a failure that another message has told of.
    is_echo: bool = False
    # The system killed a process for the host's memory, which no allocator refused.
    is_host_kill: bool = False
    line: int = 0
    last_line: int = 0
    rank: str | None = None
