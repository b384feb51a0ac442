"""Where `make test-release` has put what these tests need."""

from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
MANUALS = ROOT / "build/test-release/manuals"
INSTALLED = ROOT / "build/test-release/installed"
PYTHON_VENV = ROOT / "build/python-venv"
BUILD = ROOT / "build/dev"
STAND_IN_DRIVER = BUILD / "cuda-stand-in"
STAND_IN_RUNTIME = STAND_IN_DRIVER / "libcuda_runtime_stand_in.so"
