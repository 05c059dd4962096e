"""The set-up check: would a usual alternative make this model clearly more accurate?

If so, the model is being fed or labelled wrongly, and nothing measured on it would be true.
"""

import logging
from collections.abc import Callable, Sequence
from functools import partial

import keras
import numpy as np
from keras import ops

from ..common.checks import UNIT_RANGE, Array, Bounds, check_labels
from ..common.wording import for_reader
from ..data import Dataset
from ..data.dataset import to_bounds
from ..defenses import Ensemble
from ..metrics import Rate
from ..models.front import takes_bytes
from ..models.graph import flatten
from ..models.interface import head_of, never_alone, shaped_for
from ..models.preprocessing import Preprocessing, without_preprocessing
from .class_order import better_order
from .evidence import clearly_better, luck, working_accuracy
from .input_forms import BYTES, describe, how_to_ask, rarer_forms, standard_forms

SAMPLE_SIZE = 1000
_IMAGES_FOR_FORMS = (96, 512)  # for the largest networks, and for small ones
_FIRST_LOOK = 8  # a form that trails on the first eighth of the images is dropped
_NEAR_CHANCE = 0.15
_CLASSES_TO_NAME = 4
log = logging.getLogger(__name__)


def check_dataset(ensemble: Ensemble, data: Dataset, check_accuracy: bool = True) -> None:
    """Refuse labels that the model lacks, then run the set-up check on a sample of both splits."""
    if data.class_names and data.classes != ensemble.classes:
        raise ValueError(
            f"{data.name} has {data.classes} classes, but the model has {ensemble.classes}"
        )
    for labels in (data.y_train, data.y_test):
        check_labels(labels, len(labels), ensemble.classes, data.name)
    if check_accuracy:
        few = data.subset(max(0, SAMPLE_SIZE - len(data.x_test)), SAMPLE_SIZE)
        x, y = np.concatenate([few.x_test, few.x_train]), np.concatenate([few.y_test, few.y_train])
        x = to_bounds(x, ensemble.bounds)
        check_setup(ensemble, x, y, ensemble.bounds, data.class_names, "check_accuracy")


def check_setup(
    ensemble: Ensemble,
    x: Array,
    y: Array | None,
    bounds: Bounds,
    class_names: Sequence[str] | None = None,
    switch: str = "check_setup",
) -> None:
    """Stop, naming the input form or class order that fits. `switch` is the caller's way out.

    With no labels, only the model's first layers and the images' own range can give a sign.
    """
    chosen = np.random.default_rng(0).permutation(len(x))[:SAMPLE_SIZE]
    x = shaped_for(ensemble, x[chosen])
    finding = _unscaled_images(x, bounds)
    if finding is None and y is None:
        finding = _unscaled_model(ensemble, bounds)
    if finding is None and y is not None:
        finding = _better_setup(ensemble, x, y[chosen], bounds, class_names or ensemble.class_names)
    if finding:
        way_out = for_reader(python=f"{switch}=False", command="--no-check-accuracy")
        raise ValueError(f"{finding}. If the set-up is right as it is, pass {way_out}")


def _unscaled_images(x: Array, bounds: Bounds) -> str | None:
    if bounds[1] - bounds[0] > 100 and x.min() >= 0 and 0 < x.max() <= 1 and (x % 1).any():
        return (
            f"x runs from 0 to 1, but the model's input from {bounds[0]:g} to {bounds[1]:g}: "
            "scale x to that range"
        )
    return None


def _unscaled_model(ensemble: Ensemble, bounds: Bounds) -> str | None:
    if bounds[1] < 100 and takes_bytes(ensemble.classifier, ensemble.image_shape):
        return f"the model's first layers expect pixels from 0 to 255: {_remedy(ensemble, BYTES)}"
    return None


def _better_setup(
    ensemble: Ensemble, x: Array, y: Array, bounds: Bounds, class_names: Sequence[str]
) -> str | None:
    predicted = ensemble.detect(x).label
    right_now = predicted == y
    findings = {}  # each with the accuracy that it would give
    if order := better_order(y, predicted, ensemble.classes):
        accuracy = np.mean(predicted == [order.get(label, label) for label in y])
        findings[f"another class order: {_misplaced(order, class_names)}"] = accuracy
    if better := _better_form(ensemble, x, y, bounds, right_now):
        form, accuracy = better
        findings[f"{describe(form)}: {_remedy(ensemble, form)}"] = accuracy
    if findings:
        best = max(findings, key=findings.__getitem__)
        return (
            f"the model's accuracy is {right_now.mean():.1%} as set up, "
            f"but {findings[best]:.1%} with {best}"
        )
    if finding := _unscaled_model(ensemble, bounds):
        # Its layers outweigh a tie, but a model may have been trained on twice-scaled pixels.
        network, count = without_preprocessing(ensemble.classifier), _IMAGES_FOR_FORMS[0]
        as_bytes = _labeller(network, x.shape[1:])(BYTES(_pixels(x[:count], bounds)))
        if np.sum(as_bytes == y[:count]) >= right_now[:count].sum():
            return finding
    if Rate.of(right_now).high < 1 / ensemble.classes + _NEAR_CHANCE:
        log.warning(
            "The model's accuracy is %.1f%%, near chance, and no usual preprocessing or class "
            "order does clearly better. Check that the model and the labels belong together.",
            100 * right_now.mean(),
        )
    return None


