"""Trains distilgpt2 on the CPU. Each line of input, "BATCH TOKENS", gives one step's seconds."""

import sys
import time

import torch
from transformers import AutoModelForCausalLM


def main() -> None:
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    optimiser = torch.optim.AdamW(model.parameters())
    for line in sys.stdin:
        tokens = torch.randint(model.config.vocab_size, [int(each) for each in line.split()])
        start = time.perf_counter()
        model(tokens, labels=tokens).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
