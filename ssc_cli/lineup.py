"""The one or two models of an audit, and the images that it is fair to attack them all on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

import ssc_ensemble as ssc
from ssc_ensemble.adaptive.setup import SAMPLE_SIZE, check_setup
from ssc_ensemble.common.checks import Array, Bounds
from ssc_ensemble.data import AuditImages, Reading
from ssc_ensemble.data.classes import look_up
from ssc_ensemble.data.dataset import to_bounds
from ssc_ensemble.data.identity import in_record
from ssc_ensemble.data.reading import counted, some_of

from .model_files import load_model
from .options import Inputs
from .subject import Subject, about

_SAMPLE_VALUES = 2**24  # the set-up check gets fewer images where they are large
log = logging.getLogger("ssc_ensemble")


@dataclass(frozen=True)
class Lineup:
    """`x` is within `bounds`, and `y` is None if the images have no labels."""

    subjects: Sequence[Subject]
    ensembles: Sequence[ssc.Ensemble]
    x: Array
    y: Array | None
    bounds: Bounds
    class_names: Sequence[str]
    reading: Reading

    @classmethod
    def open(
        cls, paths: Sequence[Path], inputs: Inputs, source: str, images: int, check_accuracy: bool
    ) -> Self:
        subjects = _subjects(paths, inputs)
        shared = subjects[0] if len(subjects) == 1 else _in_common(*subjects)
        data = _unseen_images(source, max(images, _sample_size(shared)), shared, subjects)
        if data.y is None and len(subjects) > 1:
            raise ValueError(
                f"{source} has no labels, and two models cannot be compared by their own; put "
                "each class's images in a folder of its own"
            )
        x, y, bounds = to_bounds(data.x, shared.bounds), data.y, shared.bounds
        ensembles = []
        for subject in subjects:
            with about(subject.path):
                ensembles.append(ssc.Ensemble.around(subject.model, x, bounds))
        # A subclassed model shows its classes only now.
        _check_class_counts(subjects, [ensemble.classes for ensemble in ensembles])
        for subject, ensemble in zip(subjects, ensembles, strict=True):
            if check_accuracy:
                with about(subject.path):
                    check_setup(ensemble, x, y, bounds, data.class_names)
        names = data.class_names or ensembles[0].class_names
        y = None if y is None else y[:images]
        return cls(subjects, ensembles, x[:images], y, bounds, names, data.reading)

    def class_index(self, text: str) -> int:
        """A class by its name or, failing that, by its index."""
        names = self.class_names
        (matches,) = look_up([text], names)
        if len(matches) > 1:
            raise ValueError(f"--target {text!r} could be any of {matches}; give one of these")
        if not matches and not (text.isdecimal() and int(text) < len(names)):
            raise ValueError(
                f"--target {text!r} is no class; give an index from 0 to {len(names) - 1}, or "
                f"one of the names {some_of(names)}"
            )
        index = matches[0] if matches else int(text)
        if self.y is not None and np.all(self.y == index):
            raise ValueError(f"every image is of the class {names[index]!r}; give another --target")
        return index


def _subjects(paths: Sequence[Path], inputs: Inputs) -> list[Subject]:
    models = [load_model(path) for path in paths]
    # Beside a plain model, an ensemble keeps its own preprocessing: the options are the other's.
    any_plain = not all(isinstance(model, ssc.Ensemble) for model in models)
    bare = replace(inputs, preprocess=None, mean=None, std=None) if any_plain else inputs
    return [
        Subject.of(path, model, bare if isinstance(model, ssc.Ensemble) else inputs)
        for path, model in zip(paths, models, strict=True)
    ]


def _in_common(first: Subject, second: Subject) -> Subject:
    """A subject for which images are read to suit both."""
    if first.bounds != second.bounds:
        ranges = ["from {:g} to {:g}".format(*each.bounds) for each in (first, second)]
        raise ValueError(
            f"{first.path} takes inputs {ranges[0]} and {second.path} {ranges[1]}, so one --eps "
            "would not mean the same to both; state a plain model's range with --bounds, or build "
            "both for one range"
        )
    sizes = list(zip(first.shape, second.shape, strict=True))
    if any(None not in pair and pair[0] != pair[1] for pair in sizes):
        raise ValueError(
            f"{first.path} takes images of shape {first.shape} and {second.path} {second.shape}, "
            "so they cannot be compared on the same ones; audit each alone"
        )
    _check_class_counts((first, second), (first.classes, second.classes))
    names = [each.class_names for each in (first, second) if each.has_class_names]
    if len(set(names)) > 1:
        pairs = zip(*names, strict=True)
        index, pair = next((i, pair) for i, pair in enumerate(pairs) if pair[0] != pair[1])
        raise ValueError(
            f"class {index} is {pair[0]!r} in {first.path} and {pair[1]!r} in {second.path}, so "
            "they cannot be compared; if only the spelling differs, name the classes in --classes"
        )
    return replace(
        first if first.reading["resize"] or not second.reading["resize"] else second,
        shape=tuple(one or two for one, two in sizes),
        classes=first.classes or second.classes,
        class_names=names[0] if names else first.class_names or second.class_names,
    )


def _check_class_counts(subjects: Sequence[Subject], counts: Sequence[int | None]) -> None:
    if len(set(counts) - {None}) > 1:
        raise ValueError(
            f"{subjects[0].path} has {counts[0]} classes and {subjects[1].path} {counts[1]}, so "
            "they cannot be compared; audit each alone"
        )


def _unseen_images(
    source: str, limit: int, shared: Subject, subjects: Sequence[Subject]
) -> AuditImages:
    records = [getattr(subject.model, "trained_on", b"") for subject in subjects]
    known = b"".join(filter(None, records))
    trained_on = None if None in records else known
    data = ssc.load_audit_images(source, limit, trained_on=trained_on, **shared.reading)
    if trained_on is not None or not known:
        return data
    # One guard is too old to have a record, so a share was held out without the other's.
    unseen = ~in_record(data.x, known)
    if not unseen.any():
        raise ValueError(f"{source}: a guard was trained on all the images to test on; use others")
    if unseen.all():
        return data
    note = f"Left out another {counted(int(np.sum(~unseen)), 'image')} that a guard was trained on."
    log.warning("%s", note)
    reading = replace(data.reading, notes=(*data.reading.notes, note))
    y = None if data.y is None else data.y[unseen]
    return replace(data, x=data.x[unseen], y=y, reading=reading)


def _sample_size(subject: Subject) -> int:
    height, width, channels = subject.shape
    return min(SAMPLE_SIZE, _SAMPLE_VALUES // ((height or 224) * (width or 224) * (channels or 3)))