def _better_form(
    ensemble: Ensemble, x: Array, y: Array, bounds: Bounds, right_now: Array
) -> tuple[Preprocessing, float] | None:
    network = without_preprocessing(ensemble.classifier)
    count = int(np.clip(8 * flatten(network).batch_size(x.shape[1:]), *_IMAGES_FOR_FORMS))
    x, y, right_now = x[:count], y[:count], right_now[:count]
    if not clearly_better(np.ones_like(right_now), right_now):
        return None
    pixels, first = _pixels(x, bounds), count // _FIRST_LOOK
    classify = _labeller(network, x.shape[1:])

    def best_of(forms: list[Preprocessing]) -> tuple[Preprocessing, Array] | None:
        found = []
        for form in forms:
            right = classify(form(pixels[:first])) == y[:first]
            if right.sum() >= right_now[:first].sum() - 1:
                right = np.append(right, classify(form(pixels[first:])) == y[first:])
                works = right.mean() >= working_accuracy(ensemble.classes)
                found += [(form, right)] if works and clearly_better(right, right_now) else []
        return max(found, key=lambda pair: pair[1].sum(), default=None)

    colour = x.ndim == 4 and x.shape[-1] == 3
    best, rare = best_of(standard_forms(colour)), best_of(rarer_forms(pixels, colour))
    # Neighbouring forms score alike, and the one with a name is the likelier.
    if rare and (best is None or luck(rare[1], best[1]) < 0.01):
        best = rare
    return None if best is None else (best[0], best[1].mean())


def _pixels(x: Array, bounds: Bounds) -> Array:
    """`x` in [0, 1]. If it is there already, it was never scaled to `bounds`."""
    return x if x.min() >= 0 and x.max() <= 1 else (x - bounds[0]) / (bounds[1] - bounds[0])


def _labeller(network: keras.Model, shape: tuple[int, ...]) -> Callable[[Array], Array]:
    """The network's labels for inputs in any range."""
    batch_size = flatten(network).batch_size(shape)
    head, call = head_of(network, shape, UNIT_RANGE), partial(network, training=False)

    def labels(inputs: Array) -> Array:
        found = np.zeros(len(inputs), np.int64)
        for start in range(0, len(inputs), batch_size):
            batch = ops.convert_to_tensor(inputs[start : start + batch_size])
            found[start : start + batch_size] = np.argmax(head.logits(never_alone(call, batch)), 1)
        return found

    return labels


def _remedy(ensemble: Ensemble, form: Preprocessing) -> str:
    if ensemble.detectors or ensemble.min_margin:
        return (
            "an ensemble stores its input range, so check that the images are plain RGB or grey "
            "pixels, and that it was built with the range and preprocessing of its classifier"
        )
    instead = for_reader(python=", with x and eps in its units", command="")
    is_wrapped = without_preprocessing(ensemble.classifier) is not ensemble.classifier
    if is_wrapped or ensemble.bounds != UNIT_RANGE:
        instead = f" in place of the {'preprocessing' if is_wrapped else 'range'} given{instead}"
    return f"use {how_to_ask(form)}{instead}"


def _misplaced(order: dict[int, int], names: Sequence[str]) -> str:
    moves = [
        f"{names[label]!r} (label {label}) is the model's output {output}"
        for label, output in list(order.items())[:_CLASSES_TO_NAME]
    ]
    if len(order) > _CLASSES_TO_NAME:
        moves.append(f"and {len(order) - _CLASSES_TO_NAME} more")
    shifts = {(output - label) % len(names) for label, output in order.items()}
    off_by_one = len(order) > 2 and shifts in ({1}, {len(names) - 1})
    remedy = for_reader(
        python="renumber the labels",
        command="list the model's classes in order in --classes FILE, or renumber the labels",
    )
    return f"{'the labels are off by one; ' if off_by_one else ''}{', '.join(moves)}; {remedy}"
