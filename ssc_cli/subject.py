"""The model that a command works on, joined with its preprocessing and ready for pixels."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import keras

import ssc_ensemble as ssc
from ssc_ensemble.common.checks import UNIT_RANGE, Bounds, check_bounds
from ssc_ensemble.data import read_class_names
from ssc_ensemble.models.front import own_resize, shape_to_read, takes_bytes
from ssc_ensemble.models.interface import declared_shape
from ssc_ensemble.models.joining import as_predicted

from .model_files import load_model
from .options import Inputs

_PROBE_SIDE = 32
_NO_PREPROCESSING = "leave out --preprocess, --mean and --std"


@dataclass(frozen=True)
class Subject:
    """`shape` has None for any size that the image files may decide."""

    path: Path
    model: keras.Model
    bounds: Bounds
    shape: Any
    classes: int | None
    class_names: tuple[str, ...] | None
    preprocessing: str | None

    @classmethod
    def of(cls, path: Path, model: keras.Model, inputs: Inputs) -> Self:
        names = read_class_names(inputs.classes) if inputs.classes else None
        with about(path):
            if isinstance(model, ssc.Ensemble):
                _refuse_what_is_stored(model, inputs)
                bounds, names = model.bounds, names or model.class_names
            else:
                bounds = check_bounds(inputs.bounds or UNIT_RANGE)
                model = _prepared(model, bounds, inputs)
            shape, classes = _shape(model, inputs.shape), _classes(model)
        if names and classes not in (None, len(names)):
            raise ValueError(
                f"{inputs.classes} names {len(names)} classes, but the model has {classes}; "
                "list every one of its outputs, in order"
            )
        return cls(path, model, bounds, shape, classes, names, inputs.preprocessing)

    @property
    def has_class_names(self) -> bool:
        """An ensemble that was given none calls its classes by their numbers."""
        return self.class_names not in (None, tuple(map(str, range(self.classes or 0))))

    @property
    def reading(self) -> dict[str, Any]:
        """The arguments with which a loader reads data for this model."""
        classifier = self.model.classifier if isinstance(self.model, ssc.Ensemble) else self.model
        return {
            "shape": self.shape,
            "bounds": self.bounds,
            "class_names": self.class_names,
            "classes": self.classes,
            "resize": own_resize(classifier, self.shape),
        }


@contextmanager
def about(path: Path) -> Iterator[None]:
    """Name the model's file in any complaint about the model."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error


def _refuse_what_is_stored(ensemble: ssc.Ensemble, inputs: Inputs) -> None:
    if inputs.preprocessing:
        raise ValueError(f"an ensemble holds its own preprocessing; {_NO_PREPROCESSING}")
    if inputs.bounds not in (None, ensemble.bounds):
        raise ValueError(
            f"--bounds is {inputs.bounds}, but the ensemble stores {ensemble.bounds}; leave it out"
        )


def load_joined(path: Path, bounds: Bounds) -> keras.Model:
    """A model that no option describes."""
    model = load_model(path)
    with about(path):
        return _joined(model, bounds, None)


def _joined(loaded: keras.Model, bounds: Bounds, shape: Any) -> keras.Model:
    """The model with any preprocessor of its own, taking pixels within `bounds`."""
    model = as_predicted(loaded, shape)
    if getattr(loaded, "preprocessor", None) is None or bounds != UNIT_RANGE:
        return model
    # KerasHub's presets take 0 to 255, and their user has had no reason to learn that.
    probe = tuple(size or _PROBE_SIDE for size in model.input_shape[1:])
    return ssc.with_preprocessing(model, std=1 / 255) if takes_bytes(model, probe) else model


def _prepared(loaded: keras.Model, bounds: Bounds, inputs: Inputs) -> keras.Model:
    if not inputs.preprocessing:
        return _joined(loaded, bounds, inputs.shape)
    if getattr(loaded, "preprocessor", None) is not None:
        raise ValueError(f"the model has a preprocessor of its own; {_NO_PREPROCESSING}")
    if bounds != UNIT_RANGE:
        raise ValueError(
            "with --preprocess, --mean or --std the model takes pixels from 0 to 1, and --eps is "
            "in those units; leave out --bounds"
        )
    return ssc.with_preprocessing(loaded, inputs.preprocess, mean=inputs.mean, std=inputs.std)


def _classes(model: keras.Model) -> int | None:
    if isinstance(model, ssc.Ensemble):
        return model.classes
    outputs = getattr(model, "outputs", None)
    if not outputs or outputs[0].shape[-1] is None:
        return None
    return max(outputs[0].shape[-1], 2) if len(outputs[0].shape) > 1 else 2


def _shape(model: keras.Model, given: tuple[int, int, int] | None) -> Any:
    if given is None:
        return shape_to_read(model)
    declared = declared_shape(model) or (None, None, None)
    if any(size not in (None, wanted) for size, wanted in zip(declared, given, strict=True)):
        raise ValueError(f"--shape is {given}, but the model takes {declared}")
    return given
