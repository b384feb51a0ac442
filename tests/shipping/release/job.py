#!/usr/bin/env python3
"""Stands for a job under `snugfit run`: fails unless it is hooked, and prints its command."""

import sys
from pathlib import Path

import numpy as np

import snugfit

array = np.ones(1 << 20)
assert snugfit.hooks.usage("host")["numpy"].live_bytes >= array.nbytes
print(Path(sys.argv[0]).name, *sys.argv[1:])
