"""Whether the data numbers its classes differently from the model."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..common.checks import Array
from .evidence import clearly_better, working_accuracy

_FOLDS = 10


def better_order(y: Array, predicted: Array, classes: int) -> dict[int, int]:
    """The labels that clearly stand for another of the model's outputs, each with that output."""
    present, right_now = np.unique(y), predicted == y
    for shift in (-1, 1):
        shifted = (np.arange(classes) + shift) % classes
        right = predicted == shifted[y]
        if _is_misordered(y, right, right_now, classes):
            return {int(label): int(shifted[label]) for label in present}

    # Any order fits the images that chose it, so each is judged by an order chosen without it.
    folds = np.argsort(np.argsort(y, kind="stable")) % _FOLDS
    right = np.zeros(len(y), bool)
    for fold in range(_FOLDS):
        held = folds == fold
        right[held] = _best_order(y[~held], predicted[~held], classes)[y[held]] == predicted[held]
    order = _best_order(y, predicted, classes)
    moves = coo_array((np.ones(classes), (np.arange(classes), order)), (classes, classes))
    cycles = connected_components(moves)[1][y]
    moved = order[y] != y
    # One swap among many classes is lost in the total, and many short cycles show only there.
    for groups in ([cycles == cycle for cycle in np.unique(cycles[moved])], [moved]):
        clear = [
            group
            for group in groups
            if _is_misordered(y[group], right[group], right_now[group], classes)
        ]
        if clear:
            return {int(label): int(order[label]) for label in np.unique(y[np.any(clear, axis=0)])}
    return {}


def _is_misordered(y: Array, right: Array, right_now: Array, classes: int) -> bool:
    """A weak model favours a few outputs. Put in order, a sound one knows most of these classes."""
    after, before = (
        np.array([hits[y == label].mean() for label in np.unique(y)]) for hits in (right, right_now)
    )
    known = np.sum((after >= working_accuracy(classes)) & (after > 2 * before))
    return bool(known >= max(2, len(after) / 2)) and clearly_better(right, right_now)


def _best_order(y: Array, predicted: Array, classes: int) -> Array:
    seen, indices = np.unique([y, predicted], return_inverse=True)
    confusion = np.eye(len(seen)) / 2  # a tie keeps the given order
    np.add.at(confusion, tuple(indices.reshape(2, -1)), 1)
    order = np.arange(classes)
    order[seen] = seen[linear_sum_assignment(confusion, maximize=True)[1]]
    return order
