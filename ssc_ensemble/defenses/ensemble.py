"""A classifier and the detectors that must agree with it."""

import base64
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from numpy.typing import ArrayLike

from ..common.checks import UNIT_RANGE, Array, Bounds, check_bounds, check_images, check_number
from ..common.files import atomic_path, check_writable
from ..metrics import Verdict
from ..models.graph import Tensor
from ..models.interface import Head, head_of, input_shape, shaped_for
from ..models.joining import as_predicted, overridden
from .inference import Inference
from .score_detector import ScoreDetector

# Format 2 added `trained_on`, a negative `min_margin` and score detectors.
FORMAT_VERSION = 2
_DECIDING_METHODS = ("call", "__call__", "detect", "predict", "predict_step")
LARGEST_MARGIN = 80.0  # float32 probabilities hold no more, and logits should score alike
_HIGHEST_SCORE = 2 * LARGEST_MARGIN
# Compiled graphs keep these as they were, while a saved file would take a new value.
_READ_ONLY = {
    "min_margin": "use with_min_margin(value) or calibrate, which return a new one",
    "classifier": "build a new one",
    "detectors": "build a new one",
    "image_shape": "build a new one",
}


def check_destination(filepath: str | Path, size: int = 1) -> Path:
    """A path at which an ensemble of `size` bytes can be saved."""
    path = Path(filepath)
    if path.suffix != ".keras" or path.is_dir():
        raise ValueError(f"{path}: an ensemble is saved as a .keras file")
    check_writable(path, size)
    return path


