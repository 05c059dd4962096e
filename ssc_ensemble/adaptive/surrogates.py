"""Useful gradients for defenses whose true ones are flat or erratic."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from ..attacks.adapter import trace
from ..attacks.ball import Ball
from ..common.checks import Array
from ..defenses import SSC
from ..models.graph import Graph, Step, Tensor, all_layers
from .budget import AuditBudget
from .heads import HeadReader, detector_reader, vote_reader
from .rule import AcceptRule, Surrogate
from .traced import image_copies, inner_scores


def find_surrogates(
    rule: AcceptRule, images: Array, ball: Ball, budget: AuditBudget
) -> list[Surrogate]:
    """The surrogate gradients that this defense calls for. An ordinary one needs none."""
    clean = images[: max(1, rule.batch_size // 4)]
    sample = np.concatenate([clean, ball.sample(clean, np.random.default_rng(0))])
    graphs = {
        index: graph
        for index, network in enumerate(rule.networks)
        if (graph := through_rough_layers(network.graph, network.probes, budget)) != network.graph
    }
    layers = [layer for network in rule.networks for layer in all_layers(network.model)]
    gates = [layer.steepness for layer in layers if isinstance(layer, SSC) and layer.selective]
    span = ball.bounds[1] - ball.bounds[0]
    surrogate = Surrogate(graphs, max(1.0, max(gates, default=0) * span / budget.gate_steepness))
    if surrogate == Surrogate() and rule.has_image_copies:
        surrogate = Surrogate(shortcuts=_shortcuts(rule, sample, budget))
    readers = _head_readers(rule, sample, graphs) if any(rule.has_inner_scores) else {}
    # A detector's inner scores tell only one way to pass it, so its own score is tried too.
    of_members = {index: reader for index, reader in readers.items() if index < rule.voters}
    both = [readers] if readers == of_members else [readers, of_members]
    surrogates = [replace(surrogate, readers=each) for each in both]
    return [each for each in surrogates if each != Surrogate()]


def _shortcuts(rule: AcceptRule, sample: Array, budget: AuditBudget) -> dict[int, float]:
    """The tensors that are the image but for a small distortion, and each one's slope in it."""

    def copies(images: Tensor) -> list[Tensor]:
        rule.outputs(images)
        return image_copies(images)

    slopes = {}
    for index, copy in enumerate(trace(copies, rule.images)(sample)):
        (variance, covariance), (_, own) = np.cov(sample.ravel(), copy.numpy().ravel())
        if covariance**2 > budget.least_correlation**2 * variance * own:
            slopes[index] = float(covariance / variance)
    return slopes


def _head_readers(
    rule: AcceptRule, sample: Array, graphs: dict[int, Graph]
) -> dict[int, HeadReader]:
    def inspect(images: Tensor) -> list[tuple[Tensor, list[Tensor]]]:
        return [(each, inner_scores(each, images)) for each in rule.outputs(images, graphs)]

    readers = {}
    for index, (outputs, scores) in enumerate(trace(inspect, rule.images)(sample)):
        if index < rule.voters:
            labels = np.argmax(rule.networks[index].head.logits(outputs), axis=1)
            readers[index] = vote_reader(scores, labels, rule.classes)
        else:
            threshold = rule.ensemble.score_detectors[index - rule.voters].threshold
            outputs = np.asarray(outputs, np.float64)
            readers[index] = detector_reader(scores, outputs, threshold, rule.classes)
    return {index: reader for index, reader in readers.items() if reader}


def through_rough_layers(graph: Graph, probes: Tensor, budget: AuditBudget) -> Graph:
    """The graph with the identity as the gradient of rounding, clipping, ripples and their like."""
    values = graph.slots(probes)
    steps, pixels = [], {0}
    for step in graph.steps:
        # A frozen kernel was learned too, so what follows it is no longer pixels.
        has_kernel = step.rewritten or type(step.layer) in (keras.layers.Conv2D, keras.layers.Dense)
        weightless = not getattr(step.layer, "trainable_weights", None) and not has_kernel
        on_pixels = weightless and pixels.issuperset(step.reads)
        if on_pixels:
            pixels.update(step.writes)
        if (
            weightless
            and len(step.reads) == len(step.writes) == 1
            and not isinstance(step.layer, SSC)
            and _is_rough(step, values[step.reads[0]], values[step.writes[0]], on_pixels, budget)
        ):
            step = replace(step, run=partial(_pass_gradient, step.run))
        steps.append(step)
    return replace(graph, steps=tuple(steps))


def _is_rough(
    step: Step, inputs: Tensor, outputs: Tensor, on_pixels: bool, budget: AuditBudget
) -> bool:
    if inputs.shape != outputs.shape or not inputs.dtype.is_floating or len(inputs.shape) < 3:
        return False
    if not outputs.dtype.is_floating:
        return type(step.layer).__name__ == "Cast"
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = step.run(inputs)
    weights = tf.cast(np.random.default_rng(0).uniform(1, 2, outputs.shape), outputs.dtype)
    try:
        slope = tape.gradient(outputs, inputs, weights, unconnected_gradients="zero")
    except LookupError:
        return True
    slope, before, after = (np.asarray(each, np.float32) for each in (slope, inputs, outputs))
    # A ripple leaves the values nearly as they were, and still turns many slopes around.
    if np.std(after - before) < np.std(before) / 2 and np.mean(slope < 0) > budget.flat_share:
        return True
    if on_pixels:
        return bool(np.mean(slope == 0) > budget.flat_share)
    # Deeper in, a partly flat layer is an ordinary activation.
    return not slope.any() and not isinstance(step.layer, keras.layers.ReLU)


def _pass_gradient(run: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    outputs = tf.stop_gradient(tf.cast(run(inputs), inputs.dtype))
    return outputs + (inputs - tf.stop_gradient(inputs))
