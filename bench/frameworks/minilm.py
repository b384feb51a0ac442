"""Runs all-MiniLM-L6-v2 on batches of varying shape, and prints what that cost as JSON."""

import hashlib
import json
import sys
import time

import numpy
import onnxruntime
from footprint import footprint

LENGTHS = (16, 512)


def main(model: str, has_arena: int, threads: int, most_rows: int, runs: int, seed: int) -> None:
    options = onnxruntime.SessionOptions()
    options.enable_cpu_mem_arena = bool(has_arena)
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    random = numpy.random.default_rng(seed)
    outputs = hashlib.sha256()
    seconds = cpu_seconds = 0.0
    for _ in range(runs):
        shape = random.integers((1, LENGTHS[0]), (most_rows, LENGTHS[1]), endpoint=True)
        inputs = {
            "input_ids": random.integers(1000, 30000, shape),
            "attention_mask": numpy.ones(shape, numpy.int64),
            "token_type_ids": numpy.zeros(shape, numpy.int64),
        }
        start, cpu_start = time.perf_counter(), time.process_time()
        (states,) = session.run(None, inputs)
        seconds += time.perf_counter() - start
        cpu_seconds += time.process_time() - cpu_start
        outputs.update(states)

    # The shapes differ, so only the mean over all of them compares with another process's.
    result = {
        "seconds": [seconds / runs],
        "cpu_seconds": [cpu_seconds / runs],
        "result": outputs.hexdigest(),
        "setting": f"ONNX Runtime {onnxruntime.__version__}",
    }
    print(json.dumps(result | footprint()))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
