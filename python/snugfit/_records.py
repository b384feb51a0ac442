"""What a pool reports about itself."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Stats:
    """Live bytes are as requested; held bytes are those taken from the device."""

    allocation_count: int
    live_blocks: int
    live_bytes: int
    peak_live_bytes: int
    held_bytes: int
    peak_held_bytes: int
    largest_allocation: int
    largest_free_block: int
    limit_bytes: int
    driver_calls: int
    host_waits: int
    failure_count: int


@dataclass(frozen=True, slots=True)
class Block:
    """A run of addresses that is "live", "free", or "pending" (freed, but work may use it)."""

    address: int
    state: str
    requested_bytes: int
    granted_bytes: int
    tag: str
    max_bytes: int = 0


@dataclass(frozen=True, slots=True)
class Region:
    """Memory that the pool holds: a plain allocation or a mapped physical handle."""

    address: int
    bytes: int


@dataclass(frozen=True, slots=True)
class Alias:
    """Adjoining regions that start at `home`, mapped again at `address`. It holds no memory."""

    address: int
    bytes: int
    home: int


@dataclass(frozen=True, slots=True)
class Holder:
    """The live blocks that share a tag."""

    tag: str
    bytes: int
    blocks: int


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A pool at one moment: blocks, regions and aliases by address, holders largest first."""

    stats: Stats
    blocks: list[Block]
    regions: list[Region]
    holders: list[Holder]
    aliases: list[Alias] = field(default_factory=list)
