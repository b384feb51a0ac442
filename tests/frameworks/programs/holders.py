"""A small training job: holders.py BATCH [VARIATION...]. It prints its true sizes."""

import json
import sys

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

batch, *variations = sys.argv[1:]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide = nn.Linear(256, 2048)
        self.narrow = nn.Linear(2048, 256)

    def block(self, x):
        return self.narrow(self.wide(x).tanh())  # forward

    def forward(self, x):
        if "checkpoint" in variations:
            return checkpoint(self.block, x, use_reentrant=False)
        return self.block(x)


model = Net()
if "mapped" in variations:
    torch.save(model.state_dict(), "weights.pt")
    model.load_state_dict(torch.load("weights.pt", mmap=True), assign=True)
optimizers = [torch.optim.AdamW(part.parameters()) for part in (model.wide, model.narrow)]
run = (
    torch.compile(model, backend="aot_eager", fullgraph=True) if "compiled" in variations else model
)
kept = []
for _ in range(6):
    x = torch.randn(int(batch), 32, 256)
    run(x).square().mean().backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
    if "leak" in variations:
        kept.append(run(x).mean())  # leak

state = [
    value for each in optimizers for values in each.state.values() for value in values.values()
]
sizes = {"parameters": model.parameters(), "optimizer": state}
print(json.dumps({kind: sum(each.nbytes for each in some) for kind, some in sizes.items()}))
