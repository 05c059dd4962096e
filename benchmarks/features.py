"""Time the features that have no peer attack, through the library and the command line.

python -m benchmarks.features [NAME ...]
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import keras
import numpy as np
from PIL import Image

import ssc_ensemble as ssc
from ssc_ensemble.adaptive.setup import check_setup

from . import subjects
from .timing import print_header, print_row, timed

CURVE = (0.025, 0.05, 0.075, 0.1)
PHOTO_SIZE = (500, 375)  # ImageNet's commonest


def save(folder, model, dataset, train, test):
    """The command line's arguments for a model and its data."""
    data = subjects.dataset(dataset).subset(train, test)
    model.save(folder / "model.keras")
    keys = ("x_train", "y_train", "x_test", "y_test")
    np.savez(folder / "data.npz", **{key: getattr(data, key) for key in keys})
    return data, ["model.keras", "--data", "data.npz"]


def curve(folder, count):
    data, files = save(folder, subjects.load_pair("ensemble-cnn"), "mnist", 100, count)
    first, second = (subjects.load_pair("ensemble-cnn") for _ in range(2))
    x, y = data.x_test, data.y_test
    return (
        partial(ssc.audit_curve, first, x, y, CURVE),
        ["audit", *files, *(f"--eps={eps}" for eps in CURVE)],
        "four audits",
        lambda: [ssc.audit(second, x, y, eps) for eps in CURVE],
    )


def random_defense(folder, count):
    images, plain = keras.Input((28, 28, 1)), subjects.load("ensemble-cnn")
    noisy = keras.layers.GaussianNoise(0.1, seed=0)(images, training=True)
    model = keras.Model(images, plain(noisy, training=False))
    data, files = save(folder, model, "mnist", 100, count)
    audit = partial(ssc.audit, x=data.x_test, y=data.y_test, eps=0.05)
    command = ["audit", *files, "--eps=0.05"]
    return partial(audit, model), command, "without the noise", partial(audit, plain)


def harden(folder, count):
    model = subjects.load("resnet")
    data, files = save(folder, model, "cifar10", count, 100)
    return (
        partial(ssc.harden, data, 2 / 255, model=model, epochs=1, checkpoint=False),
        ["harden", *files, "--eps=2/255", "--epochs=1", "--images=10", "--out=guard.keras"],
        "a plain epoch",
        partial(ssc.training.fit, model, data.x_train, data.y_train, ssc.training.Schedule(1)),
    )


def set_up_check(folder, count):
    model = subjects.load("resnet")
    data, files = save(folder, model, "cifar10", 10, count)
    x, y = data.x_test, data.y_test
    return (
        lambda: check_setup(ssc.Ensemble.around(model, x, (0, 1)), x, y, (0, 1)),
        ["audit", *files, "--eps=0.1", "--images=2"],
        "`predict`",
        partial(model.predict, x, 256, verbose=0),
    )


def photos(folder, count):
    data, root = subjects.dataset("cifar10"), folder / "photos"
    grain = np.random.default_rng(0).integers(20, size=(*PHOTO_SIZE[::-1], 3), dtype=np.uint8)
    for index, (image, label) in enumerate(zip(data.x_train[:count], data.y_train, strict=False)):
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        large = Image.fromarray(np.uint8(235 * image)).resize(PHOTO_SIZE, Image.Resampling.NEAREST)
        Image.fromarray(np.asarray(large) + grain).save(root / f"{label}/{index}.jpg", quality=90)
    subjects.load_pair("resnet").save(folder / "guard.keras")
    keras_loader = partial(keras.utils.image_dataset_from_directory, image_size=(32, 32))
    return (
        partial(ssc.load_dataset, root, shape=(32, 32, 3)),
        ["detect", "guard.keras", *(path.relative_to(folder) for path in root.glob("*/*"))],
        "Keras's loader",
        lambda: list(keras_loader(root, verbose=False)),
    )


FEATURES = {
    "curve": (curve, (10, 500)),
    "random": (random_defense, (10, 200)),
    "harden": (harden, (500, 5000)),
    "set-up": (set_up_check, (10, 10_000)),
    "photos": (photos, (100, 10_000)),
}


def main():
    print_header("Feature", "Images", "Library (s)", "Command (s)", "For scale (s)")
    for name in sys.argv[1:] or FEATURES:
        prepare, sizes = FEATURES[name]
        for count in sizes:
            with tempfile.TemporaryDirectory() as folder:
                call, arguments, title, reference = prepare(Path(folder), count)
                command = [sys.executable, "-m", "ssc_cli", *arguments]
                program = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
                times = [timed(each)[0] for each in (call, partial(program, command), reference)]
            library, whole, scale = (f"{each:.1f}" for each in times)
            print_row(name, f"{count:,}", library, whole, f"{scale}, {title}")


if __name__ == "__main__":
    main()
