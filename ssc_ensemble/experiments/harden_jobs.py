"""The jobs that train and recalibrate hardened defenses."""

from pathlib import Path

import keras

from ..data import Dataset
from ..defenses import Ensemble
from ..training import calibrate, harden
from ..training.calibration import held_out_count
from .jobs import Arrays
from .train_jobs import unpack


def train_hardened(
    data: Arrays,
    eps: float,
    false_positive_rate: float,
    members: int,
    epochs: int,
    seed: int,
    checkpoint: Path,
) -> keras.Model:
    x, y = unpack(data)
    return harden(
        Dataset(x, y, x[:0], y[:0]),
        eps,
        false_positive_rate,
        members=members,
        epochs=epochs,
        seed=seed,
        checkpoint=checkpoint,
    )


def move_threshold(ensemble: Ensemble, data: Arrays, false_positive_rate: float) -> keras.Model:
    return calibrate(ensemble, unpack(data, held_out_count(len(data["y"])))[0], false_positive_rate)
