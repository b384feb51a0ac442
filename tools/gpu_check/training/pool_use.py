"""What a worker's timed steps asked of the driver, by its snugfit pool's account."""

import snugfit.hooks
from gpu_check.training.contenders import MOVING


class PoolUse:
    def __init__(self, allocator: str, device: str) -> None:
        self._pool = snugfit.hooks.shared_pool("host" if device == "cpu" else device)
        self._may_have_views = allocator != MOVING
        self._start = self._pool.stats()

    def start(self) -> None:
        self._start = self._pool.stats()

    def since_the_start(self) -> dict[str, int]:
        """Fields of a Measurement."""
        now = self._pool.snapshot()
        if now.aliases and not self._may_have_views:
            raise RuntimeError(f"asked for the allocator {MOVING}, and got views")
        return {
            "driver_calls": now.stats.driver_calls - self._start.driver_calls,
            "host_waits": now.stats.host_waits - self._start.host_waits,
            "alias_bytes": sum(alias.bytes for alias in now.aliases),
        }
