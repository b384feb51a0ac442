"""Where things lie in this checkout."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
STAND_IN = ROOT / "build/dev/cuda-stand-in"
