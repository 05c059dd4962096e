"""Checking a user's own defense, and putting it where the workers can read it."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras

from ..adaptive.setup import check_dataset
from ..attacks import loss_gradient
from ..common.checks import UNIT_RANGE
from ..common.wording import for_reader
from ..data import Dataset
from ..data.identity import in_record
from ..defenses import Ensemble, ScoreDetector
from .catalog import DefenseSpec, user_spec
from .jobs import Cache, Job
from .user_jobs import stored_defense

_HASH_DIGITS = 8  # tell apart two files of one name
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class UserDefense:
    """A trained model or Ensemble. `sha256` is its file's, and keys its results in the cache."""

    name: str
    model: keras.Model
    sha256: str
    check_accuracy: bool = True


@dataclass(frozen=True)
class StoredDefense:
    """`job` loads it as an Ensemble. `seen` counts the test images that it was trained on."""

    spec: DefenseSpec
    job: Job
    sha256: str
    differentiable: bool
    seen: int

    def record(self) -> dict[str, Any]:
        return {"defense": self.spec.name, "sha256": self.sha256, "trained_on_test": self.seen}


def store_defenses(
    defenses: Sequence[UserDefense], data: Dataset, cache: Cache
) -> tuple[StoredDefense, ...]:
    """Refuse now, and not after the training, a defense that does not fit the data."""
    distinct = {(defense.name, defense.sha256): defense for defense in defenses}
    uses, stored = Counter(name for name, _ in distinct), []
    for (name, sha256), defense in distinct.items():
        spec = user_spec(name if uses[name] == 1 else f"{name} ({sha256[:_HASH_DIGITS]})")
        try:
            ensemble = _checked(defense, data)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{name}: {error}") from error
        job = Job(stored_defense, {"sha256": sha256})
        if not cache.has(job):
            cache.store(job, ensemble)
        if seen := _seen(ensemble, data):
            log.warning("%s was trained on %d of the test images, which flatters it.", name, seen)
        stored.append(StoredDefense(spec, job, sha256, _differentiable(ensemble, data), seen))
    return tuple(stored)


def _checked(defense: UserDefense, data: Dataset) -> Ensemble:
    model = defense.model
    bounds = model.bounds if isinstance(model, Ensemble) else UNIT_RANGE
    ensemble = _for_unit_range(Ensemble.around(model, data.x_test[:1], bounds))
    ensemble.detect(data.x_test[:1])  # refuses another shape
    if ensemble.classes != data.classes:
        raise ValueError(f"it has {ensemble.classes} classes, but {data.name} has {data.classes}")
    try:
        check_dataset(ensemble, data, defense.check_accuracy)
    except ValueError as error:
        # The check's own remedy, after the colon, names options that a reproduction lacks.
        finding = str(error).partition(": ")[0]
        way_out = for_reader(python="check_accuracy=False", command="--no-check-accuracy")
        raise ValueError(
            f"{finding}. Save a model that has the classes in {data.name}'s order and takes pixels "
            "from 0 to 1, as ssc.with_preprocessing(model, std=1/255) does for one that takes "
            f"bytes; or pass {way_out}"
        ) from error
    return ensemble


def _for_unit_range(ensemble: Ensemble) -> Ensemble:
    """The same defense for pixels in [0, 1], so that each eps means what it does for ours."""
    if ensemble.bounds == UNIT_RANGE:
        return ensemble
    low, high = ensemble.bounds

    def rescaled(model: keras.Model) -> keras.Model:
        pixels = keras.Input(ensemble.image_shape)
        return keras.Model(pixels, model(keras.layers.Rescaling(high - low, low)(pixels)))

    detectors = [ScoreDetector(rescaled(d.model), d.threshold) for d in ensemble.score_detectors]
    classifier, *voters = map(rescaled, ensemble.members)
    return Ensemble(
        classifier,
        [*voters, *detectors],
        class_names=ensemble.class_names,
        min_margin=ensemble.min_margin,
        trained_on=ensemble.trained_on,
    )


def _seen(ensemble: Ensemble, data: Dataset) -> int:
    return int(in_record(data.x_test, ensemble.trained_on).sum()) if ensemble.trained_on else 0


def _differentiable(ensemble: Ensemble, data: Dataset) -> bool:
    """Whether the papers' attacks can run at all. A gradient of zero does not stop them."""
    try:
        loss_gradient(ensemble.classifier, data.x_test[:2], data.y_test[:2])
    except (ValueError, LookupError):
        return False
    return True
