"""Trains with DistributedDataParallel, and writes down whose memory each process used."""

import json
import os
import sys
from pathlib import Path

import torch
from torch import distributed

import snugfit.hooks


def note(tensor, role, **more):
    pool = snugfit.hooks.shared_pool()
    live = {block.address for block in pool.snapshot().blocks if block.state == "live"}
    facts = {
        "role": role,
        "rank": int(os.environ["RANK"]),
        "on_snugfit": tensor.untyped_storage().data_ptr() in live,
        "limit": pool.stats().limit_bytes,
    }
    Path(sys.argv[1], f"{os.getpid()}.facts").write_text(json.dumps(facts | more))


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        sample = torch.full((32,), float(index + 100 * int(os.environ["RANK"]))) / 100
        note(sample, "worker")
        return sample


def main():
    distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 32))
    loader = torch.utils.data.DataLoader(
        Samples(), batch_size=4, num_workers=1, multiprocessing_context="spawn"
    )
    for batch in loader:
        model.zero_grad()
        model(batch).square().mean().backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.01 * parameter.grad
    note(model.module.weight, "rank", weights=model.module.weight.sum().item())
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
