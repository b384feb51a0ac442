"""What a pool reports about itself."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Stats:
    """A pool's figures, from `Pool.stats`."""

    allocation_count: int
    """Requests served since the pool was made, but for empty ones."""
    live_blocks: int
    """Blocks that are allocated and not yet freed."""
    live_bytes: int
    """Their sizes, as they were requested."""
    peak_live_bytes: int
    """The most that `live_bytes` has been."""
    held_bytes: int
    """Memory taken from the device, whether or not it is in use."""
    peak_held_bytes: int
    """The most that `held_bytes` has been."""
    largest_allocation: int
    """The largest request served, in bytes."""
    largest_free_block: int
    """The longest free run among the held bytes."""
    limit_bytes: int
    """The most that the pool may hold."""
    driver_calls: int
    """Calls to the driver that take, map or give back memory, failed ones too."""
    host_waits: int
    """Times that a request blocked for queued work."""
    failure_count: int
    """Requests refused as out of memory."""


@dataclass(frozen=True, slots=True)
class Block:
    """A run of addresses in a `Snapshot`."""

    address: int
    """Where it starts on the device."""
    state: str
    """One of "live", "free" and "pending", which is freed but may still be used by queued work."""
    requested_bytes: int
    """The size that was asked for, or 0 unless it is live."""
    granted_bytes: int
    """The size with its padding."""
    tag: str
    """Its label, or empty."""
    max_bytes: int = 0
    """The size that it has addresses for, or 0 if it reserved none."""


@dataclass(frozen=True, slots=True)
class Region:
    """Memory that the pool holds: a plain allocation or a mapped physical handle."""

    address: int
    """Where it starts on the device."""
    bytes: int
    """Its size."""


@dataclass(frozen=True, slots=True)
class Alias:
    """Adjoining regions that start at `home`, mapped again at `address`. It holds no memory."""

    address: int
    """Where the second mapping starts."""
    bytes: int
    """Its size."""
    home: int
    """Where the first of the regions lies."""


@dataclass(frozen=True, slots=True)
class Holder:
    """The live blocks that share a tag."""

    tag: str
    """Their label, or empty."""
    bytes: int
    """Their requested sizes, added up."""
    blocks: int
    """How many they are."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A pool at one moment, from `Pool.snapshot`."""

    stats: Stats
    """The pool's figures."""
    blocks: list[Block]
    """Live, free and pending blocks, by address."""
    regions: list[Region]
    """The memory that the pool holds, by address."""
    holders: list[Holder]
    """Live bytes by tag, largest first."""
    aliases: list[Alias] = field(default_factory=list)
    """Second mappings of regions, by address."""
