"""The jobs that train networks."""

from dataclasses import asdict, dataclass
from pathlib import Path

import keras
import numpy as np

from .. import models
from ..common.checks import Array
from ..defenses import (
    SSC,
    ContrastSignificantFeatures,
    Ensemble,
    random_masks,
    significant_weights,
    split_and_shuffle,
)
from ..training import Schedule, fit, fit_adversarial_detector, fit_gradient_alignment
from .jobs import Arrays, uses
from .settings import Architecture

TRAINING = (
    *("models/networks", "defenses/selective", "defenses/shuffle"),
    *("training/fitting", "training/muon"),
)


@dataclass(frozen=True)
class Filter:
    kernel: str = "filter2"
    selective: bool = True
    threshold: float = 0.11


@dataclass(frozen=True)
class Recipe:
    """One network and its training. `tiles` is split-and-shuffle's (grid, overlap)."""

    architecture: Architecture
    classes: int
    schedule: Schedule
    seed: int
    filter: Filter | None = None
    tiles: tuple[int, bool] | None = None

    def build(self, shape: tuple[int, ...], seed_offset: int = 0) -> keras.Model:
        front = [SSC(**asdict(self.filter))] if self.filter else []
        front += [split_and_shuffle(*self.tiles, seed=self.seed)] if self.tiles else []
        options = {k: v for k, v in asdict(self.architecture).items() if v is not None}
        builder = getattr(models, options.pop("builder"))
        return builder(shape, self.classes, front, self.seed + seed_offset, **options)


def stored_split(fingerprint: str) -> Arrays:
    """Stands for images that the caller has put in the cache."""
    raise FileNotFoundError(f"the images {fingerprint} have gone from the cache; run again")


def unpack(split: Arrays, count: int | None = None) -> tuple[Array, Array]:
    return split["x"][:count] / np.float32(255), split["y"][:count]


@uses(*TRAINING, "defenses/contrast")
def train(
    recipe: Recipe, data: Arrays, checkpoint: Path, masks: Arrays | None = None
) -> keras.Model:
    x, y = unpack(data)
    callbacks = [ContrastSignificantFeatures(list(masks.values()))] if masks else []
    model = recipe.build(x.shape[1:])
    return fit(
        model, x, y, recipe.schedule, seed=recipe.seed, callbacks=callbacks, checkpoint=checkpoint
    )


@uses("defenses/significance")
def find_masks(classifier: keras.Model, data: Arrays, count: int, k: float) -> Arrays:
    masks = significant_weights(classifier, unpack(data, count)[0], k)
    return {f"layer{index}": mask for index, mask in enumerate(masks)}


@uses("defenses/contrast")
def scatter_masks(masks: Arrays, seed: int) -> Arrays:
    return dict(zip(masks, random_masks(list(masks.values()), seed), strict=True))


@uses(*TRAINING, "training/baselines", "attacks/gradient_steps")
def train_on_attacks(
    recipe: Recipe, data: Arrays, classifier: keras.Model, eps: float, checkpoint: Path
) -> keras.Model:
    x, y = unpack(data)
    return fit_adversarial_detector(
        recipe.build(x.shape[1:]),
        classifier,
        x,
        y,
        eps,
        recipe.schedule,
        seed=recipe.seed,
        checkpoint=checkpoint,
    )


@uses(*TRAINING, "training/baselines")
def train_misaligned(recipe: Recipe, data: Arrays, checkpoint: Path) -> keras.Model:
    x, y = unpack(data)
    classifier, detector = (recipe.build(x.shape[1:], offset) for offset in (0, 1))
    fit_gradient_alignment(
        classifier, detector, x, y, recipe.schedule, seed=recipe.seed, checkpoint=checkpoint
    )
    return Ensemble(classifier, [detector])


def take_member(ensemble: Ensemble, index: int) -> keras.Model:
    return ensemble.members[index]


@uses("models/networks")
def leave_untrained(recipe: Recipe, shape: tuple[int, ...]) -> keras.Model:
    return recipe.build(shape)
