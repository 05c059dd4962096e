"""The jobs that train, recalibrate and cross-check hardened defenses."""

from pathlib import Path

import keras

from ..data import Dataset
from ..defenses import Ensemble
from ..training import calibrate, harden
from ..training.calibration import held_out_count
from ..training.ramp import Ramp
from .jobs import Arrays
from .ramp_search import search_behind_ramp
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


def attack_behind_ramp(
    guard: Ensemble, train: Arrays, data: Arrays, count: int, eps: float, seed: int
) -> Arrays:
    """No images come back if `harden` chose no ramp for `train`."""
    ramp, (x, y) = Ramp.from_histogram(unpack(train)[0], eps), unpack(data, count)
    if ramp is None:
        return {"x_adv": x[:0], "y": y[:0]}
    return {"x_adv": search_behind_ramp(guard, ramp, x, y, eps, seed), "y": y}
