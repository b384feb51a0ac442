"""Who is measured."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Contender:
    name: str
    program: str
    mode: str


SNUGFIT = Contender("snugfit", "snugfit", "stream")
BARE = Contender("snugfit, bare handles", "snugfit", "bare")
DEVICE_SHARE = Contender("of which the device", "snugfit", "bare")
"""Only the stream and event calls of bare handles, made with no allocator."""
MOVING = Contender("snugfit, moving", "snugfit", "moving")
"""With views off. It differs only when the pool is full, so the parts with room leave it out."""
VMA = Contender("VMA", "vma", "min-memory")
BFC_GROW = Contender("BFC growing", "bfc", "grow")
BFC_PREALLOCATE = Contender("BFC preallocated", "bfc", "preallocate")
TORCH = Contender("PyTorch", "torch", "default")
EXPANDABLE = Contender("PyTorch expandable", "torch", "expandable")
MALLOC = Contender("malloc under a mutex", "malloc", "mutex")
"""Only the yardstick of fairness."""

PEERS_WITH_DRIVER = (BFC_GROW, BFC_PREALLOCATE, TORCH, EXPANDABLE)
PEER_MODES = (VMA, *PEERS_WITH_DRIVER)
CONTENDERS = (SNUGFIT, BARE, MOVING, *PEER_MODES)
PROGRAMS = tuple(dict.fromkeys(contender.program for contender in CONTENDERS))
