"""Adversarial training: one attack step for each batch, and more only if that proves too few.

The single step is N-FGSM (de Jorge et al. 2022). With `delta` in units of the budget,

    delta = noise + steepest_ascent(loss(x + noise)),

which is not projected back. Several steps are projected (Madry et al. 2018), and shrink from
the ball's diameter.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf
from cleverhans.tf2.utils import clip_eta, optimize_linear

from ..adaptive.budget import AuditBudget
from ..adaptive.surrogates import through_rough_layers
from ..attacks.adapter import CLASSES, Network, trace
from ..attacks.ball import Ball
from ..attacks.losses import rival_log_odds
from ..common.batches import map_batches
from ..common.checks import Array
from ..models.graph import Tensor, all_layers, flatten
from .fitting import descend
from .ramp import Ramp

_WARM_UP_SHARE = 0.3  # of the run, in which the budget grows from zero
_CLEAN_MARGIN = 1.0  # in logits
_CHECK_IMAGES = 256
_CHECK_STEPS = 10
_STEPS_BEHIND_RAMP = 3  # a pixel there can go from ink to paper, too far for one linear step
_ENOUGH_STEPS = 6  # an attack this long is about as strong as the check
_COLLAPSE_GAP = 0.15  # of the checked images pass the training attack and fail the longer one
_FEWEST_FAILURES = 3  # among a handful of images, fewer are chance
log = logging.getLogger(__name__)


class AdversarialTrainer(keras.Model):
    """Trains `members` on images that one attack has aimed at them all.

    With a `ramp`, the members see its output, and the attack works there too: each pixel has an
    interval of its own, and no gradient is flat. `held_out` images reveal a collapse.
    `batches` counts those of the whole run.
    """

    def __init__(
        self,
        members: Sequence[keras.Model],
        ball: Ball,
        ramp: Ramp | None,
        held_out: tuple[Array, Array],
        batches: int,
        seed: int,
    ) -> None:
        super().__init__()
        # Without batch normalization, the full budget at once can leave a constant classifier.
        is_normalized = any(
            isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
            for layer in all_layers(members[0])
        )
        self.warm_up = 0.0 if is_normalized else _WARM_UP_SHARE * batches
        self.members, self.ball, self.ramp, self.seed = list(members), ball, ramp, seed
        self.held_x, self.held_y = (each[:_CHECK_IMAGES] for each in held_out)
        # A weight, so that a checkpoint keeps it.
        first = keras.initializers.Constant(_STEPS_BEHIND_RAMP if ramp else 1)
        self.attack_steps = self.add_weight((), first, "int64", trainable=False)
        self._networks = [Network(each, self.held_x.shape[1:], ball.bounds) for each in members]
        # Unlike a network's own graph, these follow the weights as they change.
        self._graphs = [
            through_rough_layers(flatten(each.model), each.probes, AuditBudget())
            for each in self._networks
        ]
        self._survivors: dict[int, Any] = {}
        self.built = True

    def fit(self, *arguments: Any, **options: Any) -> None:
        """Train one epoch. If the members collapse in it, undo it and attack them harder."""
        state = [*self.variables, *self.optimizer.variables]
        before = [variable.numpy() for variable in state]
        while True:
            self._steps = int(self.attack_steps.numpy())
            super().fit(*arguments, **options)
            if self._steps >= _ENOUGH_STEPS or not self._has_collapsed():
                return
            log.info(
                "The network has learned to resist only its %d-step training attack. "
                "Repeating the epoch with %d steps.",
                *(self._steps, 2 * self._steps),
            )
            for variable, value in zip(state, before, strict=True):
                variable.assign(value)
            self.attack_steps.assign(2 * self._steps)
            self.make_train_function(force=True)

    def train_step(self, batch: tuple[Tensor, Tensor]) -> dict[str, Any]:
        x, y = batch
        # Sure of clean ink and unsure of ragged ink, a network can flag an attack. On photos the
        # two look alike, so all of them are attacked.
        clean = tf.shape(x)[0] // 2 if self.ramp else 0
        *_, x_adv = self._attack(x[clean:], y[clean:], self._steps)
        images = tf.concat([self.ramp(x[:clean]), x_adv], 0) if self.ramp else x_adv
        margins = tf.where(tf.range(tf.shape(x)[0]) < clean, _CLEAN_MARGIN, 0.0)
        with _without_augmentation(self):
            outputs = [
                each.outputs(images, partial(each.model, training=True)) for each in self._networks
            ]
        # Cross-entropy, with the margin taken off the label's logit.
        losses = [
            tf.nn.softplus(rival_log_odds(y, network.logits_in(each)) + margins)
            for network, each in zip(self._networks, outputs, strict=True)
        ]
        return descend(self, tf.reduce_mean(losses))

    def _logits(self, images: Tensor) -> Tensor:
        """At inference. The sum pulls all members towards the same wrong class."""
        pairs = zip(self._networks, self._graphs, strict=True)
        return sum(network.logits_in(network.outputs(images, graph)) for network, graph in pairs)

    def _attack(self, x: Tensor, y: Tensor, steps: int) -> Iterator[Tensor]:
        """The attacked images after each step."""
        centre, radius = self._region(x)

        def image(delta: Tensor) -> Tensor:
            return tf.stop_gradient(self._clip(centre + radius * delta))

        def ascent(delta: Tensor) -> Tensor:
            x_adv = image(delta)
            loss = rival_log_odds(y, self._logits(x_adv))
            (slope,) = tf.gradients(loss, x_adv, unconnected_gradients="zero")
            return optimize_linear(slope, 1.0, self.ball.norm)

        project = partial(clip_eta, norm=self.ball.norm, eps=1.0)
        seed = [self.seed, tf.cast(self.optimizer.iterations, tf.int64)]
        delta = project(tf.random.stateless_uniform(tf.shape(x), seed, -1, 1))
        if steps == 1:
            yield image(delta + ascent(delta))
            return
        for step in range(steps):
            delta = project(delta + 2 * (1 - step / steps) * ascent(delta))
            yield image(delta)

    def _region(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The centre and radius of what an attacker can make the members see."""
        eps = self.ball.eps
        if self.warm_up:
            eps *= tf.minimum(1.0, tf.cast(self.optimizer.iterations, tf.float32) / self.warm_up)
        if self.ball.norm == 2:
            return x, eps
        low, high = (self._clip(x + sign * eps) for sign in (-1, 1))
        if self.ramp:
            low, high = self.ramp(low), self.ramp(high)
        return (low + high) / 2, (high - low) / 2

    def _clip(self, images: Tensor) -> Tensor:
        levels = (self.ramp.dark, self.ramp.light) if self.ramp else self.ball.bounds
        return tf.clip_by_value(images, *levels)

    def _has_collapsed(self) -> bool:
        """Catastrophic overfitting: many images withstand the training attack, but no long one."""
        short, long = self._survive(self._steps), self._survive(_CHECK_STEPS)
        log.debug("Held-out accuracy: %.3f, and %.3f in a long attack.", short.mean(), long.mean())
        return bool(np.sum(short & ~long) >= max(_COLLAPSE_GAP * len(long), _FEWEST_FAILURES))

    def _survive(self, steps: int) -> Array:
        """Per held-out image: whether it keeps its label under an attack of this many steps."""

        def keeps_label(x: Tensor, y: Tensor) -> Tensor:
            labels = [tf.argmax(self._logits(each), axis=1) for each in self._attack(x, y, steps)]
            return tf.reduce_all(tf.equal(labels, y), axis=0)

        if steps not in self._survivors:
            self._survivors[steps] = trace(keeps_label, self._networks[0].images, CLASSES)
        size = self._networks[0].batch_size
        images = self.held_x, self.held_y
        return np.asarray(
            map_batches(self._survivors[steps], *images, batch_size=size, description="check")
        )


@contextmanager
def _without_augmentation(model: keras.Model) -> Iterator[None]:
    """A RandomRotation inside the model would come after the attack, and so blunt it."""
    with ExitStack() as patches:
        for layer in all_layers(model):
            if type(layer).__module__.startswith("keras.src.layers.preprocessing.image"):
                patches.enter_context(patch.object(layer, "call", partial(_inference, layer.call)))
        yield


def _inference(call: Any, images: Tensor, **_: Any) -> Tensor:
    return call(images, training=False)
