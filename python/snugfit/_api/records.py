"""What a pool reports about itself."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Stats:
    """A pool's figures, from `Pool.stats`.

    :ivar allocation_count: Requests served since the pool was made, but for empty ones.
    :ivar live_blocks: Blocks that are allocated and not yet freed.
    :ivar live_bytes: Their sizes, as they were requested.
    :ivar peak_live_bytes: The most that `live_bytes` has been.
    :ivar held_bytes: Memory taken from the device, whether or not it is in use.
    :ivar peak_held_bytes: The most that `held_bytes` has been.
    :ivar largest_allocation: The largest request served, in bytes.
    :ivar largest_free_block: The longest free run among the held bytes.
    :ivar limit_bytes: The most that the pool may hold.
    :ivar driver_calls: Calls to the driver that take, map or give back memory, failed ones too.
    :ivar host_waits: Times that a request blocked for queued work.
    :ivar failure_count: Requests refused as out of memory.
    """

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
    """A run of addresses in a `Snapshot`.

    :ivar address: Where it starts on the device.
    :ivar state: One of "live", "free" and "pending", which is freed but may still be used by queued
        work.
    :ivar requested_bytes: The size that was asked for, or 0 unless it is live.
    :ivar granted_bytes: The size with its padding.
    :ivar tag: Its label, or empty.
    :ivar max_bytes: The size that it has addresses for, or 0 if it reserved none.
    """

    address: int
    state: str
    requested_bytes: int
    granted_bytes: int
    tag: str
    max_bytes: int = 0


@dataclass(frozen=True, slots=True)
class Region:
    """Memory that the pool holds: a plain allocation or a mapped physical handle.

    :ivar address: Where it starts on the device.
    :ivar bytes: Its size.
    """

    address: int
    bytes: int


@dataclass(frozen=True, slots=True)
class Alias:
    """Adjoining regions that start at `home`, mapped again at `address`. It holds no memory.

    :ivar address: Where the second mapping starts.
    :ivar bytes: Its size.
    :ivar home: Where the first of the regions lies.
    """

    address: int
    bytes: int
    home: int


@dataclass(frozen=True, slots=True)
class Holder:
    """The live blocks that share a tag.

    :ivar tag: Their label, or empty.
    :ivar bytes: Their requested sizes, added up.
    :ivar blocks: How many they are.
    """

    tag: str
    bytes: int
    blocks: int


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A pool at one moment, from `Pool.snapshot`.

    :ivar stats: The pool's figures.
    :ivar blocks: Live, free and pending blocks, by address.
    :ivar regions: The memory that the pool holds, by address.
    :ivar holders: Live bytes by tag, largest first.
    :ivar aliases: Second mappings of regions, by address.
    """

    stats: Stats
    blocks: list[Block]
    regions: list[Region]
    holders: list[Holder]
    aliases: list[Alias] = field(default_factory=list)
