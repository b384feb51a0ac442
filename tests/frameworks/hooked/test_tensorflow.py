import gc
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import tensorflow as tf
from checks import LIMIT, MIB, live_bytes

import snugfit

FLOATS = LIMIT // 4
"""As many as fill the pool."""


@pytest.fixture(autouse=True)
def goes_on():
    yield
    gc.collect()
    assert tf.ones(FLOATS // 2)[-1] == 1


def convolve():
    return tf.nn.conv2d(tf.ones([4, 256, 256, 1]), tf.ones([1, 1, 1, 256]), 1, "SAME")


def first_batch(batching):
    return next(iter(batching(tf.data.Dataset.from_tensors(tf.ones(FLOATS // 64)).repeat())))


def tile(**options):
    return tf.function(lambda one: tf.tile(one, [FLOATS]) + one, **options)(tf.ones(1))


def in_a_session():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        return session.run(tf.random.uniform([FLOATS]))


@pytest.mark.parametrize(
    "request_too_much",
    [
        lambda: tf.ones(FLOATS),
        lambda: ThreadPoolExecutor(1).submit(tf.ones, FLOATS).result(),
        lambda: tf.ones([FLOATS // 1024, 1]) @ tf.ones([1, 1024]),
        tile,
        in_a_session,
        lambda: first_batch(lambda rows: rows.batch(65)),
        lambda: first_batch(lambda rows: rows.map(tf.identity, 2).batch(65).prefetch(2)),
        lambda: tile(jit_compile=True),
        # TensorFlow would not survive a null for these.
        convolve,
        tf.function(convolve),
        lambda: first_batch(lambda rows: rows.take(65).padded_batch(65)),
    ],
)
def test_passing_the_limit_raises_its_own_error_with_our_explanation(request_too_much):
    with pytest.raises(tf.errors.ResourceExhaustedError, match="snugfit: out of memory") as refusal:
        request_too_much()
    assert "limit 256.00 MiB" in refusal.value.message


def test_what_could_not_be_refused_counts_against_later_requests():
    pool = snugfit.hooks.shared_pool()
    with pool.allocate(pool.available_bytes() - 2 * MIB):
        outside = tf.constant([1.0] * (2 * MIB))
    with pytest.raises(tf.errors.ResourceExhaustedError, match=r"Such tensors now take 8\.00 MiB"):
        tf.ones(FLOATS - MIB - MIB // 2)
    assert outside[-1] == 1
    del outside
    assert tf.ones(FLOATS - MIB - MIB // 2).shape


def test_it_takes_turns_with_numpy():
    for _ in range(2):
        tensor = tf.ones(FLOATS * 3 // 4)
        with pytest.raises(MemoryError, match=": tensorflow"):
            numpy.ones(FLOATS // 2, numpy.float32)
        del tensor
        assert numpy.ones(FLOATS * 3 // 4, numpy.float32).all()


def test_memory_info_is_its_own_and_a_reset_leaves_the_summarys_peak():
    tf.ones(16 * MIB)
    tf.config.experimental.reset_memory_stats("CPU:0")
    tf.ones(MIB)
    info = tf.config.experimental.get_memory_info("CPU:0")
    assert info["current"] == live_bytes("tensorflow")
    assert 4 * MIB <= info["peak"] - info["current"] < 5 * MIB
    assert snugfit.hooks.usage()["tensorflow"].peak_live_bytes >= 64 * MIB


def test_strings_empty_tensors_and_the_users_tag():
    with snugfit.tag("words"):
        words = tf.fill([1000], "word" * 20)
    assert tf.strings.length(words)[-1] == 80
    assert tf.reduce_sum(tf.ones([0, 3])) == 0
    assert "words" in [holder.tag for holder in snugfit.hooks.shared_pool().holders()]
