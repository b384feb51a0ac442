"""Records the trace that `snugfit demo` explains. Run it where the package is installed.

The workload is invented: the tensors of a transformer that is fine-tuned on sequences of varying
length. The failure is the pool's own, in its mode of classic regions.
"""

import gzip
import random
import tempfile
from pathlib import Path

import snugfit

LAYERS, WIDTH, VOCABULARY, BATCH = 12, 2048, 128_000, 4
PARAMETERS_PER_LAYER = 12 * WIDTH * WIDTH
TARGET = Path(__file__).parent.parent / "python/snugfit/demo-trace.csv.gz"


def train(pool: snugfit.Pool) -> None:
    def tensor(tag: str, elements: int, bytes_each: int = 2) -> snugfit.Buffer:
        return pool.allocate(elements * bytes_each, tag=tag)

    lengths = random.Random(1)
    kept = [tensor("weights", PARAMETERS_PER_LAYER) for _ in range(LAYERS)]
    kept.append(tensor("weights", VOCABULARY * WIDTH))
    for step in range(100):
        length = 300 + int(lengths.random() * (500 + 100 * step))
        tokens = BATCH * length
        saved = []
        for _ in range(LAYERS):
            saved.append([tensor("attention activations", 4 * tokens * WIDTH)])
            with tensor("attention scores", 16 * tokens * length):
                saved[-1].append(tensor("attention activations", tokens * WIDTH))
            saved[-1].append(tensor("MLP activations", 8 * tokens * WIDTH))
        with tensor("logits", tokens * VOCABULARY), tensor("loss", tokens * VOCABULARY, 4):
            pass
        gradients = []
        while saved:
            with tensor("backward workspace", 4 * tokens * WIDTH):
                gradients.append(tensor("gradients", PARAMETERS_PER_LAYER))
            saved.pop()
        if step == 0:
            kept += [tensor("optimizer state", PARAMETERS_PER_LAYER, 8) for _ in range(LAYERS)]
        gradients.clear()
    raise SystemExit("the workload no longer fails")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        pool = snugfit.Pool("simulated", "16GiB", trace=f"{folder}/t.csv", options="mode=regions")
        try:
            train(pool)
        except snugfit.OutOfMemoryError as error:
            print(error)
            TARGET.write_bytes(gzip.compress(pool.close_trace().read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
