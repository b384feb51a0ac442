"""These run kernels, so they need a real GPU. The limit is 1 GiB here."""

import pytest
import torch

import snugfit

pytestmark = pytest.mark.usefixtures("clean_gpu")


def test_cudnn_benchmarking():
    images, kernels = torch.ones(8, 16, 64, 64).cuda(), torch.ones(16, 16, 3, 3).cuda()
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        output = torch.nn.functional.conv2d(images, kernels)
    torch.testing.assert_close(output, torch.full_like(output, 144))


def test_a_workspace_from_inside_a_group_serves_work_outside_it():
    outside, before = torch.ones(256, 256).cuda(), torch.cuda.memory_allocated()
    with torch.cuda.stream(torch.cuda.Stream()):  # Each stream has its own workspaces.
        with snugfit.torch.group("products") as group:
            product = torch.nn.functional.linear(outside @ outside, outside, outside[0])
        group.sleep()
        # Checked first, as a sleeping workspace would be an illegal access.
        awake = sum(segment["allocated_size"] for segment in torch.cuda.memory_snapshot())
        assert awake == torch.cuda.memory_allocated() - product.nbytes >= before
        assert (outside @ outside)[0, 0] == 256
        group.wake()
        assert product[0, 0] == 256 * 256 + 1


def test_training_with_compiled_graphs():
    def losses(prepare):
        torch.manual_seed(0)
        layers = torch.nn.Linear(256, 256), torch.nn.Tanh(), torch.nn.Linear(256, 1)
        model = torch.nn.Sequential(*layers).cuda()
        optimiser, forward = torch.optim.SGD(model.parameters(), lr=0.01), prepare(model)
        for batch in [32] * 4 + [48] * 4 + [32, 48]:
            optimiser.zero_grad()
            loss = forward(torch.randn(batch, 256).cuda()).square().mean()
            loss.backward()
            optimiser.step()
            yield loss.item()

    graphed = list(losses(lambda model: torch.compile(model, mode="reduce-overhead")))
    assert graphed == pytest.approx(list(losses(lambda model: model)), rel=1e-3)
    assert any(segment["segment_pool_id"] != (0, 0) for segment in torch.cuda.memory_snapshot())
