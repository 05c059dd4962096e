"""The papers' architectures, as functional models that end in logits.

Every initializer gets its own seed, because Keras's global seed is shared with whatever else runs
in the process.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

Shape = tuple[int, ...]
_VGG_BLOCKS = {16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


@keras.saving.register_keras_serializable(package="ssc_ensemble")
class NearIdentity(keras.Initializer):
    """A convolution kernel that passes its input on, so that depth does not slow training."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def __call__(self, shape: Shape, dtype: str | None = None) -> Any:
        kernel = np.array(keras.initializers.GlorotUniform(self.seed)(shape))
        height, width, channels, _ = shape
        kernel[..., :channels] *= 0.1
        kernel[height // 2, width // 2, :, :channels] += np.eye(channels)
        return keras.ops.convert_to_tensor(kernel, dtype)

    def get_config(self) -> dict[str, int]:
        return {"seed": self.seed}


class _Stack:
    """A chain of seeded layers."""

    def __init__(self, input_shape: Shape, front: Iterable[keras.Layer], seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._images = self._top = keras.Input(input_shape)
        self.add(*front)

    def add(self, *new_layers: keras.Layer) -> None:
        for layer in new_layers:
            self._top = layer(self._top)

    def conv(self, filters: int, size: int, near_identity: bool = False, **options: Any) -> None:
        if options.get("padding") == "same" and size == 3 and min(self._top.shape[1:3]) < size:
            # The same function. On AVX2, oneDNN trains a kernel wider than its input 100x slower.
            self.add(layers.ZeroPadding2D())
            options["padding"] = "valid"
        initializer = NearIdentity(self._seed()) if near_identity else self._initializer()
        self.add(layers.Conv2D(filters, size, kernel_initializer=initializer, **options))

    def residual(self, filters: int) -> None:
        shortcut = self._top
        self.conv(filters, 3, padding="same", use_bias=False)
        self.normalize(smooth=True)
        self._top = layers.Add()([shortcut, self._top])

    def dense(self, units: int, **options: Any) -> None:
        self.add(layers.Dense(units, kernel_initializer=self._initializer(), **options))

    def normalize(self, smooth: bool = False) -> None:
        # The default momentum of 0.99 leaves the statistics behind in a short run.
        self.add(layers.BatchNormalization(momentum=0.9))
        self.add(layers.Activation("silu") if smooth else layers.ReLU())

    def dropout(self, rate: float) -> None:
        self.add(layers.Dropout(rate, seed=self._seed()))

    def finish(self, classes: int) -> keras.Model:
        self.dense(classes)
        return keras.Model(self._images, self._top)

    def _seed(self) -> int:
        return int(self._random.integers(2**31))

    def _initializer(self) -> keras.Initializer:
        return keras.initializers.GlorotUniform(self._seed())


def small_cnn(
    input_shape: Shape = (28, 28, 1),
    classes: int = 10,
    front: Sequence[keras.Layer] = (),
    seed: int = 0,
) -> keras.Model:
    """The ensemble paper's MNIST network.

    Args:
        input_shape: (height, width, channels).
        classes: the number of logits.
        front: layers to apply to the image first, such as `SSC` or `split_and_shuffle`.
        seed: for the first weights and the dropout.
    """
    stack = _Stack(input_shape, front, seed)
    for filters, size in ((8, 5), (16, 3)):
        stack.conv(filters, size, padding="same", use_bias=False)
        # Pooling first leaves a quarter as much to normalize, which nearly halves training time.
        stack.add(layers.MaxPooling2D(padding="same"))
        stack.normalize()
    stack.add(layers.Flatten())
    stack.dropout(0.1)
    stack.dense(10, use_bias=False)
    stack.normalize()
    return stack.finish(classes)


def ssc_cnn(
    input_shape: Shape = (28, 28, 1),
    classes: int = 10,
    front: Sequence[keras.Layer] = (),
    seed: int = 0,
    width: float = 1.0,
) -> keras.Model:
    """The SSCNets paper's MNIST network.

    Args:
        input_shape: (height, width, channels).
        classes: the number of logits.
        front: layers to apply to the image first, such as `SSC` or `split_and_shuffle`.
        seed: for the first weights.
        width: scales the size of every hidden layer.
    """
    stack = _Stack(input_shape, front, seed)
    stack.conv(round(64 * width), 8, strides=2, padding="same", activation="relu")
    stack.conv(round(128 * width), 6, strides=2, activation="relu")
    stack.conv(round(128 * width), 5, activation="relu")
    stack.add(layers.Flatten())
    return stack.finish(classes)


def vgg(
    input_shape: Shape = (32, 32, 3),
    classes: int = 10,
    front: Sequence[keras.Layer] = (),
    seed: int = 0,
    depth: int = 16,
    width: float = 1.0,
) -> keras.Model:
    """VGG-16 or VGG-19 with batch normalization.

    Args:
        input_shape: (height, width, channels).
        classes: the number of logits.
        front: layers to apply to the image first, such as `SSC` or `split_and_shuffle`.
        seed: for the first weights and the dropout.
        depth: 16 or 19.
        width: scales the size of every hidden layer.
    """
    if depth not in _VGG_BLOCKS:
        raise ValueError(f"depth must be 16 or 19, got {depth}")
    stack = _Stack(input_shape, front, seed)
    for block, filters in enumerate((64, 128, 256, 512, 512)):
        for index in range(repeats := _VGG_BLOCKS[depth][block]):
            is_first = block == index == 0
            stack.conv(
                round(filters * width),
                3,
                near_identity=not is_first,
                padding="same",
                use_bias=False,
            )
            if index == repeats - 1:
                stack.add(layers.MaxPooling2D(padding="same"))
            stack.normalize()
    stack.add(layers.Flatten())
    for _ in range(2):
        stack.dense(round(4096 * width), use_bias=False)
        stack.normalize()
        stack.dropout(0.2)
    return stack.finish(classes)


def substitute_cnn(
    input_shape: Shape = (28, 28, 1),
    classes: int = 10,
    front: Sequence[keras.Layer] = (),
    seed: int = 0,
) -> keras.Model:
    """Stride-2 convolutions and one hidden Dense layer: an architecture from neither paper.

    Args:
        input_shape: (height, width, channels).
        classes: the number of logits.
        front: layers to apply to the image first, such as `SSC` or `split_and_shuffle`.
        seed: for the first weights.
    """
    stack = _Stack(input_shape, front, seed)
    for filters in (16, 32):
        stack.conv(filters, 4, strides=2, padding="same", activation="relu")
    stack.add(layers.Flatten())
    stack.dense(100, activation="relu")
    return stack.finish(classes)


def robust_cnn(input_shape: Shape = (28, 28, 1), classes: int = 10, seed: int = 0) -> keras.Model:
    """The network that `harden` trains: stride-2 convolutions, and residual ones on small maps.

    Args:
        input_shape: (height, width, channels).
        classes: the number of logits.
        seed: for the first weights.
    """
    stack = _Stack(input_shape, (), seed)
    halvings = max(1, math.ceil(math.log2(max(input_shape[:2]) / 4)))
    widest = 128 if input_shape[-1] == 1 else 192
    for left in reversed(range(halvings)):
        filters = max(widest >> left, 16)
        stack.conv(filters, 3, strides=2, padding="same", use_bias=False)
        stack.normalize(smooth=True)
        if left < 2:
            stack.residual(filters)
    stack.add(layers.GlobalAveragePooling2D())
    return stack.finish(classes)
