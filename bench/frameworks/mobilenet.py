"""Trains MobileNetV2 on the CPU for a few steps, and prints what that cost as JSON."""

import json
import sys
import time

import torch
import torchvision
from footprint import footprint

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

    result = {
        "seconds": seconds[WARM_UP_STEPS:],
        "cpu_seconds": cpu_seconds[WARM_UP_STEPS:],
        "result": loss.item(),
        "setting": f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads",
    }
    print(json.dumps(result | footprint()))


if __name__ == "__main__":
    main(int(sys.argv[1]))
