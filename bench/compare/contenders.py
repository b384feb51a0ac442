"""Who is measured."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Contender:
    name: str
    program: str
    mode: str


SNUGFIT = Contender("snugfit", "snugfit", "stream")
BARE = Contender("snugfit, bare handles", "snugfit", "bare")
VMA = Contender("VMA", "vma", "min-memory")
BFC_GROW = Contender("BFC growing", "bfc", "grow")
BFC_PREALLOCATE = Contender("BFC preallocated", "bfc", "preallocate")
TORCH = Contender("PyTorch", "torch", "default")
EXPANDABLE = Contender("PyTorch expandable", "torch", "expandable")
MALLOC = Contender("malloc under a mutex", "malloc", "mutex")
"""Only the yardstick of fairness."""

CONTENDERS = (SNUGFIT, BARE, VMA, BFC_GROW, BFC_PREALLOCATE, TORCH, EXPANDABLE)
PROGRAMS = tuple(dict.fromkeys(contender.program for contender in CONTENDERS))