@keras.saving.register_keras_serializable(package="ssc_ensemble")
class Ensemble(keras.Model):
    """Labels an image with `classifier`, and flags it if any detector objects.

    Calling the model, `predict` and an exported SavedModel give a dict of `label`, `flagged` and
    `score`. They flag an image that has a NaN or infinite pixel. `detect` gives the same,
    after checking its input.

    Args:
        classifier: the model whose label is reported. It is never changed.
        detectors: models over the same classes and images, which object by preferring another
            label, and any `ScoreDetector`s.
        bounds: the range of the members' input.
        class_names: a name for each class, stored with the ensemble.
        min_margin: also flag an image if any member prefers the label by less than this many
            logits. With it, `detectors` may be empty. Below zero, it lets a detector prefer
            another label by up to that many logits. It is read-only.
        image_shape: one image's shape, if the classifier does not fix it.
        trained_on: the record of their training images that `protect` and `harden` keep, so that
            an audit can leave those out. It is None in files that are older than the record.
    """

    def __init__(
        self,
        classifier: keras.Model,
        detectors: Sequence[keras.Model | ScoreDetector],
        bounds: Bounds = UNIT_RANGE,
        class_names: Sequence[str] | None = None,
        min_margin: float | None = None,
        image_shape: Sequence[int] | None = None,
        trained_on: bytes | None = b"",
        **kwargs: Any,
    ) -> None:
        # A saved file carries these, because Keras builds the members only after loading them all.
        heads = [Head(**head) for head in kwargs.pop("heads", ())]
        super().__init__(**{"dtype": "float32"} | kwargs)
        if not isinstance(detectors, Sequence):
            raise TypeError("detectors must be a list of Keras models, such as [detector]")
        if not detectors and min_margin is None:
            raise ValueError("an Ensemble without detectors or a min_margin would flag nothing")
        shape: Any = None if image_shape is None else tuple(image_shape)
        if not heads:
            classifier = as_predicted(classifier, shape)
        shape = shape or input_shape(classifier)
        if shape is None or None in shape:
            raise ValueError("the classifier does not fix its input size; pass image_shape")
        self.classifier = classifier
        self.detectors = [
            each if heads or isinstance(each, ScoreDetector) else as_predicted(each, shape)
            for each in detectors
        ]
        self.image_shape = tuple(int(size) for size in shape)
        self.bounds = check_bounds(bounds)
        self.min_margin = check_number(
            "min_margin", min_margin or 0, -LARGEST_MARGIN, LARGEST_MARGIN
        )
        if len(self.members) == 1 and self.min_margin < 0:
            raise ValueError("a negative min_margin tolerates detectors' dissent; there are none")
        self.trained_on = trained_on

        self._heads = heads or [head_of(member, shape, self.bounds) for member in self.members]
        if not heads:
            for detector in self.score_detectors:
                detector.check_output(shape, self.bounds)
        counts = [head.classes for head in self._heads]
        if len(set(counts)) > 1:
            raise ValueError(f"the members must have the same number of classes, got {counts}")
        self.classes = counts[0]
        names = range(self.classes) if class_names is None else class_names
        self.class_names = tuple(map(str, names))
        if len(self.class_names) != self.classes:
            raise ValueError(f"got {len(names)} class names for {self.classes} classes")
        models = [*self.members, *(detector.model for detector in self.score_detectors)]
        self._inference = Inference(self.call, models, self.image_shape)
        # Keras exports a subclassed model only after a call has shown its input.
        self(keras.Input(self.image_shape))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _READ_ONLY and hasattr(self, name):
            raise AttributeError(f"an Ensemble's {name} is read-only; {_READ_ONLY[name]}")
        super().__setattr__(name, value)

    @classmethod
    def around(cls, model: keras.Model, images: Array, bounds: Bounds) -> Self:
        """`model` itself if it is an ensemble, or else one around it that never flags."""
        if not isinstance(model, cls):
            model = as_predicted(model, images.shape[1:])
            shape = shaped_for(model, images).shape[1:]
            return cls(model, [], bounds, min_margin=0, image_shape=shape)
        if own := overridden(model, Ensemble, _DECIDING_METHODS):
            raise TypeError(
                f"{type(model).__name__} overrides `{own[0]}`, so an attack on its members "
                "would miss its own rule; write that rule as a model that scores each image, "
                "and add ssc.ScoreDetector(model, threshold) to a plain Ensemble's detectors"
            )
        if bounds[0] < model.bounds[0] or bounds[1] > model.bounds[1]:
            raise ValueError(f"bounds {bounds} reach outside the ensemble's own, {model.bounds}")
        return model

    @property
    def members(self) -> list[keras.Model]:
        """The models that vote: the classifier first."""
        return [self.classifier, *(d for d in self.detectors if not isinstance(d, ScoreDetector))]

    @property
    def score_detectors(self) -> list[ScoreDetector]:
        return [each for each in self.detectors if isinstance(each, ScoreDetector)]

    @property
    def flags_by_margin(self) -> bool:
        """Whether the members' votes can flag an image, apart from any score detector."""
        return len(self.members) > 1 or self.min_margin > 0

    @property
    def thresholds(self) -> Array:
        """The lead in logits that each member must give a label, for it to be accepted."""
        # The label is the classifier's own, so its lead is never negative.
        leads = [max(self.min_margin, 0.0)] + [self.min_margin] * (len(self.members) - 1)
        return np.array(leads, np.float32)

    def with_min_margin(self, min_margin: float) -> Self:
        """An ensemble of the same members that flags by another margin."""
        return self.with_thresholds(min_margin, [each.threshold for each in self.score_detectors])

    def with_thresholds(self, min_margin: float, thresholds: Sequence[float]) -> Self:
        """An ensemble of the same models, with another threshold for each score detector too."""
        changed = {
            id(each): ScoreDetector(each.model, threshold)
            for each, threshold in zip(self.score_detectors, thresholds, strict=True)
        }
        return type(self)(
            self.classifier,
            [changed.get(id(each), each) for each in self.detectors],
            self.bounds,
            self.class_names,
            min_margin,
            self.image_shape,
            self.trained_on,
        )

    def detect(self, x: ArrayLike) -> Verdict:
        """Each image's `label`, whether it is `flagged`, and its `score`.

        The score is `min_margin` minus the smallest logit margin by which a member prefers the
        label or, if that is larger, the most by which a score detector exceeds its threshold.
        Higher is more suspicious, and above zero is flagged.
        """
        return self._inference(shaped_for(self, check_images(x, self.bounds)))

    def call(self, images: Tensor) -> dict[str, Tensor]:
        logits = ops.stack(
            [
                head.logits(member(images, training=False))
                for member, head in zip(self.members, self._heads, strict=True)
            ]
        )
        votes = ops.argmax(logits, axis=-1)
        chosen = ops.one_hot(votes[0], self.classes) > 0
        margins = ops.max(ops.where(chosen, logits, -np.inf), axis=-1)
        margins -= ops.max(ops.where(chosen, -np.inf, logits), axis=-1)
        score = self.min_margin - ops.clip(
            ops.min(margins, axis=0), -LARGEST_MARGIN, LARGEST_MARGIN
        )
        # A ReLU or a pooling can swallow a NaN, so the pixels are checked as well as the logits.
        broken = ~ops.all(ops.isfinite(images), axis=tuple(range(1, len(images.shape))))
        broken |= ops.any(ops.isnan(logits), axis=(0, 2))
        if self.score_detectors:
            excess = ops.stack([each(images) - each.threshold for each in self.score_detectors])
            broken |= ops.any(ops.isnan(excess), axis=0)
            highest = ops.max(excess, axis=0)
            score = ops.maximum(score, highest) if self.flags_by_margin else highest
        score = ops.where(broken, _HIGHEST_SCORE, score)
        flagged = score > 0
        if self.min_margin >= 0:  # a tie scores zero, and may still be a dissent
            flagged |= ops.any(ops.not_equal(votes, votes[0]), axis=0)
        return {"label": votes[0], "flagged": flagged, "score": score}

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        """The members are built already."""

    def compute_output_spec(self, images: keras.KerasTensor) -> dict[str, keras.KerasTensor]:
        kinds = {"label": "int32", "flagged": "bool", "score": "float32"}
        return {name: keras.KerasTensor(images.shape[:1], kind) for name, kind in kinds.items()}

    def save(self, filepath: str | Path, overwrite: bool = True, **kwargs: Any) -> None:
        """Write a `.keras` file. An existing one is replaced only by a complete new one."""
        path = check_destination(filepath)
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists already")
        with atomic_path(path) as scratch:
            super().save(scratch, **kwargs)

    def export(
        self,
        filepath: str | Path,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """As for any Keras model. Beside `serve`, a SavedModel has the endpoint `class_names`."""
        if format != "tf_saved_model":
            super().export(filepath, format, verbose, input_signature, **kwargs)
            return
        archive = keras.export.ExportArchive()
        images = keras.InputSpec("float32", (None, *self.image_shape))
        archive.track_and_add_endpoint("serve", self, input_signature or [images], **kwargs)
        names = tf.function(lambda: tf.constant(list(self.class_names)), autograph=False)
        names.get_concrete_function()
        archive.add_endpoint("class_names", names)
        archive.write_out(str(filepath), verbose=verbose is not False)

    def get_config(self) -> dict[str, Any]:
        everyone = self.classifier, *self.detectors
        members = [keras.saving.serialize_keras_object(member) for member in everyone]
        for member in members:
            # A member's custom loss or metric must not stop the ensemble from loading.
            member.pop("compile_config", None)
        record = self.trained_on
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "members": members,
            "heads": [asdict(head) for head in self._heads],
            "bounds": list(self.bounds),
            "class_names": list(self.class_names),
            "min_margin": self.min_margin,
            "image_shape": list(self.image_shape),
            "trained_on": None if record is None else base64.b64encode(record).decode(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        if (version := config.pop("format_version")) > FORMAT_VERSION:
            raise ValueError(
                f"this ensemble has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade ssc-ensemble"
            )
        classifier, *detectors = map(keras.saving.deserialize_keras_object, config.pop("members"))
        record = config.pop("trained_on", None)
        trained_on = None if record is None else base64.b64decode(record)
        return cls(classifier, detectors, trained_on=trained_on, **config)
