"""Reads the fenced blocks of a manual: today's, or a release's."""

import re
from dataclasses import dataclass
from pathlib import Path

# One pattern for both, so that a comment inside a block is never taken for a heading.
HEADING_OR_BLOCK = re.compile(
    r"""
    ^\#+\ (?P<heading>[^\n]+)
    | (?P<compile_only><!--\ compile\ only\ -->\n+)?
      ^```(?P<language>\w*)\n (?P<code>.*?) (?:^```$|(?P<unclosed>\Z))
      (?:\n+It\ prints:\n+```text\n (?P<output>.*?) ^```$)?
    """,
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)


@dataclass(frozen=True)
class Block:
    page: Path
    heading: str
    language: str
    code: str
    output: str | None  # The text block after "It prints:".
    compile_only: bool

    @property
    def name(self):
        """Such as "cuda/sleep-and-wake.cuda". Blocks of one section and language share it."""
        section = "-".join(re.findall(r"\w+", self.heading.lower()))
        return f"{self.page.stem}/{section}.{self.language or 'text'}"

    @property
    def is_program(self):
        return self.language in ("c", "cpp") and bool(re.search(r"int main *\(", self.code))


def pages(root):
    return [root / "README.md", *sorted(root.glob("docs/*.md"))]


def blocks_of_page(page):
    heading = ""
    for found in HEADING_OR_BLOCK.finditer(page.read_text(encoding="utf-8")):
        if found["heading"]:
            heading = found["heading"]
        elif found["unclosed"] is not None:
            raise ValueError(f"{page} has a code block that is never closed")
        else:
            language, code, output = found.group("language", "code", "output")
            yield Block(page, heading, language, code, output, bool(found["compile_only"]))


def blocks_of_manual(root):
    return [block for page in pages(root) for block in blocks_of_page(page)]
