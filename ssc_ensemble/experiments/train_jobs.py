"""The jobs that train networks."""

from dataclasses import asdict, dataclass
from pathlib import Path

import keras
import numpy as np

from .. import models
from ..common.batches import map_batches
from ..common.checks import Array
from ..defenses import SSC, Ensemble
from ..training.baselines import fit_gradient_alignment
from ..training.detectors import DetectorSpec, significant_masks, train_detector
from ..training.fitting import Schedule, fit
from .jobs import Arrays


@dataclass(frozen=True)
class Architecture:
    """A builder in `ssc_ensemble.models`, with its options."""

    builder: str
    depth: int | None = None
    width: float | None = None


@dataclass(frozen=True)
class Filter:
    kernel: str = "filter2"
    selective: bool = True
    threshold: float = 0.11

    def layer(self) -> SSC:
        return SSC(**asdict(self))


@dataclass(frozen=True)
class Recipe:
    """One classifier and its training."""

    architecture: Architecture
    classes: int
    schedule: Schedule
    seed: int
    filter: Filter | None = None

    def build(self, shape: tuple[int, ...], seed_offset: int = 0) -> keras.Model:
        front = [self.filter.layer()] if self.filter else []
        options = {k: v for k, v in asdict(self.architecture).items() if v is not None}
        builder = getattr(models, options.pop("builder"))
        return builder(shape, self.classes, front, self.seed + seed_offset, **options)


def stored_split(fingerprint: str) -> Arrays:
    """Stands for images that the caller has put in the cache."""
    raise FileNotFoundError(f"the images {fingerprint} have gone from the cache; run again")


def unpack(split: Arrays, count: int | None = None) -> tuple[Array, Array]:
    return split["x"][:count] / np.float32(255), split["y"][:count]


def make_classifier(recipe: Recipe, data: Arrays, checkpoint: Path) -> keras.Model:
    x, y = unpack(data)
    model = recipe.build(x.shape[1:])
    return fit(model, x, y, recipe.schedule, seed=recipe.seed, checkpoint=checkpoint)


def make_detector(
    spec: DetectorSpec,
    classifier: keras.Model,
    data: Arrays,
    schedule: Schedule,
    seed: int,
    position: int,
    masks: Arrays | None,
    eps: float | None,
    filter: Filter | None,
    checkpoint: Path,
) -> keras.Model:
    """The detector that `protect` trains, behind any filter."""
    x, y = unpack(data)
    if filter:
        layer = filter.layer()
        x = map_batches(lambda part: layer(part).numpy(), x, batch_size=1024, description="filter")
    detector = train_detector(
        spec,
        classifier,
        x,
        y,
        schedule,
        seed=seed,
        position=position,
        masks=list(masks.values()) if masks else (),
        eps=eps,
        checkpoint=checkpoint,
    )
    return put_behind(detector, filter) if filter else detector


def put_behind(network: keras.Model, filter: Filter) -> keras.Model:
    images = keras.Input(network.input_shape[1:])
    return keras.Model(images, network(filter.layer()(images)))


def find_masks(classifier: keras.Model, data: Arrays, count: int, k: float) -> Arrays:
    masks = significant_masks(classifier, unpack(data, count)[0], k)
    return {f"layer{index}": mask for index, mask in enumerate(masks)}


def make_misaligned(recipe: Recipe, data: Arrays, checkpoint: Path) -> keras.Model:
    x, y = unpack(data)
    classifier, detector = (recipe.build(x.shape[1:], offset) for offset in (0, 1))
    fit_gradient_alignment(
        classifier, detector, x, y, recipe.schedule, seed=recipe.seed, checkpoint=checkpoint
    )
    return Ensemble(classifier, [detector])


def take_member(ensemble: Ensemble, index: int) -> keras.Model:
    return ensemble.members[index]


def leave_untrained(recipe: Recipe, shape: tuple[int, ...]) -> keras.Model:
    return recipe.build(shape)
