"""Trains MobileNetV2 on the CPU for a few steps, and prints what that cost as JSON."""

import json
import re
import sys
import time
from pathlib import Path

import torch
import torchvision

BATCH = 16
WARM_UP_STEPS = 2


def main(steps: int) -> None:
    torch.manual_seed(0)
    model = torchvision.models.mobilenet_v2()
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    images, labels = torch.randn(BATCH, 3, 224, 224), torch.randint(1000, (BATCH,))

    seconds, cpu_seconds = [], []
    for _ in range(WARM_UP_STEPS + steps):
        start, cpu_start = time.perf_counter(), time.process_time()
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()
        seconds.append(time.perf_counter() - start)
        cpu_seconds.append(time.process_time() - cpu_start)

    peak_kib = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    libraries = Path("/proc/self/maps").read_text()
    result = {
        "seconds": seconds[WARM_UP_STEPS:],
        "cpu_seconds": cpu_seconds[WARM_UP_STEPS:],
        "peak_bytes": int(peak_kib) * 1024,
        "loss": loss.item(),
        "loaded": [
            name for name in ("jemalloc", "tcmalloc", "snugfit") if f"/lib{name}" in libraries
        ],
        "setting": f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads",
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(int(sys.argv[1]))
