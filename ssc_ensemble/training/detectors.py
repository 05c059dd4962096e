"""Every kind of detector, and the one function that trains them."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import keras
import numpy as np

from ..common.checks import UNIT_RANGE, Array, Bounds
from ..defenses import (
    ContrastSignificantFeatures,
    random_masks,
    significant_weights,
    split_and_shuffle,
)
from ..defenses.contrast import NOTHING_TO_CONTRAST, kernel_trains
from ..defenses.shuffle import TILINGS
from ..models.graph import flatten
from ..models.interface import shaped_for
from .baselines import fit_adversarial_detector
from .checkpoints import Checkpoint
from .cloning import fresh_copy, rebuilt_for
from .fitting import Schedule, fit

_ADVERSARIAL_EPS = 8 / 255  # of the input range
_MASKED_LAYERS = 2


class Mask(Enum):
    SIGNIFICANT = "the classifier's significant neurons"
    RANDOM = "as many neurons, chosen at random"


@dataclass(frozen=True)
class DetectorSpec:
    """How a detector differs from a second training run of the classifier."""

    name: str
    grid: int | None = None  # split-and-shuffle's tiles along each side
    overlap: bool = True
    mask: Mask | None = None
    adversarial: bool = False

    @property
    def depends_on_classifier(self) -> bool:
        """Whether the classifier's weights shape the detector, and not only its architecture."""
        return self.mask is not None or self.adversarial


DETECTORS = {
    spec.name: spec
    for spec in (
        *(DetectorSpec(name, grid, overlap) for name, (grid, overlap) in TILINGS.items()),
        DetectorSpec("contrast", mask=Mask.SIGNIFICANT),
        DetectorSpec("random-mask", mask=Mask.RANDOM),
        DetectorSpec("reinit"),
        DetectorSpec("adversarial-detector", adversarial=True),
    )
}


def significant_masks(classifier: keras.Model, x: Array, k: float = 0.5) -> list[Array]:
    """The masks for `train_detector`, from the first images of `x`."""
    graph = flatten(classifier)
    dense = graph.steps_of(keras.layers.Dense)[-_MASKED_LAYERS:]
    if dense and not any(kernel_trains(step.layer, classifier) for step in dense):
        raise ValueError(NOTHING_TO_CONTRAST)
    # Each image costs one pass for each pixel, so large networks get fewer of both.
    room = graph.batch_size(x.shape[1:])
    images, pixels = np.clip([2 * room, 4 * room], [8, 16], [200, 400])
    return significant_weights(classifier, x[:images], k, layers=_MASKED_LAYERS, max_pixels=pixels)


def train_detector(
    spec: DetectorSpec,
    classifier: keras.Model,
    x: Array,
    y: Array,
    schedule: Schedule,
    *,
    seed: int = 0,
    position: int = 0,
    masks: Sequence[Array] = (),
    eps: float | None = None,
    bounds: Bounds = UNIT_RANGE,
    checkpoint: Path | Checkpoint | None = None,
) -> keras.Model:
    """Train a detector with the classifier's architecture, on (N, height, width, channels) images.

    Args:
        position: the detector's place in its ensemble. Two of one kind differ by it.
        masks: from `significant_masks`, if the spec has a mask.
        eps: of the adversarial detector's FGSM images; 8/255 of the range by default.
    """
    seed = zlib.crc32(f"{spec.name} {position} {seed}".encode())
    inputs = shaped_for(classifier, x)
    detector = fresh_copy(classifier, seed)
    if spec.grid:
        shuffle = split_and_shuffle(spec.grid, spec.overlap, seed)
        detector = _behind_shuffle(detector, shuffle, inputs.shape[1:], x.shape[1:])
    if spec.adversarial:
        eps = _ADVERSARIAL_EPS * (bounds[1] - bounds[0]) if eps is None else eps
        return fit_adversarial_detector(
            detector,
            classifier,
            inputs,
            y,
            eps,
            schedule,
            seed=seed,
            checkpoint=checkpoint,
            bounds=bounds,
        )
    if spec.mask is Mask.RANDOM:
        masks = random_masks(masks, seed)
    callbacks = [ContrastSignificantFeatures(masks)] if spec.mask else []
    return fit(
        detector,
        inputs,
        y,
        schedule,
        seed=seed,
        callbacks=callbacks,
        checkpoint=checkpoint,
        bounds=bounds,
    )


def _behind_shuffle(
    network: keras.Model,
    shuffle: keras.Layer,
    input_shape: tuple[int, ...],
    image_shape: tuple[int, ...],
) -> keras.Model:
    """As in the paper, the network grows to fit the tiles. If it cannot, they are resized to it."""
    images = keras.Input(input_shape)
    if input_shape == image_shape:
        tiles = shuffle(images)
        if grown := rebuilt_for(network, tiles.shape[1:]):
            return keras.Model(images, grown(tiles))
    front = [
        keras.layers.Reshape(image_shape, dtype="float32"),
        shuffle,
        keras.layers.Resizing(*image_shape[:2], dtype="float32"),
        keras.layers.Reshape(input_shape, dtype="float32"),
    ]
    return keras.Model(images, network(keras.Sequential(front, name="resized_tiles")(images)))
