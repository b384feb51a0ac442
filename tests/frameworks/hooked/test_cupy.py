"""CuPy runs kernels, so this needs a real GPU. The limit is 1 GiB here."""

import runpy
from pathlib import Path

import cupy
import pytest
import torch
from checks import MIB, tag_at

pytestmark = pytest.mark.usefixtures("clean_gpu")

CUPY_EXAMPLE = Path(__file__).parents[3] / "examples/cupy/cupy_on_snugfit.py"


def test_cupy_shares_the_pool():
    runpy.run_path(str(CUPY_EXAMPLE))
    array = cupy.ones(600 * MIB, cupy.uint8)
    assert tag_at(array.data.ptr, "cuda:0") == "cupy"
    assert int(array.sum()) == array.size
    with pytest.raises(torch.OutOfMemoryError, match="cupy"):
        torch.empty(600 * MIB, dtype=torch.uint8, device="cuda")
    del array
    assert torch.ones(600 * MIB, dtype=torch.uint8, device="cuda").all()
