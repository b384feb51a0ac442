"""Uses the example device, under a limit of 64 MiB."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

MIB = 1 << 20
DEVICE = "/device:SNUGFIT:0"

live_bytes = ctypes.CDLL(
    os.environ["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"]
).snugfit_tensorflow_live_bytes
live_bytes.restype = ctypes.c_size_t


def on_device(values):
    with tf.device(DEVICE):
        return tf.identity(tf.constant(values))


def filled(mib, value):
    return on_device(np.full(mib * MIB // 4, value, np.float32))


assert len(tf.config.list_physical_devices("SNUGFIT")) == 1
start = live_bytes()

values = np.random.default_rng(0).random(1000, np.float32)
tensor = on_device(values)
assert tensor.backing_device.endswith(DEVICE)
assert live_bytes() == start + values.nbytes
assert (tensor.numpy() == values).all()

with tf.device(DEVICE):
    variable = tf.Variable(values)
variable.assign(values * 2)
assert (variable.numpy() == values * 2).all()
del tensor, variable

with ThreadPoolExecutor(4) as threads:
    copies = threads.map(lambda n: on_device(np.full(n, n, np.float32)).numpy(), range(1, 200))
    assert all((copy == len(copy)).all() for copy in copies)

# Holes that add up to the request are enough, where TensorFlow's own pool would fail.
kept = [filled(8, number) for number in range(7)][::2]
large = filled(24, 9)
assert [float(np.mean(tensor)) for tensor in (*kept, large)] == [0, 2, 4, 6, 9]

with pytest.raises(tf.errors.InternalError):
    filled(24, 1)
del large
assert np.mean(filled(24, 1)) == 1

del kept
print("left", live_bytes() - start)
