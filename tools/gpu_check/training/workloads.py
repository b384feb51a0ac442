"""The models, each built from a configuration with random weights: at toy size on the CPU."""

import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch


class Workload(ABC):
    steps = 3  # In one pass.
    autocast = True
    steps_ahead: int | None = None

    @abstractmethod
    def build(self, exact: bool) -> Any: ...

    @abstractmethod
    def loss(self, model: Any, batch: int, step: int) -> Any: ...


class Transformer(Workload):
    def __init__(self, device: str, lengths: Sequence[int]) -> None:
        from transformers import LlamaConfig, LlamaForCausalLM

        self._configure, self._make = LlamaConfig, LlamaForCausalLM
        self._device = device
        self._lengths = lengths
        self.steps = len(lengths)

    def build(self, exact: bool) -> Any:
        full, toy = (768, 8, 12, 16384), (48, 1, 2, 512)
        width, layers, heads, words = full if self._device == "cuda" else toy
        config = self._configure(
            hidden_size=width,
            intermediate_size=width * 8 // 3,
            num_hidden_layers=layers,
            num_attention_heads=heads,
            vocab_size=words,
            # Without a cache, transformers makes the host wait for the GPU in every step.
            use_cache=True,
            # The fused kernels' backward passes add in no fixed order.
            attn_implementation="eager" if exact else "sdpa",
        )
        with torch.device(self._device):
            return self._make(config)

    def loss(self, model: Any, batch: int, step: int) -> Any:
        shape = batch, self._lengths[step]
        tokens = torch.randint(model.config.vocab_size, shape, device=self._device)
        return model(tokens, labels=tokens).loss


class Convnet(Workload):
    CLASSES = 100

    def __init__(self, device: str) -> None:
        from torchvision.models import get_model

        self._make = get_model
        self._device = device
        toy = "mobilenet_v2", {"inverted_residual_setting": [[1, 8, 1, 2]]}, 16
        self._name, self._config, self._side = ("resnet50", {}, 224) if device == "cuda" else toy

    def build(self, exact: bool) -> Any:
        with torch.device(self._device):
            return self._make(self._name, num_classes=self.CLASSES, **self._config)

    def loss(self, model: Any, batch: int, step: int) -> Any:
        images = torch.randn(batch, 3, self._side, self._side, device=self._device)
        labels = torch.randint(self.CLASSES, (batch,), device=self._device)
        return torch.nn.functional.cross_entropy(model(images), labels)


class Sharded(Workload):
    """One rank of eight under FSDP2. The `fake` process group sends nothing, so one GPU serves."""

    RANKS = 8
    # About a fifth of a second, and under one at a GPU's slowest clock.
    STALL_CYCLES = 300_000_000
    # It would keep a whole copy of every layer's weights, which sharding is there to avoid.
    autocast = False

    def __init__(self, device: str) -> None:
        from torch.distributed.fsdp import fully_shard
        from torch.testing._internal.distributed.fake_pg import FakeStore

        torch.distributed.init_process_group(
            "fake", store=FakeStore(), rank=0, world_size=self.RANKS
        )
        self._shard = fully_shard
        self._device = device
        self._layers, self._width = (24, 4096) if device == "cuda" else (4, 512)

    def build(self, exact: bool) -> Any:
        mesh = torch.distributed.device_mesh.init_device_mesh(self._device, (self.RANKS,))
        # On no device, or the whole model would set the peak before it was sharded.
        with torch.device("meta"):
            layers = [
                torch.nn.Linear(self._width, self._width, bias=False) for _ in range(self._layers)
            ]
        model = torch.nn.Sequential(*layers)
        for module in (*layers, model):
            self._shard(module, mesh=mesh)
        model.to_empty(device=self._device)
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.to_local().normal_(std=self._width**-0.5)
        return model

    def loss(self, model: Any, batch: int, step: int) -> Any:
        inputs = torch.randn(batch, self._width, device=self._device)
        if self._device != "cuda":
            return model(inputs).square().mean()
        torch.cuda.synchronize()
        torch.cuda._sleep(self.STALL_CYCLES)  # Real layers are slow enough to have this effect.
        stall_ended = torch.cuda.current_stream().record_event()
        outputs = model(inputs)
        self.steps_ahead = (self.steps_ahead or 0) + (not stall_ended.query())
        return outputs.square().mean()


def make_workload(name: str, device: str) -> Workload:
    longest, steps = (256, 12) if device == "cuda" else (32, 4)
    if name == "transformer":
        return Transformer(device, [longest // 2] * 3)
    if name == "varying-transformer":
        lengths = random.Random(0).sample(range(longest // 8, longest), steps)
        # The longest goes last, so that one pass meets it with the optimiser's state in place.
        lengths.sort(key=max(lengths).__eq__)
        return Transformer(device, lengths)
    return Convnet(device) if name == "convnet" else Sharded(device)
