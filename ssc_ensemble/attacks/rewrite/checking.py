"""Checking a rewritten graph's values and input gradient against the real model's."""

from collections.abc import Callable
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from ...common.checks import Array
from ...models.graph import Graph, Tensor, flatten, whole
from ...models.interface import Head
from .folding import fold

_VALUE_TOLERANCE = 1e-3  # of the largest logit
_GRADIENT_TOLERANCE = 0.05  # of the gradient's length; rounding can switch a few ReLUs


def cheapest_graph(model: keras.Model, head: Head, probes: Tensor) -> Graph:
    """The rewritten graph, or else the model's own layers, or else its call: the first to match."""
    logits, slope = _response(partial(model, training=False), head, probes)
    layers = flatten(model)
    for graph in (fold(layers), layers):
        own_logits, own_slope = _response(graph, head, probes)
        same_values = np.allclose(own_logits, logits, atol=_VALUE_TOLERANCE * np.abs(logits).max())
        error, length = np.linalg.norm(own_slope - slope), np.linalg.norm(slope)
        # A model that takes integers has no gradient to match, though its layers have one.
        if same_values and not error > _GRADIENT_TOLERANCE * length > 0:
            return graph
    return whole(model)


def _response(network: Callable[..., Tensor], head: Head, images: Tensor) -> tuple[Array, Array]:
    """The logits, and the input gradient of a fixed mix of them: zero if there is none."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(images)
        logits = head.logits(network(images))
    mix = np.random.default_rng(0).standard_normal(logits.shape, np.float32)
    try:
        slope = tape.gradient(logits, images, tf.constant(mix), unconnected_gradients="zero")
    except LookupError:  # an operation that has no gradient at all
        slope = tf.zeros_like(images)
    return logits.numpy(), tf.convert_to_tensor(slope).numpy()
