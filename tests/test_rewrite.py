from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import grey_images, labels_of, random_linear
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

import ssc_ensemble as ssc
from ssc_ensemble import attacks
from ssc_ensemble.attacks.rewrite import checking, convolutions
from ssc_ensemble.attacks.rewrite.convolutions import convolution
from ssc_ensemble.attacks.rewrite.folding import fold
from ssc_ensemble.models.graph import flatten
from ssc_ensemble.models.interface import Head

narrow_vgg = partial(ssc.models.vgg, width=1 / 8)


def both_ways(shape, kernel_shape, strides, padding, positive=False):
    """Check a convolution and its gradient against TensorFlow's, and return the ops it used.

    Under a `positive` kernel nothing cancels, so each value is held to its own size.
    """
    random = np.random.default_rng(0)
    draw = random.random if positive else random.standard_normal
    x, kernel = random.random((2, *shape), "f4"), draw(kernel_shape).astype("f4")
    cheap = convolution(kernel, shape, strides, padding)

    @tf.function(autograph=False)
    def run(x):
        outputs = cheap(x), tf.nn.conv2d(x, kernel, strides, padding.upper())
        return outputs, [tf.gradients(output**2, x)[0] for output in outputs]

    traced = run.get_concrete_function(tf.constant(x))
    for found, expected in traced(tf.constant(x)):
        np.testing.assert_allclose(found, expected, atol=5e-5 * np.abs(expected).max())
        if positive:
            np.testing.assert_allclose(found, expected, rtol=1e-5)
    return {op.type for op in traced.graph.get_operations()}


@given(
    st.tuples(st.integers(5, 11), st.integers(5, 11)),
    st.tuples(st.integers(1, 5), st.integers(1, 5)),
    st.tuples(st.integers(1, 4), st.integers(1, 4)),
    st.sampled_from(["same", "valid"]),
    st.sampled_from([1, 1, 64]),
)
def test_every_convolution_and_its_gradient_equal_the_plain_ones(
    size, extent, strides, padding, channels
):
    both_ways((*size, channels), (*extent, channels, 2 * channels), strides, padding)
    both_ways((*size, 1), (*extent, 1, 2), strides, padding, positive=True)


@pytest.mark.parametrize(
    ("size", "extent", "strides", "padding"),
    [
        ((14, 14), (6, 6), (2, 2), "valid"),
        ((4, 5), (3, 3), (1, 1), "same"),
        ((2, 2), (3, 3), (1, 1), "same"),
        ((12, 6), (5, 3), (2, 1), "valid"),
        ((8, 8), (6, 6), (2, 2), "same"),
    ],
)
def test_small_wide_feature_maps_take_winograds_form(size, extent, strides, padding):
    assert "BatchMatMulV2" in both_ways((*size, 128), (*extent, 128, 128), strides, padding)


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
    cheap = fold(graph)
    assert len(cheap.steps) <= len(graph.steps) - 2
    np.testing.assert_allclose(
        cheap(tf.constant(x)), residual(x, training=False), rtol=1e-4, atol=1e-4
    )
    for old, new in zip(before, residual.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)


@pytest.mark.parametrize(
    "pads, options, steps",
    [(1, {}, 1), (2, {}, 2), (1, {"strides": 2}, 2), (1, {"padding": "same"}, 2)],
)
def test_explicit_padding_is_merged_only_where_it_means_same(pads, options, steps):
    conv = layers.Conv2D(2, 3, **options)
    model = keras.Sequential([keras.Input((4, 4, 1)), layers.ZeroPadding2D(pads), conv])
    x, cheap = grey_images(3), fold(flatten(model))
    assert len(cheap.steps) == steps
    np.testing.assert_allclose(cheap(tf.constant(x)), model(x), atol=1e-6)


def test_a_wrong_rewrite_is_not_used(monkeypatch):
    model, other = random_linear()[0], random_linear(seed=5)[0]
    x = grey_images(3)
    expected = attacks.fgsm(model, x)
    monkeypatch.setattr(checking, "fold", lambda _: flatten(other))
    np.testing.assert_array_equal(attacks.fgsm(model, x), expected)


def true_gradient(model, x, y):
    images = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(images)
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(images))
    return tape.gradient(loss, images).numpy()


@pytest.mark.parametrize("build", [ssc.models.small_cnn, ssc.models.ssc_cnn, narrow_vgg])
def test_the_papers_networks_are_rewritten_and_keep_their_gradient(build):
    model = build()
    x, y = grey_images(4, model.input_shape[1:], spread=0.5), np.arange(4)
    graph = checking.cheapest_graph(model, Head(10, False), tf.constant(x))
    assert any(step.rewritten for step in graph.steps)
    expected = true_gradient(model, x, y)
    assert np.linalg.norm(true_gradient(graph, x, y) - expected) < 1e-2 * np.linalg.norm(expected)


def test_a_rewrite_with_the_right_values_and_a_wrong_gradient_is_not_used(monkeypatch):
    def mirrored_gradient(forward, *_):
        return lambda x: forward(tf.custom_gradient(lambda x: (x, lambda dx: dx[:, ::-1]))(x))

    monkeypatch.setattr(convolutions, "with_blocked_gradient", mirrored_gradient)
    model, x, y = ssc.models.small_cnn(), grey_images(3, (28, 28, 1)), np.arange(3)
    agrees = np.sign(attacks.fgsm(model, x, y, 0.1) - x) == np.sign(true_gradient(model, x, y))
    assert agrees.mean() > 0.999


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


def test_no_network_sees_a_batch_of_one():
    sizes = []

    def record(images):
        noted = tf.numpy_function(
            lambda count: sizes.append(count) or count, [tf.shape(images)[0]], tf.int32
        )
        with tf.control_dependencies([noted]):
            return tf.identity(images)

    inner, x = random_linear()[0], grey_images(3)
    spy = layers.Lambda(record, output_shape=(4, 4, 1))
    model = keras.Sequential([keras.Input((4, 4, 1)), spy, inner])
    np.testing.assert_allclose(
        attacks.deepfool(model, x[:1]), attacks.deepfool(inner, x)[:1], atol=1e-5
    )
    assert ssc.Ensemble(model, [inner]).detect(x[:1]).label == labels_of(inner, x[:1])
    assert min(sizes) == 2
