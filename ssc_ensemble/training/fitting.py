"""One training loop for every network: seeded, and able to resume after a kill."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from ..common.checks import UNIT_RANGE, Array, Bounds, check_count, check_labels
from ..common.progress import progress_bar
from ..models.graph import Tensor, flatten
from ..models.interface import head_of
from .checkpoints import Checkpoint, key_of
from .muon import ConvolutionMuon

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schedule:
    """Adam under a one-cycle learning rate.

    Attributes:
        epochs: passes over the images.
        batch_size: the most images in a step.
        learning_rate: at the cycle's peak.
        weight_decay: decoupled from the gradient.
        shift: move each image at random by up to this many pixels.
        flip: mirror half of the images.
        muon_rate: if set, convolution kernels take Muon's steps instead, of this size at the peak.
            Each of them must then feed a normalization layer.
    """

    epochs: int = 3
    batch_size: int = 64
    learning_rate: float = 0.01
    weight_decay: float = 0.01
    shift: int = 0
    flip: bool = False
    muon_rate: float = 0.0

    def __post_init__(self) -> None:
        check_count("epochs", self.epochs)
        check_count("batch_size", self.batch_size)

    def steps_per_epoch(self, images: int) -> int:
        return math.ceil(images / self.batch_size)

    def optimizer(self, images: int) -> keras.Optimizer:
        steps = self.epochs * self.steps_per_epoch(images)
        warm_up = steps // (20 if self.muon_rate else 5)
        rate = keras.optimizers.schedules.CosineDecay(
            self.learning_rate / 10,
            steps - warm_up,
            warmup_target=self.learning_rate,
            warmup_steps=warm_up,
        )
        if self.muon_rate:
            ratio = self.muon_rate / self.learning_rate
            return ConvolutionMuon(rate, ratio, weight_decay=self.weight_decay)
        return keras.optimizers.Adam(rate, weight_decay=self.weight_decay)


def training_batch_size(model: keras.Model, x: Array, largest: int) -> int:
    """The backward pass keeps every activation, but batch normalization needs a few images."""
    room = flatten(model).batch_size(x.shape[1:])
    return int(np.clip(min(2 * room, len(x) // 16), 4, largest))


def fit(
    model: keras.Model,
    x: Array,
    y: Array,
    schedule: Schedule = Schedule(),
    *,
    seed: int = 0,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    checkpoint: Path | Checkpoint | None = None,
    bounds: Bounds = UNIT_RANGE,
) -> keras.Model:
    """Train `model` in place with cross-entropy, and return it.

    Args:
        model: a Keras classifier.
        x: the training images.
        y: their labels.
        schedule: the epochs, optimizer and augmentation.
        seed: for the order of the images and their augmentation.
        callbacks: for Keras's `fit`, which is called once for each epoch.
        checkpoint: a file for the state after each epoch. A later call with the same data, settings
            and starting weights carries on from it, and ends as an unbroken run would.
        bounds: the range of the model's input.
    """
    head = head_of(model, x.shape[1:], bounds)
    losses = keras.losses
    loss = losses.BinaryCrossentropy if head.units == 1 else losses.SparseCategoricalCrossentropy
    # A wrapper takes the optimizer, so that the model is saved without it.
    trainer = keras.Sequential([keras.Input(x.shape[1:]), model])
    trainer.compile(schedule.optimizer(len(x)), loss(from_logits=not head.probabilities))
    y = check_labels(y, len(x), head.classes)
    masks = [mask for callback in callbacks for mask in getattr(callback, "masks", ())]
    run_epochs(trainer, x, y, schedule, seed, callbacks, checkpoint, settings=masks)
    return model


def run_epochs(
    trainer: keras.Model,
    x: Array,
    y: Array,
    schedule: Schedule,
    seed: int,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    checkpoint: Path | Checkpoint | None = None,
    settings: Sequence[object] = (),
) -> None:
    """Run a compiled model's `fit`, an epoch at a time.

    A `checkpoint` that is only a path is keyed by the arguments, and by any other `settings`.
    """
    if checkpoint is not None and not isinstance(checkpoint, Checkpoint):
        key = key_of(x, y, schedule, seed, *settings, *trainer.get_weights())
        checkpoint = Checkpoint.at(checkpoint, key)
    trainer.optimizer.build(trainer.trainable_variables)
    # Unlike Keras's own backups, this includes the state of dropout's random generators.
    state = [*trainer.variables, *trainer.optimizer.variables]
    done = _restore(checkpoint, state) if checkpoint else 0
    steps = schedule.steps_per_epoch(len(x))
    signature = tf.TensorSpec((None, *x.shape[1:])), tf.TensorSpec((None,), tf.int64)
    options = tf.data.Options()
    # There is nothing to tune, and an epoch's end can wait a minute for the tuner to wake up.
    options.autotune.enabled = False
    with progress_bar("training", (schedule.epochs - done) * steps, "step") as bar:
        for epoch in range(done, schedule.epochs):

            def batches(epoch: int = epoch) -> Iterator[tuple[Array, Array]]:
                random = np.random.default_rng([seed, epoch])
                # Equal batches: a last one of a few images would upset batch normalization.
                for chosen in np.array_split(random.permutation(len(x)), steps):
                    yield _augment(x[chosen], schedule, random), y[chosen]
                    bar.update()

            data = tf.data.Dataset.from_generator(batches, output_signature=signature)
            data = data.apply(tf.data.experimental.assert_cardinality(steps)).with_options(options)
            trainer.fit(data, shuffle=False, verbose=0, callbacks=list(callbacks))
            if checkpoint and checkpoint.path:
                checkpoint.save([variable.numpy() for variable in state], epoch + 1)


def descend(trainer: keras.Model, loss: Tensor) -> dict[str, Tensor]:
    """The end of a custom `train_step`: one optimizer step down `loss`."""
    weights = trainer.trainable_variables
    trainer.optimizer.apply(tf.gradients(loss, [weight.value for weight in weights]), weights)
    return {"loss": loss}


def _restore(checkpoint: Checkpoint, state: list[keras.Variable]) -> int:
    """Load a checkpoint, if it fits, and return its number of epochs."""
    epochs, values = checkpoint.load()
    if [value.shape for value in values] != [tuple(variable.shape) for variable in state]:
        return 0
    log.info("Resuming after epoch %d.", epochs)
    for variable, value in zip(state, values, strict=True):
        # NumPy stores bfloat16 as bytes of no type.
        variable.assign(value.view(variable.numpy().dtype))
    return epochs


def _augment(images: Array, schedule: Schedule, random: np.random.Generator) -> Array:
    count, shift = len(images), schedule.shift
    if shift:
        padded = np.pad(images, [(0, 0), (shift, shift), (shift, shift), (0, 0)], mode="reflect")
        windows = np.lib.stride_tricks.sliding_window_view(padded, images.shape[1:], (1, 2, 3))
        images = windows[np.arange(count), *random.integers(2 * shift + 1, size=(2, count)), 0]
    if schedule.flip:
        images = np.where(random.random((count, 1, 1, 1)) < 0.5, images[:, :, ::-1], images)
    return images
