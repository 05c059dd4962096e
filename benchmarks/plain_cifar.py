"""Train an ordinary CIFAR-10 network, as a user might bring one to `harden`.

python -m benchmarks.plain_cifar plain.keras
"""

import sys

import keras
from keras import layers

import ssc_ensemble as ssc
from ssc_ensemble.models.graph import Tensor


def _convolve(features: Tensor, filters: int, strides: int = 1) -> Tensor:
    features = layers.Conv2D(filters, 3, strides, "same", use_bias=False)(features)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(features))


def plain_network() -> keras.Model:
    """Preprocessing, residual branches, batch normalization, dropout and a softmax."""
    images = keras.Input((32, 32, 3))
    features = _convolve(layers.Normalization(mean=0.47, variance=0.06, axis=None)(images), 32, 2)
    for filters in (64, 128):
        features = _convolve(features, filters, 2)
        features = layers.Add()([features, _convolve(features, filters)])
    pooled = layers.Dropout(0.1)(layers.GlobalAveragePooling2D()(features))
    return keras.Model(images, layers.Dense(10, "softmax")(pooled))


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    data = ssc.load_dataset("cifar10")
    model = plain_network()
    for seed, muon_rate in enumerate((0.05, 0.012)):
        schedule = ssc.training.Schedule(8, 128, 0.003, shift=2, flip=True, muon_rate=muon_rate)
        ssc.training.fit(model, data.x_train, data.y_train, schedule, seed=seed)
    model.save(sys.argv[1])
    print("test accuracy:", (model.predict(data.x_test, verbose=0).argmax(1) == data.y_test).mean())
