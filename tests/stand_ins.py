"""Small stand-ins for the models that users bring."""

import keras
import numpy as np
from keras import layers

SHAPE = (8, 8, 3)
COLOURS = np.random.default_rng(3).uniform(0.15, 0.85, (10, 3))
COLOUR_NAMES = [f"colour {letter}" for letter in "abcdefghij"]


def swatches(count, blur=0.03, seed=0, shape=SHAPE):
    """Images in [0, 1] whose class is their colour. More `blur` makes the classes overlap."""
    random = np.random.default_rng(seed)
    y = np.arange(count) % len(COLOURS)
    colours = COLOURS[y] + random.normal(0, blur, (count, 3))
    x = colours[:, None, None] + random.normal(0, 0.02, (count, *shape))
    return x.clip(0, 1).astype("f4"), y


def as_bytes(x):
    return np.rint(255 * x).astype("u1")


def keras_mode(mode):
    """Keras's own preprocessing, for pixels in [0, 1]."""
    return lambda x: keras.applications.imagenet_utils.preprocess_input(255 * x, mode=mode)


def colour_model(prepare=lambda x: x, shape=SHAPE):
    """Names the nearest colour, given images that have been through `prepare`."""
    centres = prepare(COLOURS[:, None, None].astype("f4"))[:, 0, 0]
    model = keras.Sequential(
        [keras.Input(shape), layers.GlobalAveragePooling2D(), layers.Dense(len(centres))]
    )
    sharpness = 1 / centres.var()
    model.set_weights([2 * sharpness * centres.T, -sharpness * np.square(centres).sum(axis=1)])
    return model


@keras.saving.register_keras_serializable(package="stand_ins")
class Pipeline(keras.Model):
    """Like a KerasHub classifier: only `predict` applies the preprocessor."""

    def __init__(self, network, preprocessor, **kwargs):
        images = keras.Input((None, None, 3))
        super().__init__(images, network(images), **kwargs)
        self.network, self.preprocessor = network, preprocessor

    def predict(self, x, **kwargs):
        return super().predict(self.preprocessor(x), **{"verbose": 0} | kwargs)

    def get_config(self):
        parts = {"network": self.network, "preprocessor": self.preprocessor}
        return keras.saving.serialize_keras_object(parts)

    @classmethod
    def from_config(cls, config):
        return cls(**keras.saving.deserialize_keras_object(config))


def pipeline():
    """Its `predict` takes pixels from 0 to 255 of any size, and looks at the central square."""
    steps = [layers.Resizing(8, 8, crop_to_aspect_ratio=True), layers.Rescaling(2 / 255, -1)]
    preprocessor = keras.Sequential([keras.Input((None, None, 3)), *steps])
    return Pipeline(colour_model(keras_mode("tf"), (None, None, 3)), preprocessor)
