"""For the tests in this folder, which pytest runs under `snugfit run --limit 256MiB`."""

import snugfit.hooks

MIB = 1 << 20
LIMIT = 256 * MIB


def tag_at(address, device="host"):
    """The tag of the pool's live block at an address, or None if it has none there."""
    blocks = snugfit.hooks.shared_pool(device).snapshot().blocks
    return next((b.tag for b in blocks if b.address == address and b.state == "live"), None)


def live_bytes(framework, device="host"):
    return snugfit.hooks.usage(device)[framework].live_bytes
