"""Users' text and figures, made fit to show."""

import os
import unicodedata

STANDARD_INPUT = "-"
# Controls and format characters can move a terminal's cursor, or reverse what follows them.
_UNSAFE_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) in _UNSAFE_CATEGORIES else letter
        for letter in text
    )


def holder_name(tag: str) -> str:
    return printable(tag) or "(no tag or source line)"


def file_name(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else os.path.basename(path)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
