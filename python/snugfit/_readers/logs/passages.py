"""Passes over the parts of a log that cannot hold a message, which is nearly all of it."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from snugfit._readers.logs.lines import flatten

# Longer than any message but a BFC dump, which has a keyword on most lines.
_BLOCK_CHARACTERS = 16 << 10
# Reading closely is about thirty times slower than skipping. Past this much of it, only the last
# passages are read, since it is the last failures that are judged.
MOST_READ_CHARACTERS = 64 << 20
_LAST_BLOCKS = 512
_CHARACTERS_A_LINE_COSTS = 32
# Most wordings have several of these, since a line break with a prefix may fall within one.
_WORDS_OF_A_FAILURE = (
    "alreadyallocated",
    "isallocatedby",
    "accordingtocuda",
    "mpsallocated",
    "roundedto",
    "maxinuse",
    "memorywhiletrying",
    "whenallocating",
    "resourceexhausted",
    "allocatedsofar",
    "badalloc",
    "cannotalloc",
    "requestedbytes",
    "requestedbuffer",
)
_OTHER_WORDS = (
    "outofmem",
    "toallocat",
    "totalcapac",
    "allocationondev",
    "availablememory",
    "inuseat",
    "chunkat",
    "freeat",
    "chunksofsize",
    "invalidbuffer",
    "oomkill",
    "allocfailed",
    "lowonmemory",
    "failedwithoom",
)


class _Block(NamedTuple):
    line: int
    text: str
    # It or a neighbour has words that only a failure has.
    is_telling: bool


def _blocks(pieces: Iterable[str]) -> Iterator[str]:
    """Each ends with a line if it can, or else between words."""
    rest = ""
    for piece in pieces:
        text, start = rest + piece, 0
        while len(text) - start > _BLOCK_CHARACTERS:
            end = start + _BLOCK_CHARACTERS
            middle = start + _BLOCK_CHARACTERS // 2
            end = text.rfind("\n", middle, end) + 1 or text.rfind(" ", middle, end) + 1 or end
            yield text[start:end]
            start = end
        rest = text[start:]
    yield rest


def _near_keywords(pieces: Iterable[str]) -> Iterator[_Block]:
    """The log's first and last blocks count too."""
    line, waiting = 1, ""
    weights = [1, 1]  # Of the last blocks: 0 for no keyword, and 2 for words of a failure.
    for block in _blocks(pieces):
        flat = flatten(block)
        is_telling = any(word in flat for word in _WORDS_OF_A_FAILURE)
        weights = [*weights[-2:], 2 if is_telling else any(word in flat for word in _OTHER_WORDS)]
        if any(weights):
            yield _Block(line, waiting, 2 in weights)
        line += waiting.count("\n")
        waiting = block
    yield _Block(line, waiting, True)


class Passages:
    """The lines near keywords, with their numbers."""

    def __init__(self, pieces: Iterable[str]) -> None:
        self._pieces = pieces
        self.is_abridged = False

    def __iter__(self) -> Iterator[tuple[int, str]]:
        for block in self._within_the_limit():
            yield from enumerate(block.text.split("\n"), block.line)

    def _within_the_limit(self) -> Iterator[_Block]:
        cost = 0
        # Apart, so that a flood of warnings does not push a failure out.
        last: dict[bool, deque[tuple[int, _Block]]] = {
            is_telling: deque(maxlen=_LAST_BLOCKS) for is_telling in (False, True)
        }
        for order, block in enumerate(_near_keywords(self._pieces)):
            if cost < MOST_READ_CHARACTERS:
                line_ends = block.text.count("\n") + block.text.count("\r")
                cost += len(block.text) + _CHARACTERS_A_LINE_COSTS * line_ends
                yield block
            else:
                self.is_abridged |= len(last[block.is_telling]) == _LAST_BLOCKS
                last[block.is_telling].append((order, block))
        yield from (block for _, block in sorted([*last[False], *last[True]]))
