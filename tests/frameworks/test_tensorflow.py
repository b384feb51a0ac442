import sys

from launch import PROGRAMS, run


def test_tensorflow_keeps_tensors_on_the_example_device(build):
    environment = {
        "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": build / "examples/tensorflow/libtensorflow_device.so",
        "SNUGFIT_CONF": "limit=64MiB",
    }
    result = run(sys.executable, PROGRAMS / "tensorflow_tensors.py", env=environment)
    assert result.stdout == "left 0\n"
    assert "snugfit: out of memory" in result.stderr


def test_a_bad_option_leaves_tensorflow_running_without_the_device(build):
    environment = {
        "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": build / "examples/tensorflow/libtensorflow_device.so",
        "SNUGFIT_CONF": "limt=64MiB",
    }
    program = "import tensorflow as tf; print(tf.Variable([1.0]).device)"
    result = run(sys.executable, "-c", program, env=environment)
    assert "CPU" in result.stdout
    assert "snugfit: SNUGFIT_CONF: unknown option 'limt'" in result.stderr
