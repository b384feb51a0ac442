"""Makes outside text safe to put in Markdown."""

import re


def plain(text: str) -> str:
    """Keeps a file's name from acting as markup or as terminal commands."""
    printable = "".join(each if each.isprintable() else "?" for each in text)
    return re.sub(r"([\\`*_|<>\[\]&$~])", r"\\\1", printable)
