"""How often the set-up check stops an honest set-up, and how often it names a wrong one.

python -m benchmarks.setup_check
"""

import logging
import time

import keras
import numpy as np
import pandas as pd

import ssc_ensemble as ssc
from ssc_ensemble.adaptive.setup import check_setup
from ssc_ensemble.models.preprocessing import MODES, Preprocessing

SAMPLE_SIZES = (4, 16, 64, 256)
TRAINING_IMAGES = (64, 160, 320, 640, 6400)  # from a model that has barely learned to a fair one
DRAWS = 10


def expecting(network, form):
    """`network` as it would be had it been trained on images in `form`."""
    images = keras.Input(network.input_shape[1:])
    rgb = keras.ops.flip(images, -1) if form.bgr else images
    return keras.Model(
        images, network(keras.layers.Rescaling(list(form.std), list(form.mean))(rgb))
    )


def trials(network, data, relabel=lambda y: y, advice=""):
    """For each sample size, how many draws are stopped with `advice`; then the slowest check."""
    ensemble, row, slowest = ssc.Ensemble.around(network, data.x_test, (0, 1)), {}, 0
    random = np.random.default_rng(0)
    for size in SAMPLE_SIZES:
        row[size] = 0
        for _ in range(DRAWS):
            chosen, start = random.choice(len(data.y_test), size, replace=False), time.time()
            try:
                check_setup(ensemble, data.x_test[chosen], relabel(data.y_test[chosen]), (0, 1))
            except ValueError as error:
                row[size] += advice in str(error)
            slowest = max(slowest, time.time() - start)
    return row | {"slowest, s": round(slowest, 1)}


def main():
    logging.getLogger("ssc_ensemble").setLevel(logging.ERROR)
    honest, wrong = {}, {}
    for name in ("mnist", "cifar10"):
        data = ssc.load_dataset(name)
        for count in TRAINING_IMAGES:
            network = ssc.models.small_cnn(data.image_shape, seed=0)
            x, y = data.x_train[:count], data.y_train[:count]
            ssc.training.fit(network, x, y, ssc.training.Schedule(3, 32), seed=0)
            accuracy = np.mean(np.argmax(network(data.x_test[:1000]), 1) == data.y_test[:1000])
            title = f"{name}, {accuracy:.0%} accurate"
            honest[title] = trials(network, data)
        swap = np.array([0, 8, 2, 3, 4, 5, 6, 7, 1, 9]).take
        wrong[title, "off by one"] = trials(network, data, lambda y: (y + 1) % 10, "class order")
        wrong[title, "two swapped"] = trials(network, data, swap, "class order")
    for advice, form in {"0, 255": Preprocessing(std=(1 / 255,)), **MODES}.items():
        wrong[title, advice] = trials(expecting(network, form), data, advice=advice)
    for heading, rows in (("Honest set-ups stopped", honest), ("Wrong set-ups named", wrong)):
        print(f"{heading}, of {DRAWS} draws of each size", pd.DataFrame(rows).T, sep="\n")


if __name__ == "__main__":
    main()
