"""Time and peak memory at ten times the usual number of images, and JSMA on large images."""

import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import keras
import numpy as np

import ssc_ensemble as ssc
from ssc_ensemble import attacks

from . import subjects
from .timing import timed

WORK = {
    "pgd": (attacks.pgd, 1000),
    "cw": (attacks.carlini_wagner, 100),
    "deepfool": (attacks.deepfool, 1000),
    "jsma": (attacks.jsma, 1000),
    "audit, ε 0.2": (partial(ssc.audit, eps=0.2, check_setup=False), 1000),
}


def on_digits(name, count):
    data = subjects.dataset("mnist")
    return measure(WORK[name][0], subjects.load("ensemble-cnn"), data.x_test[:count])


def on_large_images(count):
    keras.utils.set_random_seed(0)
    model = ssc.models.robust_cnn((224, 224, 3))
    x = np.random.default_rng(0).random((count, 224, 224, 3), np.float32)
    return measure(attacks.jsma, model, x)


def measure(attack, model, x):
    seconds, _ = timed(attack, model, x)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main():
    rows = {name: (partial(on_digits, name), usual) for name, (_, usual) in WORK.items()}
    rows["jsma, 224 x 224 x 3"] = on_large_images, 4
    print("| Work | Images | Seconds | Peak memory (GB) |\n|---|---|---|---|")
    # A new process for each, since a peak never goes down.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name, (run, usual) in rows.items():
            (time_1, peak_1), (time_10, peak_10) = pool.map(run, (usual, 10 * usual))
            print(
                f"| {name} | {usual:,} / {10 * usual:,} | {time_1:.1f} / {time_10:.1f} "
                f"| {peak_1:.2f} / {peak_10:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
