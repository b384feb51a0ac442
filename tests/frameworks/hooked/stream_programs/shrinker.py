"""Cuts a failing program down to the steps that its failure needs."""

from dataclasses import replace

from stream_programs.model import Refused, expected_reads


def shrink(program, fails):
    """The model accepts every program that is tried, so the result is still a right one."""

    def still_fails(candidate):
        try:
            expected_reads(candidate)
        except Refused:
            return False
        return fails(candidate)

    while True:
        before = program
        for width in (16, 4, 3, 1):  # The shortest capture has three steps, which go together.
            for start in reversed(range(0, len(program.steps), width if width > 3 else 1)):
                rest = program.steps[:start] + program.steps[start + width :]
                if len(rest) < len(program.steps) and still_fails(replace(program, steps=rest)):
                    program = replace(program, steps=rest)
        if program is before:
            return program
