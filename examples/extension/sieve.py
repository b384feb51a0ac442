"""Counts primes, with working memory from the pool that the process's frameworks use."""

import snugfit  # First, since it loads the libsnugfit.so that _sieve is linked to.

# isort: split
import _sieve


def count_primes(below: int) -> int:
    count: int = _sieve.count_primes(snugfit.hooks.shared_pool("host").capsule(), below)
    return count
