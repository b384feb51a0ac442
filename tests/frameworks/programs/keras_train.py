"""Trains a small convolutional network, and prints each epoch's loss."""

import json

import keras
import numpy
import tensorflow

keras.utils.set_random_seed(0)
tensorflow.config.experimental.enable_op_determinism()
images = numpy.random.rand(128, 32, 32, 3).astype("float32")
labels = (images[:, :8].mean(axis=(1, 2, 3)) > 0.5).astype("int32")
layers = keras.layers
model = keras.Sequential(
    [
        layers.Input(images.shape[1:]),
        layers.Conv2D(16, 3, activation="relu"),
        layers.BatchNormalization(),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dropout(0.1),
        layers.Dense(2, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy")
print(json.dumps(model.fit(images, labels, epochs=4, verbose=0).history["loss"]))
