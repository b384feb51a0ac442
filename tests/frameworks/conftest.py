"""`make test-frameworks` installs the frameworks, builds the native helpers and names both here."""

import os
from pathlib import Path

import pytest

collect_ignore = ["hooked"]  # They run in a process of their own, under the hooks.


def pytest_addoption(parser):
    parser.addoption("--oldest-torch", help="a folder that holds the oldest supported PyTorch")
    parser.addoption("--build", help="the CMake build folder with the stand-ins and the example")


def pytest_collection_modifyitems(items):
    # The long tests first, so that parallel workers end together.
    items.sort(key=lambda item: item.path.name not in ("test_tensorflow.py", "test_torch.py"))


def required_path(request, option):
    path = request.config.getoption(option)
    assert path, f"{option} is missing: run these tests with make test-frameworks"
    return Path(path).absolute()


@pytest.fixture
def build(request):
    return required_path(request, "--build")


@pytest.fixture(params=["newest", "oldest"])
def torch_release(request):
    """The environment that selects a release of PyTorch."""
    if request.param == "newest":
        return {}
    oldest = required_path(request, "--oldest-torch")
    assert (oldest / "torch").is_dir()
    return {"PYTHONPATH": os.pathsep.join([str(oldest), os.environ["PYTHONPATH"]])}


@pytest.fixture
def stand_in_gpus(build):
    """The environment that gives PyTorch two stand-in GPUs."""
    folder = build / "cuda-stand-in"
    runtime = folder / "libcuda_runtime_stand_in.so"
    assert runtime.exists()
    return {"LD_PRELOAD": str(runtime), "LD_LIBRARY_PATH": str(folder)}
