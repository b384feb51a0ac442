"""The framework steps of `make gpu-check`. They need a real GPU, and fail without one."""

import re

from launch import check_training, hooked_tests


def test_the_checks_that_the_stand_in_passes():
    hooked_tests("torch_cuda", "batch_finders", "torch_graphs")


def test_kernels_cudnn_compiled_graphs_and_cupy():
    result = hooked_tests("gpu_only", limit="cuda=1GiB")
    assert re.search(r"cuda:0: .*\n +torch: peak live", result.stderr)


def test_a_real_model_trains_to_the_same_bits(tmp_path):
    check_training("cuda", ["convolutional"], tmp_path)
