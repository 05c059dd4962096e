"""The networks to race on. They are trained briefly, once, and kept in the cache."""

from functools import cache, partial

import joblib
import keras
from keras import layers

import ssc_ensemble as ssc
from ssc_ensemble.common.files import atomic_path
from ssc_ensemble.training.checkpoints import cache_folder

FOLDER = cache_folder() / "bench"
remembered = joblib.Memory(FOLDER, verbose=0).cache


def resnet(front=(), seed=0):
    """A residual network that none of the attacks was tuned on."""
    keras.utils.set_random_seed(seed)

    def conv(x, filters, size=3, strides=1):
        x = layers.Conv2D(filters, size, strides, "same", use_bias=False)(x)
        return layers.BatchNormalization(momentum=0.9)(x)

    images = keras.Input((32, 32, 3))
    x = layers.ReLU()(conv(front[0](images) if front else images, 16))
    for filters, strides in ((16, 1), (32, 2), (64, 2)):
        shortcut = x if strides == 1 else conv(x, filters, 1, strides)
        x = layers.ReLU()(shortcut + conv(layers.ReLU()(conv(x, filters, 3, strides)), filters))
    return keras.Model(images, layers.Dense(10)(layers.GlobalAveragePooling2D()(x)))


def behind_ssc(front=(), seed=0):
    return ssc.models.small_cnn(front=[ssc.SSC(), *front], seed=seed)


NETWORKS = {
    "ensemble-cnn": ("mnist", ssc.models.small_cnn),
    "sscnets-cnn": ("mnist", ssc.models.ssc_cnn),
    "with-ssc": ("mnist", behind_ssc),
    "vgg16-eighth": ("cifar10", partial(ssc.models.vgg, width=1 / 8)),
    "resnet": ("cifar10", resnet),
}
USUAL = ("ensemble-cnn", "sscnets-cnn", "vgg16-eighth", "resnet")


@cache
def dataset(name):
    return ssc.load_dataset(name).subset(train=15_000)


def load(name, detector=False):
    """A new model object, so that no contestant inherits another's traces."""
    source, build = NETWORKS[name]
    path = FOLDER / f"{name}{'-shuffle9' * detector}.keras"
    if not path.exists():
        data = dataset(source)
        model = build(front=[ssc.split_and_shuffle()] if detector else [], seed=int(detector))
        ssc.training.fit(
            model, data.x_train, data.y_train, ssc.training.Schedule(1, learning_rate=0.003)
        )
        with atomic_path(path) as scratch:
            model.save(scratch)
    return keras.saving.load_model(path)


def load_pair(name):
    return ssc.Ensemble(load(name), [load(name, detector=True)])


@remembered
def right_answers(name, on_pair, split, count):
    """The first images that the network, or the pair, accepts with the right label."""
    data = dataset(NETWORKS[name][0])
    x, y = (getattr(data, f"{part}_{split}")[: 5 * count + 50] for part in "xy")
    defense = load_pair(name) if on_pair else ssc.Ensemble(load(name), [], min_margin=0)
    right = defense.detect(x).accepted_right(y)
    if right.sum() < count:
        raise ValueError(f"{name} gets only {right.sum()} {split} images right")
    return x[right][:count], y[right][:count]
