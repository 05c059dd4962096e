"""Small models with known answers."""

import os
import subprocess
import sys

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from PIL import Image


def linear_model(weights, bias, shape, activation=None):
    model = keras.Sequential(
        [keras.Input(shape), layers.Flatten(), layers.Dense(len(bias), activation)]
    )
    model.set_weights([weights, bias])
    return model


def random_linear(shape=(4, 4, 1), classes=3, seed=0, scale=1.0, activation=None):
    """A linear model whose boundaries pass through mid-grey, with its weights and bias."""
    weights = scale * np.random.default_rng(seed).normal(size=(np.prod(shape), classes)).astype(
        "f4"
    )
    bias = -0.5 * weights.sum(axis=0)
    return linear_model(weights, bias, shape, activation), weights, bias


def grey_images(count, shape=(4, 4, 1), seed=1, spread=0.1):
    return (
        np.random.default_rng(seed)
        .uniform(0.5 - spread, 0.5 + spread, (count, *shape))
        .astype("f4")
    )


def labels_of(model, x):
    return np.argmax(model(x), axis=1)


def behind(model, *front):
    return keras.Sequential([keras.Input(model.input_shape[1:]), *front, model])


def outside_the_graph(function, images, classes):
    """`function(images)` as a black box, such as a call to another library."""
    outputs = tf.numpy_function(lambda x: np.asarray(function(x), "f4"), [images], tf.float32)
    return tf.ensure_shape(outputs, [None, classes])


def stripes(count, shape=(12, 16, 3), classes=2, seed=0):
    """uint8 images whose class is the position of a bright band."""
    random = np.random.default_rng(seed)
    y = np.arange(count) % classes
    x = random.integers(0, 90, (count, *shape))
    band = shape[0] // classes
    for image, label in zip(x, y, strict=True):
        image[label * band : (label + 1) * band] += 150
    return x.astype(np.uint8), y


def write_folder(root, x, y, names, suffix=".png"):
    for index, (image, label) in enumerate(zip(x, y, strict=True)):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.squeeze()).save(root / names[label] / f"{index}{suffix}")
    return root


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
