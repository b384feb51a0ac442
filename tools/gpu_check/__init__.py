"""`make gpu-check`. What runs on the GPU's machine imports only the standard library."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
