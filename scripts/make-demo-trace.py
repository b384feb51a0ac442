"""Records the trace that `snugfit demo` explains. Run it where the package is installed.

The workload is invented: a language-model server that admits a request only if its bytes fit.
The failure is the pool's own, with classic regions.
"""

import gzip
import random
import re
import tempfile
from pathlib import Path

import snugfit

MIB = 1 << 20
LAYERS = 16
STEPS = 1000
ADMITTED_BYTES = 15 << 30
CACHE_BYTES_PER_TOKEN = 128 << 10
WORKSPACE_BYTES_PER_TOKEN = 160 << 10
TARGET = Path(__file__).parent.parent / "python/snugfit/demo-trace.csv.gz"


def serve(pool: snugfit.Pool) -> None:
    chance = random.Random(1)
    running = [(STEPS, pool.allocate(256 * MIB, tag="weights")) for _ in range(LAYERS)]
    for step in range(STEPS):
        running = [(last_step, buffer) for last_step, buffer in running if last_step > step]
        tokens = 500 + int(chance.random() ** 2 * (4000 + 60 * step))
        cache, workspace = tokens * CACHE_BYTES_PER_TOKEN, tokens * WORKSPACE_BYTES_PER_TOKEN
        if step % 2 == 0 and pool.stats().live_bytes + cache + workspace <= ADMITTED_BYTES:
            with pool.allocate(workspace, tag="prefill workspace"):
                tag = f"KV cache, {'long' if tokens > 4000 else 'short'} prompts"
                last_step = step + 5 + int(chance.random() * 70)
                running.append((last_step, pool.allocate(cache, tag=tag)))
        with pool.allocate((1 + len(running) - LAYERS) * 8 * MIB, tag="decode activations"):
            pass
    raise SystemExit("the workload no longer fails")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        pool = snugfit.Pool("simulated", "16GiB", trace=f"{folder}/t.csv", options="mode=regions")
        try:
            serve(pool)
        except snugfit.OutOfMemoryError as error:
            print(error)
            # The note that names the job differs at each run.
            rows = re.sub(rb"note,.*,job=.*\n", b"", pool.close_trace().read_bytes())
            TARGET.write_bytes(gzip.compress(rows, mtime=0))


if __name__ == "__main__":
    main()
