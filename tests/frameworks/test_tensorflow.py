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
