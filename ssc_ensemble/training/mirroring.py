"""Whether a mirrored image keeps its class, as a cat does and a digit or an arrow does not."""

import numpy as np
import tensorflow as tf

from ..common.checks import Array

_SIDE = 8  # of the thumbnails
_RIDGE = 0.01
_LARGEST_LOSS = 0.15  # of any class's recall, at the upper end of its interval
_STANDARD_ERRORS = 2


def mirroring_keeps_labels(x: Array, y: Array) -> bool:
    """True only on evidence: a linear classifier beats chance, and does as well in a mirror.

    It is fitted to half of the images, and judged on the others.
    """
    thumbnails = tf.image.resize(x, (_SIDE, _SIDE), "area").numpy()
    thumbnails -= thumbnails.mean()
    plain, mirrored = (each.reshape(len(x), -1) for each in (thumbnails, thumbnails[:, :, ::-1]))
    half, classes = len(x) // 2, np.unique(y)
    # Centred and scaled, so that a rare class is predicted too.
    targets = (y[:half, None] == classes).astype(np.float32)
    targets = (targets - targets.mean(axis=0)) / (targets.std(axis=0) + 1e-6)
    gram = plain[:half].T @ plain[:half] + _RIDGE * half * np.eye(plain.shape[1])
    weights = np.linalg.solve(gram, plain[:half].T @ targets)
    right, right_mirrored = (
        classes[np.argmax(each[half:] @ weights, axis=1)] == y[half:] for each in (plain, mirrored)
    )
    members = [y[half:] == label for label in classes]
    if not all(map(np.any, members)):
        return False
    lost = right.astype(int) - right_mirrored
    recall = np.mean([right[each].mean() for each in members])
    # The 1 keeps a class of a few images from looking certain.
    errors = [np.sqrt(np.sum(lost[each] ** 2) + 1) / each.sum() for each in members]
    worst = max(
        lost[each].mean() + _STANDARD_ERRORS * error
        for each, error in zip(members, errors, strict=True)
    )
    return bool(recall > 1.5 / len(classes) and worst < _LARGEST_LOSS)
