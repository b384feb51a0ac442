import json
import re
import sys

import pytest
from launch import PROGRAMS, code, hooked_tests, run, snugfit_run


@pytest.mark.parametrize("onednn", [0, 1])
def test_tensorflow_on_the_shared_pool(onednn):
    summary = hooked_tests("tensorflow", env={"TF_ENABLE_ONEDNN_OPTS": onednn}).stderr
    assert "    tensorflow: peak live " in summary
    assert "some memory of tensorflow is not on snugfit" in summary.splitlines()[-1]


def test_a_keras_model_trains_to_the_same_loss_with_its_blocks_in_the_trace(tmp_path):
    program, trace = PROGRAMS / "keras_train.py", tmp_path / "run.csv"
    hooked = snugfit_run("--guard", "--trace", trace, program)
    losses = json.loads(hooked.stdout)
    assert losses == json.loads(run(sys.executable, program).stdout)
    assert losses[-1] < losses[0]
    assert "is not on snugfit" not in hooked.stderr
    assert re.search(r"tensorflow: peak live [\d.]+ MiB", hooked.stderr)
    assert re.search(r"^alloc,.*,tensorflow", trace.read_text(), re.MULTILINE)


def test_install_raises_where_tensorflow_would_abort_or_ignore_it():
    program = """
        import os, pytest, snugfit, tensorflow
        os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "True"
        with pytest.raises(snugfit.hooks.HookError, match="TF_CPU_ALLOCATOR_USE_BFC"):
            snugfit.tensorflow.install()
        del os.environ["TF_CPU_ALLOCATOR_USE_BFC"]
        tensorflow.ones(1)
        with pytest.raises(snugfit.hooks.HookError, match="before its first tensor"):
            snugfit.tensorflow.install()
        print(float(tensorflow.ones(1)[0]))
    """
    assert run(*code(program)).stdout == "1.0\n"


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
