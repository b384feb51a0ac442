import ctypes
import gc

import pytest


def pytest_addoption(parser):
    parser.addoption("--seeds", default="0-149", help="of the random programs: N, or FIRST-LAST")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps PyTorch's own objects out of every collection, which they would slow."""
    gc.disable()
    result = yield
    gc.freeze()
    gc.enable()
    return result


def pytest_unconfigure():
    gc.unfreeze()  # The exit should free what a program's would.


@pytest.fixture
def seeds(request):
    first, _, last = request.config.getoption("--seeds").partition("-")
    return range(int(first), int(last or first) + 1)


@pytest.fixture
def stand_in():
    """The stand-in driver's controls, or None on a real GPU."""
    process = ctypes.CDLL(None)
    if not hasattr(process, "stand_in_calls"):
        return None
    for name in ("stand_in_calls", "stand_in_device_bytes", "stand_in_take_violations"):
        getattr(process, name).restype = ctypes.c_uint64
    return process


@pytest.fixture
def clean_gpu(stand_in):
    """Starts with an empty cache, and fails a test that broke the driver's contract."""
    import torch

    torch.cuda.init()
    gc.collect()
    torch.cuda.empty_cache()
    yield
    torch.cuda.synchronize()
    assert stand_in is None or stand_in.stand_in_take_violations() == 0


@pytest.fixture
def stall(clean_gpu, stand_in):
    """Holds a stream's later work back: until the host waits for it, or on a GPU for a moment."""
    from stalls import Stalls

    stalls = Stalls(stand_in, gpu_cycles=500_000_000)
    yield stalls.stall
    stalls.resume_all()
