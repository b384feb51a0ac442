"""Time and peak resident memory of all-MiniLM-L6-v2 in ONNX Runtime, with and without its arena."""

import argparse
from pathlib import Path

from contest import contest, print_table
from huggingface_hub import hf_hub_download

WORKLOAD = Path(__file__).with_name("minilm.py")
ARENA = "ONNX Runtime's arena"
# The allocator beneath, and whether the session asks for its arena.
ENTRIES = {
    ARENA: ("glibc", 1),
    "Arena off, glibc": ("glibc", 0),
    "Arena off, tcmalloc": ("tcmalloc", 0),
    "snugfit": ("snugfit", 1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="of the session")
    parser.add_argument("--batch", type=int, default=6, help="the most sentences in a batch")
    parser.add_argument("--runs", type=int, default=200, help="inferences in each process")
    parser.add_argument("--seed", type=int, default=0, help="of the shapes")
    parser.add_argument("--rounds", type=int, default=2, help="processes for each allocator")
    given = parser.parse_args()

    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    numbers = (given.threads, given.batch, given.runs, given.seed)
    entries = {
        name: (allocator, [WORKLOAD, model, has_arena, *numbers])
        for name, (allocator, has_arena) in ENTRIES.items()
    }
    figures = contest(entries, given.rounds)
    ours, arena = figures["snugfit"], figures[ARENA]
    print(f"all-MiniLM-L6-v2, batches of 1 to {given.batch}, {ours.setting}; equal outputs\n")
    print_table(figures, "Inference")
    memory, time = ours.peak_bytes / arena.peak_bytes, ours.seconds / arena.seconds
    print(f"snugfit takes {memory:.3f}x the arena's memory, and {time:.3f}x its time.")


if __name__ == "__main__":
    main()
