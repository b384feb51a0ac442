import contextlib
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
        lambda: first_batch(lambda rows: rows.take(65).padded_batch(65))[0] + 1,
    ],
)
def test_passing_the_limit_raises_its_own_error_with_our_explanation(request_too_much):
    with pytest.raises(tf.errors.ResourceExhaustedError, match="snugfit: out of memory") as refusal:
        request_too_much()
    assert "limit 256.00 MiB" in refusal.value.message


def test_what_could_not_be_refused_fails_one_later_request():
    pool = snugfit.hooks.shared_pool()
    with pool.allocate(pool.available_bytes() - 2 * MIB):
        outside = tf.constant([1.0] * (2 * MIB))
    with pytest.raises(tf.errors.ResourceExhaustedError, match=r"(?s)8\.00 MiB.*so this one is"):
        tf.ones(FLOATS - MIB - MIB // 2)
    assert tf.ones(FLOATS - MIB - MIB // 2)[-1] == outside[-1]


def test_keras_can_halve_its_batch_until_it_fits():
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [layers.Conv2D(64, 3), layers.BatchNormalization(), layers.GlobalAveragePooling2D()]
    )
    model.compile("adam", "mse")
    outcomes = []
    for batch in (400, 200, 16):
        try:
            model.fit(tf.ones([batch, 64, 64, 3]), tf.ones([batch, 64]), batch, verbose=0)
            outcomes.append("fits")
        except tf.errors.ResourceExhaustedError as error:
            outcomes.append("snugfit: out of memory" in error.message)
    assert outcomes == [True, True, "fits"]


def test_an_operation_that_took_effect_is_not_blamed_for_another_threads():
    counter, counted = tf.Variable(0), 0
    with ThreadPoolExecutor(1) as thread:
        refusals = [thread.submit(convolve) for _ in range(3)]
        while not refusals[-1].done():
            with contextlib.suppress(tf.errors.ResourceExhaustedError):
                counter.assign_add(1, read_value=False)
                counted += 1
    assert counter == counted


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
