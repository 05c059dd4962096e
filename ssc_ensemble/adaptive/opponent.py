"""A defense as its attacker sees it: how near each class is to being accepted."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf

from ..attacks.adapter import CLASSES, Network, trace
from ..common.checks import Array, Bounds
from ..defenses import Ensemble
from ..defenses.selective import straight_through
from ..models.graph import Graph, Tensor
from ..models.interface import shaped_for

# images, targets -> margins (N, classes), objective (N), its gradient
Ascent = Callable[[Array, Array], tuple[Tensor, Tensor, Tensor]]
_TEMPERATURE = 0.1  # of the spread of a member's logits


def as_ensemble(model: keras.Model, images: Array, bounds: Bounds) -> Ensemble:
    """A plain model becomes an ensemble that never flags."""
    if not isinstance(model, Ensemble):
        shape = shaped_for(model, images).shape[1:]
        return Ensemble(model, [], bounds, min_margin=0, image_shape=shape)
    if bounds[0] < model.bounds[0] or bounds[1] > model.bounds[1]:
        raise ValueError(f"bounds {bounds} reach outside the ensemble's own, {model.bounds}")
    return model


class Opponent:
    """Margins and gradients of the whole accept rule: every member, and the threshold."""

    def __init__(self, ensemble: Ensemble, images: Array, bounds: Bounds) -> None:
        self.networks = [Network(member, images.shape[1:], bounds) for member in ensemble.members]
        self.classes = ensemble.classes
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

    def ascent(self, graphs: Sequence[Graph] = (), steepness: float | None = None) -> Ascent:
        """The joint targeted objective. `graphs` and `steepness` choose surrogate gradients."""

        def ascent(images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            logits = self._logits(images, graphs)
            scales = self.scales[:, None, None]
            chosen = tf.one_hot(targets, self.classes)
            # Every member must put the target above every other class: a soft minimum of the gaps.
            gaps = tf.reduce_sum(logits * chosen, axis=2, keepdims=True) - logits - self._min_margin
            gaps = tf.where(chosen > 0, np.inf, gaps / scales)
            objective = -tf.reduce_logsumexp(-gaps / _TEMPERATURE, axis=(0, 2))
            try:
                (slope,) = tf.gradients(objective, images, unconnected_gradients="zero")
            except LookupError:  # an operation that has no gradient at all
                slope = tf.zeros_like(images)
            slope = tf.where(tf.math.is_finite(slope), slope, 0.0)
            return tf.reduce_min(self._leads(logits) / scales, axis=0), objective, slope

        with nullcontext() if steepness is None else straight_through(steepness):
            return trace(ascent, self._images, CLASSES)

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


def wrong_margins(margins: Array, labels: Array) -> Array:
    """`margins` with the true class ruled out."""
    return np.where(np.arange(margins.shape[1]) == labels[:, None], -np.inf, margins)


def likeliest_targets(margins: Array, labels: Array, count: int) -> Array:
    order = np.argsort(-wrong_margins(margins, labels), axis=1, kind="stable")
    return order[:, : min(count, margins.shape[1] - 1)]
