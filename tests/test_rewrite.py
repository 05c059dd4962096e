import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import grey_images, labels_of, random_linear
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

from ssc_ensemble import attacks
from ssc_ensemble.attacks import adapter
from ssc_ensemble.attacks.rewrite import _thin_convolution, rewrite
from ssc_ensemble.models.graph import flatten


@given(
    st.tuples(st.integers(5, 11), st.integers(5, 11)),
    st.tuples(st.integers(1, 5), st.integers(1, 5)),
    st.sampled_from([1, 2]),
    st.sampled_from(["same", "valid"]),
)
def test_blocked_convolution_and_its_gradient_equal_the_plain_ones(size, extent, stride, padding):
    random = np.random.default_rng(0)
    x, kernel = random.random((2, *size, 3), "f4"), random.random((*extent, 3, 2), "f4")

    @tf.function(autograph=False)
    def both_ways(x):
        outputs = (
            _thin_convolution(x, kernel, stride, padding),
            tf.nn.conv2d(x, kernel, stride, padding.upper()),
        )
        return outputs, [tf.gradients(output**2, x)[0] for output in outputs]

    for found, expected in both_ways(tf.constant(x)):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.fixture
def residual():
    images = keras.Input((9, 8, 3))
    stem = layers.Conv2D(4, 3, padding="same")(layers.RandomFlip()(images))
    inner = keras.Sequential(
        [
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.Conv2D(4, 3, padding="same", activation="relu"),
            layers.BatchNormalization(),
        ]
    )
    shared = layers.Conv2D(4, 1)
    top = layers.BatchNormalization()(shared(shared(stem + inner(stem))))
    top = layers.ReLU(6.0)(
        layers.BatchNormalization()(layers.MaxPooling2D()(layers.Conv2D(4, 1)(top)))
    )
    top = layers.Conv2D(5, top.shape[1:3])(top)
    model = keras.Model(images, layers.Dense(3)(layers.Dropout(0.5)(layers.Flatten()(top))))
    random = np.random.default_rng(0)
    for weight in model.weights:
        values = random.normal(size=weight.shape) / 2
        weight.assign(np.abs(values) + 0.1 if "variance" in weight.name else values)
    return model


def test_the_rewrite_is_shorter_equal_and_leaves_the_model_alone(residual):
    x, before = grey_images(5, (9, 8, 3), spread=0.5), residual.get_weights()
    graph = flatten(residual)
    cheap = rewrite(graph)
    assert len(cheap.steps) <= len(graph.steps) - 2
    np.testing.assert_allclose(
        cheap(tf.constant(x)), residual(x, training=False), rtol=1e-4, atol=1e-4
    )
    for old, new in zip(before, residual.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)


def test_a_wrong_rewrite_is_not_used(monkeypatch):
    model, other = random_linear()[0], random_linear(seed=5)[0]
    x = grey_images(3)
    expected = attacks.fgsm(model, x)
    monkeypatch.setattr(adapter, "rewrite", lambda _: flatten(other))
    np.testing.assert_array_equal(attacks.fgsm(model, x), expected)


def test_nothing_outlives_a_change_of_weights():
    model, other = random_linear()[0], random_linear(seed=5)[0]
    x = grey_images(3)
    attacks.fgsm(model, x)
    model.set_weights(other.get_weights())
    np.testing.assert_array_equal(attacks.fgsm(model, x), attacks.fgsm(other, x))


def test_subclassed_models_and_layers_run_as_they_are():
    inner, weights, bias = random_linear()

    class Negated(layers.Dense):
        def call(self, inputs):
            return -super().call(inputs)

    class Wrapper(keras.Model):
        def call(self, images):
            return keras.ops.softmax(inner(images))

    negated = keras.Sequential([keras.Input((4, 4, 1)), layers.Flatten(), Negated(3)])
    negated.set_weights([-weights, -bias])
    x = grey_images(3)
    for model in (negated, Wrapper()):
        np.testing.assert_array_equal(
            attacks.fgsm(model, x, labels_of(inner, x)), attacks.fgsm(inner, x)
        )
