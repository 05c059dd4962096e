"""A defense as its attacker sees it: how near each class is to being accepted."""

from collections.abc import Callable, Sequence
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from ..attacks.adapter import CLASSES, Network, trace
from ..attacks.ball import Ball
from ..common.checks import UNIT_RANGE, Array, Bounds, check_images, check_labels
from ..defenses import Ensemble
from ..defenses.selective import softened
from ..models.graph import Graph, Tensor

# images, targets, progress from 0 to 1 -> margins (N, classes), objective (N), its gradient
Ascent = Callable[[Array, Array, np.float32], tuple[Tensor, Tensor, Tensor]]
# Of the soft minimum, over one run, in units of the spread of a member's logits.
_FIRST_TEMPERATURE, _LAST_TEMPERATURE = 0.1, 0.001


class Opponent:
    """Margins and gradients of the whole accept rule: every member, and the threshold."""

    def __init__(self, ensemble: Ensemble, images: Array, bounds: Bounds) -> None:
        self.networks = [Network(member, images.shape[1:], bounds) for member in ensemble.members]
        self.ensemble, self.classes = ensemble, ensemble.classes
        self.batch_size = min(network.batch_size for network in self.networks)
        self._min_margin = ensemble.min_margin
        self._images = self.networks[0].images
        logits = self._forward(images[: self.batch_size])[1].numpy()
        self.scales = np.maximum(logits.std(axis=2).mean(axis=1), 1e-20)

    def margins(self, images: Array) -> Array:
        """(N, classes): above zero where every member accepts that class.

        Each member counts in units of its own logits' spread, so that none drowns out another.
        """
        leads = self._forward(images)[0].numpy()
        return (leads / self.scales[:, None, None]).min(axis=0)

    def ascent(self, graphs: Sequence[Graph] = (), softness: float = 1.0) -> Ascent:
        """The joint targeted objective, on the members' own graphs or on surrogate `graphs`.

        SSC gates start `softness` times less steep, and sharpen as a run goes on. The margins
        always come from the true gates.
        """

        def ascent(
            images: Tensor, targets: Tensor, progress: Tensor
        ) -> tuple[Tensor, Tensor, Tensor]:
            with softened(softness ** (1 - progress) if softness != 1 else 1.0):
                logits = self._logits(images, graphs)
            scales = self.scales[:, None, None]
            chosen = tf.one_hot(targets, self.classes)
            # Every member must put the target above every other class: a soft minimum of the gaps.
            gaps = tf.reduce_sum(logits * chosen, axis=2, keepdims=True) - logits - self._min_margin
            gaps = tf.where(chosen > 0, np.inf, gaps / scales)
            temperature = _FIRST_TEMPERATURE * (_LAST_TEMPERATURE / _FIRST_TEMPERATURE) ** progress
            objective = -temperature * tf.reduce_logsumexp(-gaps / temperature, axis=(0, 2))
            # Its derivative by hand: the automatic one takes as many operations as a small network.
            shares = tf.exp((objective[:, None] - gaps) / temperature) / scales
            weights = chosen * tf.reduce_sum(shares, axis=2, keepdims=True) - shares
            try:
                (slope,) = tf.gradients(logits, images, weights, unconnected_gradients="zero")
            except LookupError:  # an operation that has no gradient at all
                slope = tf.zeros_like(images)
            slope = tf.where(tf.math.is_finite(slope), slope, 0.0)
            leads = self._leads(logits if softness == 1 else self._logits(images))
            return tf.reduce_min(leads / scales, axis=0), objective, slope

        return trace(ascent, self._images, CLASSES, tf.TensorSpec([]))

    @cached_property
    def _forward(self) -> Callable[[Array], tuple[Tensor, Tensor]]:
        def forward(images: Tensor) -> tuple[Tensor, Tensor]:
            logits = self._logits(images)
            return self._leads(logits), logits

        return trace(forward, self._images)

    def _logits(self, images: Tensor, graphs: Sequence[Graph] = ()) -> Tensor:
        pairs = zip(self.networks, graphs or [n.graph for n in self.networks], strict=True)
        return tf.stack([network.logits(images, graph) for network, graph in pairs])

    def _leads(self, logits: Tensor) -> Tensor:
        """Each class's lead over the best other class, less the threshold."""
        first, second = tf.split(tf.math.top_k(logits, 2).values, 2, axis=2)
        return logits - tf.where(logits == first, second, first) - self._min_margin


def confront(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike | None,
    eps: float,
    norm: float | str,
    bounds: Bounds | None,
) -> tuple[Opponent, Array, Array, Ball]:
    """An attack's checked arguments: the opponent, the images, their labels and the ball."""
    own_bounds = model.bounds if isinstance(model, Ensemble) else UNIT_RANGE
    ball = Ball.checked(eps, norm, own_bounds if bounds is None else bounds)
    images = check_images(x, ball.bounds)
    if not len(images):
        raise ValueError("x has no images")
    ensemble = Ensemble.around(model, images, ball.bounds)
    labels = check_labels(
        ensemble.detect(images).label if y is None else y, len(images), ensemble.classes
    )
    return Opponent(ensemble, images, ball.bounds), images, labels, ball


def wrong_margins(margins: Array, labels: Array) -> Array:
    """`margins` with the true class ruled out."""
    return np.where(np.arange(margins.shape[1]) == labels[:, None], -np.inf, margins)


def likeliest_targets(margins: Array, labels: Array, count: int) -> Array:
    order = np.argsort(-wrong_margins(margins, labels), axis=1, kind="stable")
    return order[:, : min(count, margins.shape[1] - 1)]
