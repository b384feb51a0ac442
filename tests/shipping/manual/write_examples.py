"""Usage: write_examples.py ROOT FOLDER

Writes each C and C++ program of the manual to a folder of its own, and lists the sources.
A program that is to be run gets a file named "expected", which is empty if any output will do.
The device of CONTRIBUTING.md goes to FOLDER/toy_device.cpp.
"""

import sys
from pathlib import Path

from manual import blocks_of_page, pages


def write_if_changed(path, text):
    """Spares a rebuild when only the page's prose has changed."""
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.write_text(text, encoding="utf-8")


def write_example(program, folder):
    folder.mkdir(exist_ok=True)
    source = folder / f"main.{program.language}"
    write_if_changed(source, program.code)
    if program.compile_only:
        (folder / "expected").unlink(missing_ok=True)
    else:
        write_if_changed(folder / "expected", program.output or "")
    return source


def write_toy_device(root, parent):
    blocks = blocks_of_page(root / "CONTRIBUTING.md")
    (toy,) = (block for block in blocks if block.name == "CONTRIBUTING/add-a-device.cpp")
    write_if_changed(parent / "toy_device.cpp", toy.code)


def main(root, parent):
    write_toy_device(root, parent)
    for page in pages(root):
        programs = [block for block in blocks_of_page(page) if block.is_program]
        stem = page.stem.replace("-", "_")
        for number, program in enumerate(programs, start=1):
            print(write_example(program, parent / f"doc_{stem}_{number}"), end=";")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
