"""Trains real models for a few steps and prints each loss exactly. It knows nothing of snugfit."""

import hashlib
import sys

import torch


def convolutional():
    import torchvision

    model = torchvision.models.resnet18(num_classes=10)

    def loss(size):
        images, labels = torch.randn(4, 3, size, size), torch.randint(10, (4,))
        scores = torch.log_softmax(model(images), dim=1)
        return -(scores * torch.eye(10)[labels]).sum()

    return model, map(loss, (64, 96, 48))


def distilgpt2():
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

    def loss(length):
        tokens = torch.randint(model.config.vocab_size, (2, length))
        return model(tokens, labels=tokens).loss

    return model, map(loss, (24, 57, 9))


def main(*names):
    for name in names:
        torch.manual_seed(0)
        model, losses = globals()[name]()
        optimiser = torch.optim.SGD(model.train().parameters(), lr=1e-3)
        for loss in losses:
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            print(name, "loss", loss.item().hex())
        digest = hashlib.sha1()
        for parameter in model.parameters():
            digest.update(parameter.detach().numpy())
        print(name, "weights", digest.hexdigest())


if __name__ == "__main__":
    main(*sys.argv[1:])
