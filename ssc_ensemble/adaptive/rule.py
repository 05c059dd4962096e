"""A defense as its attacker sees it: how near each class is to being accepted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from scipy.special import logit

from ..attacks.adapter import CLASSES, NUMBERS, Network, origin, trace
from ..attacks.ball import Ball
from ..attacks.success import SAFE_MARGIN
from ..common.checks import UNIT_RANGE, Array, Bounds, check_images, check_labels
from ..defenses import Ensemble
from ..defenses.selective import softened
from ..models.graph import Graph, Tensor, takes_whole_numbers
from .budget import ALMOST_ACCEPTED, AuditBudget
from .heads import HeadReader, leads
from .smooth_relu import smooth_relus
from .traced import image_copies, inner_scores


class Ascent(Protocol):
    def __call__(
        self, images: Array, targets: Array, progress: float, only: int | None = None
    ) -> tuple[Array, Array, Array]:
        """The margins (N, classes), the objective (N) and its gradient.

        `progress` goes from 0 to 1 over a run. `only` limits the objective to one network's part.
        """


@dataclass(frozen=True)
class Surrogate:
    """How a gradient departs from the true one. By default it does not.

    Attributes:
        graphs: by network, a graph with the same values and other gradients.
        gate_softness: SSC gates start this many times less steep, and sharpen over a run.
        shortcuts: for some of the `image_copies`, by index, the slope to take as their gradient.
        readers: by network, leads to steer on that are read from before a flat head.
        relu_width: ReLUs' gradients start as sigmoids of this width, and sharpen over a run.
    """

    graphs: Mapping[int, Graph] = field(default_factory=dict)
    gate_softness: float = 1.0
    shortcuts: Mapping[int, float] = field(default_factory=dict)
    readers: Mapping[int, HeadReader] = field(default_factory=dict)
    relu_width: float = 0.0


class AcceptRule:
    """Margins and gradients of the whole rule: every member, score detector and threshold.

    `networks` holds the members and then the score detectors. Each counts in units of its own
    spread, so that none drowns out another.
    """

    def __init__(self, ensemble: Ensemble, images: Array, bounds: Bounds) -> None:
        models = [*ensemble.members, *(each.model for each in ensemble.score_detectors)]
        self.networks = [Network(model, images.shape[1:], bounds) for model in models]
        self.ensemble, self.classes, self.voters = ensemble, ensemble.classes, len(ensemble.members)
        self.batch_size = min(network.batch_size for network in self.networks)
        self.images = self.networks[0].images
        self._forward = _in_pairs(trace(self._trace_forward, self.images, NUMBERS), 1)
        _, *values = self._forward(images[: self.batch_size], np.ones(len(models), np.float32))
        spreads = [logits.std(axis=1).mean() for logits in values[: self.voters]]
        # A clean image's lead is about two spreads, so a detector's slack counts as much.
        spreads += [np.abs(slack).mean() / 2 for slack in values[self.voters :]]
        self._scales = np.maximum(spreads, 1e-20, dtype=np.float32)

    def margins(self, images: Array) -> Array:
        """(N, classes): above zero where the defense accepts the image as that class."""
        return self._forward(images, self._scales)[0]

    def ascent(self, budget: AuditBudget, surrogate: Surrogate = Surrogate()) -> Ascent:
        """The joint targeted objective. Whatever the surrogate, a margin's sign is the true one."""
        specs = self.images, CLASSES, tf.TensorSpec([]), NUMBERS
        traced = _in_pairs(trace(partial(self._trace_ascent, budget, surrogate), *specs), 2)
        networks = np.arange(len(self.networks))

        def ascent(images: Array, targets: Array, progress: float, only: int | None = None) -> Any:
            left_out = np.where((only is None) | (networks == only), 0, np.inf).astype(np.float32)
            return traced(images, targets, np.float32(progress), left_out)

        return ascent

    def outputs(self, images: Tensor, graphs: Mapping[int, Graph] | None = None) -> list[Tensor]:
        graphs = graphs or {}
        return [each.outputs(images, graphs.get(i)) for i, each in enumerate(self.networks)]

    def _trace_forward(self, images: Tensor, scales: Tensor) -> tuple[Tensor, ...]:
        outputs = self.outputs(images)
        # Noted here, so that an ordinary model needs no further trace to rule out surrogates.
        self.has_image_copies = bool(image_copies(images))
        self.has_inner_scores = [bool(inner_scores(each, images)) for each in outputs]
        values = self._values(outputs)
        return _least(self._leads(values, scales)), *values

    def _trace_ascent(
        self,
        budget: AuditBudget,
        surrogate: Surrogate,
        images: Tensor,
        targets: Tensor,
        progress: Tensor,
        left_out: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        softness = surrogate.gate_softness
        with (
            softened(softness ** (1 - progress) if softness != 1 else 1.0),
            smooth_relus(surrogate.relu_width, progress),
        ):
            outputs = self.outputs(images, surrogate.graphs)
            copies = image_copies(images) if surrogate.shortcuts else []
            values = self._values(outputs)
            steered = self._leads(values, self._scales)
            true_values = values if softness == 1 else None
            cooling = budget.last_temperature / budget.first_temperature
            temperature = budget.first_temperature * cooling**progress
            chosen = tf.one_hot(targets, self.classes)
            # A network that has no logits to steer on gives its lead to the target alone.
            logits = [chosen * lead for lead in steered]
            thresholds = np.zeros((len(logits), 1, 1), np.float32)
            for index, threshold in enumerate(self.ensemble.thresholds):
                if index not in surrogate.readers:
                    logits[index] = values[index] / self._scales[index]
                    thresholds[index] = threshold / self._scales[index]
            for index, reader in surrogate.readers.items():
                steered[index] = reader(inner_scores(outputs[index], images), progress, temperature)
                logits[index] = chosen * steered[index]
            stacked = tf.stack(logits)
            objective, weights = _soft_minimum(
                stacked, chosen, thresholds - left_out[:, None, None], temperature
            )
            shortcuts = [(copies[index], slope) for index, slope in surrogate.shortcuts.items()]
            slope = _gradient(stacked, weights, images, shortcuts)
        true_values = true_values or self._values(self.outputs(images))
        margins = _least(self._leads(true_values, self._scales))
        if surrogate.readers:
            margins = _with_sign_of(margins, _least(steered), tf.argmax(true_values[0], axis=1))
        return margins, objective, slope

    def _values(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Each member's logits, and then how far each score detector is under its threshold."""
        values = [self.networks[index].logits_in(outputs[index]) for index in range(self.voters)]
        for detector, scores in zip(
            self.ensemble.score_detectors, outputs[self.voters :], strict=True
        ):
            threshold = detector.threshold
            if origin(scores).op.type == "Sigmoid" and 0 < threshold < 1:
                scores, threshold = origin(scores).op.inputs[0], float(logit(threshold))
            values.append(threshold - tf.reshape(tf.cast(scores, tf.float32), [-1, 1]))
        return values

    def _leads(self, values: Sequence[Tensor], scales: Tensor) -> list[Tensor]:
        """For each network, by how much it would accept each class."""
        return [
            (leads(value) - self.ensemble.thresholds[index]) / scales[index]
            if index < self.voters
            else tf.asinh(value / scales[index])  # a score can pass its threshold a thousandfold
            for index, value in enumerate(values)
        ]


def _soft_minimum(
    logits: Tensor, chosen: Tensor, thresholds: Tensor, temperature: Tensor
) -> tuple[Tensor, Tensor]:
    """The soft minimum of every gap from the chosen class to another, and its slope in `logits`."""
    gaps = tf.reduce_sum(logits * chosen, axis=2, keepdims=True) - logits - thresholds
    gaps = tf.where(chosen > 0, np.inf, gaps)
    objective = -temperature * tf.reduce_logsumexp(-gaps / temperature, axis=(0, 2))
    # By hand: the automatic derivative takes as many operations as a small network.
    shares = tf.exp((objective[:, None] - gaps) / temperature)
    return objective, chosen * tf.reduce_sum(shares, axis=2, keepdims=True) - shares


def _gradient(
    values: Tensor, weights: Tensor, images: Tensor, shortcuts: Sequence[tuple[Tensor, float]]
) -> Tensor:
    """The gradient of a weighted sum. A path back ends at the first shortcut that it meets."""
    ends, slopes = zip((images, 1.0), *shortcuts, strict=True)
    try:
        parts = tf.gradients(values, list(ends), weights, stop_gradients=list(ends))
    except LookupError:  # an operation that has no gradient at all
        return tf.zeros_like(images)
    total = tf.zeros_like(images)
    for part, slope in zip(parts, slopes, strict=True):
        if part is not None:
            total += slope * tf.reshape(tf.cast(part, tf.float32), tf.shape(images))
    return tf.where(tf.math.is_finite(total), total, 0.0)


def _least(terms: Sequence[Tensor]) -> Tensor:
    return reduce(tf.minimum, terms)


def _with_sign_of(true: Tensor, graded: Tensor, labels: Tensor) -> Tensor:
    """The `graded` margins, moved across zero wherever the `true` ones say otherwise."""
    wins_a_tie = (true == 0) & (tf.one_hot(labels, true.shape[1]) > 0)
    accepted = (true > SAFE_MARGIN) | wins_a_tie
    return tf.where(
        accepted, tf.maximum(graded, 2 * SAFE_MARGIN), tf.minimum(graded, 2 * ALMOST_ACCEPTED)
    )


def _in_pairs(traced: Callable[..., Any], per_image: int) -> Callable[..., tuple[Array, ...]]:
    """`traced` on arrays, with a lone image given twice, for the reason in `never_alone`.

    The first `per_image` arguments have a row for each image.
    """

    def call(*arguments: Any) -> tuple[Array, ...]:
        count, rows = len(arguments[0]), arguments[:per_image]
        if count == 1:
            rows = tuple(np.repeat(each, 2, axis=0) for each in rows)
        return tuple(part.numpy()[:count] for part in traced(*rows, *arguments[per_image:]))

    return call


def prepare_attack(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike | None,
    eps: float | None,
    norm: float | str,
    bounds: Bounds | None,
) -> tuple[AcceptRule, Array, Array, Ball]:
    """An attack's checked arguments: the rule to beat, the images, their labels and the ball."""
    own_bounds = model.bounds if isinstance(model, Ensemble) else UNIT_RANGE
    ball = Ball.checked(eps, norm, own_bounds if bounds is None else bounds)
    images = check_images(x, ball.bounds)
    if not len(images):
        raise ValueError("x has no images")
    ensemble = Ensemble.around(model, images, ball.bounds)
    labels = check_labels(
        ensemble.detect(images).label if y is None else y, len(images), ensemble.classes
    )
    ball = replace(ball, whole_numbers=takes_whole_numbers(ensemble.classifier))
    return AcceptRule(ensemble, images, ball.bounds), images, labels, ball


def wanted_classes(labels: Array, classes: int, target: Array | None = None) -> Array:
    """(N, classes): the labels that the attacker would have each image accepted with."""
    every = np.arange(classes)
    wrong = every != labels[:, None]
    return wrong if target is None else wrong & (every == target[:, None])


def best_margins(margins: Array, wanted: Array) -> Array:
    return np.where(wanted, margins, -np.inf).max(axis=1)


def likeliest_targets(margins: Array, wanted: Array, count: int) -> Array:
    order = np.argsort(-np.where(wanted, margins, -np.inf), axis=1, kind="stable")
    return order[:, : np.clip(wanted.sum(axis=1).max(), 1, count)]
