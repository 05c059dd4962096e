"""Useful gradients for layers whose true ones are flat or erratic."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from ..attacks.adapter import Network
from ..attacks.ball import Ball
from ..defenses import SSC
from ..models.graph import Graph, Step, Tensor, all_layers
from .opponent import Ascent, Opponent

_SOFT_STEEPNESS = 30.0  # where an SSC gate starts, times the input range
_FLAT_SHARE = 0.05


def surrogate_ascent(opponent: Opponent, ball: Ball) -> Ascent | None:
    """The objective with surrogate gradients, or None if the defense has no use for any."""
    graphs = [_through_flat_layers(network) for network in opponent.networks]
    layers = [layer for network in opponent.networks for layer in all_layers(network.model)]
    gates = [layer.steepness for layer in layers if isinstance(layer, SSC) and layer.selective]
    span = ball.bounds[1] - ball.bounds[0]
    softness = max(1.0, max(gates, default=0) * span / _SOFT_STEEPNESS)
    if softness == 1 and graphs == [network.graph for network in opponent.networks]:
        return None
    return opponent.ascent(graphs, softness)


def _through_flat_layers(network: Network) -> Graph:
    """The graph with the identity as the gradient of rounding, clipping and their like."""
    values = network.graph.slots(network.probes)
    steps, pixels = [], {0}
    for step in network.graph.steps:
        weightless = not getattr(step.layer, "trainable_weights", None) and not step.rewritten
        on_pixels = weightless and pixels.issuperset(step.reads)
        if on_pixels:
            pixels.update(step.writes)
        if (
            weightless
            and len(step.reads) == len(step.writes) == 1
            and not isinstance(step.layer, SSC)
        ):
            flat = _flat_share(step, values[step.reads[0]], values[step.writes[0]])
            # Deeper in, a partly flat layer is an ordinary activation.
            deep_and_flat = flat == 1 and not isinstance(step.layer, keras.layers.ReLU)
            if deep_and_flat or (on_pixels and flat > _FLAT_SHARE):
                step = replace(step, run=partial(_pass_gradient, step.run))
        steps.append(step)
    return replace(network.graph, steps=tuple(steps))


def _flat_share(step: Step, inputs: Tensor, outputs: Tensor) -> float:
    if inputs.shape != outputs.shape or not inputs.dtype.is_floating or len(inputs.shape) < 3:
        return 0.0
    if not outputs.dtype.is_floating:
        return float(type(step.layer).__name__ == "Cast")
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = step.run(inputs)
    weights = tf.cast(np.random.default_rng(0).uniform(1, 2, outputs.shape), outputs.dtype)
    try:
        slope = tape.gradient(outputs, inputs, weights, unconnected_gradients="zero")
    except LookupError:
        return 1.0
    return float(np.mean(slope == 0))


def _pass_gradient(run: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    outputs = tf.stop_gradient(tf.cast(run(inputs), inputs.dtype))
    return outputs + (inputs - tf.stop_gradient(inputs))
