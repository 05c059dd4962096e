"""Finding the neurons that a classifier relies on (Alam et al., arXiv 2208.08697, section 6)."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from ..common.batches import map_batches
from ..common.checks import Array, check_count, check_images, check_number
from ..common.progress import track
from ..models.graph import Graph, Step, Tensor, flatten
from ..models.interface import shaped_for
from ..models.joining import as_predicted


def significant_weights(
    classifier: keras.Model,
    x: ArrayLike,
    k: float = 0.5,
    *,
    layers: int = 2,
    max_share: float = 0.5,
    max_pixels: int = 400,
    pixel_threshold: float = 1.0,
    pixel_share: float = 0.5,
    neuron_threshold: float = 1.0,
    count_threshold: float = 1.0,
) -> list[Array]:
    """Boolean masks over the inputs of the last Dense layers, true for significant neurons.

    Args:
        classifier: a trained Sequential or functional model.
        x: training images; 200 are enough.
        k: a neuron is significant if it is active in more than this share of `x` (theta 5).
        layers: how many of the last Dense layers get a mask.
        max_share: the most of a layer that is masked, the most often active neurons first.
        max_pixels: with more important pixels than this, an evenly spread sample stands for them.
        pixel_threshold: theta 1, as a multiple of the mean gradient magnitude.
        pixel_share: theta 4, as a share of `x`.
        neuron_threshold: theta 2, as a multiple of the layer's mean gradient magnitude.
        count_threshold: theta 3, as a multiple of the layer's mean count.
    """
    k, max_share = check_number("k", k, high=1), check_number("max_share", max_share, high=1)
    images = check_images(x, (-np.inf, np.inf))
    classifier = as_predicted(classifier, images.shape[1:])
    images = shaped_for(classifier, images)
    graph = flatten(classifier)
    dense = graph.steps_of(keras.layers.Dense)[-check_count("layers", layers) :]
    if not dense:
        raise ValueError(
            "contrast-significant-features needs a Sequential or functional model with a Dense "
            "layer; use a shuffle detector for this one"
        )
    if any(getattr(step.layer, "quantization_mode", None) for step in graph.steps):
        raise ValueError(
            "contrast-significant-features cannot differentiate quantized layers; "
            "use the model from before it was quantized"
        )
    check_count("the number of images", len(images))
    pixels = _important_pixels(graph, dense[-1], images, pixel_threshold, pixel_share)
    kept = min(len(pixels), check_count("max_pixels", max_pixels))
    pixels = pixels[np.linspace(0, len(pixels) - 1, kept).astype(int)]

    measure = _trace_sensitivity(graph, dense, images.shape[1:])
    size = graph.batch_size(images.shape[1:])
    # Half precision halves the one large array here; scaling keeps it clear of underflow.
    samples, means = [], []
    for image in track(images, "significant weights", len(images), "image"):
        magnitudes = map_batches(
            lambda batch, image=image: measure(image, batch),
            pixels,
            batch_size=size,
            description="pixels",
        )
        magnitudes = [np.asarray(layer) for layer in magnitudes]
        means.append([layer.mean() + 1e-30 for layer in magnitudes])
        samples.append(
            [(m / mean).astype(np.float16) for m, mean in zip(magnitudes, means[-1], strict=True)]
        )

    masks = []
    for by_image, mean in zip(zip(*samples, strict=True), np.transpose(means), strict=True):
        limits = neuron_threshold * mean.mean() / mean
        counts = np.array(
            [(m > limit).sum(axis=0) for m, limit in zip(by_image, limits, strict=True)]
        )
        activity = (counts > count_threshold * counts.mean()).mean(axis=0)
        ranking = np.lexsort((-counts.sum(axis=0), -activity))
        mask = activity > k
        mask[ranking[int(max_share * len(mask)) :]] = False
        masks.append(mask)
    return masks


def _important_pixels(
    graph: Graph, last: Step, images: Array, threshold: float, share: float
) -> Array:
    def saliency(batch: Array) -> Array:
        inputs = tf.constant(batch)
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            # Recomputed from the last layer's input, so that a softmax after it changes nothing.
            kernel = last.layer.kernel
            logits = tf.cast(graph.slots(inputs)[last.reads[0]], kernel.dtype) @ kernel
            top = tf.reduce_max(logits + (last.layer.bias if last.layer.use_bias else 0), axis=-1)
        gradient = tape.gradient(top, inputs)
        if gradient is None:
            raise ValueError(
                "contrast-significant-features needs the model's input gradient, and it has "
                "none; use a shuffle detector for this one"
            )
        return np.abs(gradient).reshape(len(batch), -1)

    size = graph.batch_size(images.shape[1:])
    magnitudes = map_batches(saliency, images, batch_size=size, description="important pixels")
    frequency = (magnitudes > threshold * magnitudes.mean()).mean(axis=0)
    # If no pixel matters that often, as when objects move around, the most frequent ones serve.
    return np.flatnonzero((frequency > share) | (frequency == frequency.max()))


def _trace_sensitivity(
    graph: Graph, dense: list[Step], shape: tuple[int, ...]
) -> Callable[..., Any]:
    """A function of one image and some pixels: |d neuron / d pixel| for each layer.

    Forward mode gives every neuron's derivative in one pass for each pixel.
    """

    def sensitivity(image: Tensor, pixels: Tensor) -> tuple[Tensor, ...]:
        tangents = tf.reshape(tf.one_hot(pixels, int(np.prod(shape))), [-1, *shape])
        copies = image + tf.zeros_like(tangents)
        slots = graph.slots(copies)
        results = []
        for step in dense:
            neurons = slots[step.reads[0]]
            # The backward pass is linear in `weights`; differentiating it again runs it forward.
            weights = tf.identity(tf.zeros_like(neurons))
            with tf.compat.v1.get_default_graph().gradient_override_map(_LINEAR_RESIZE):
                (backward,) = tf.gradients(neurons, copies, weights)
            (forward,) = tf.gradients(backward, weights, tangents)
            magnitude = tf.abs(tf.cast(forward, tf.float32))
            results.append(tf.reduce_mean(magnitude, axis=list(range(1, len(neurons.shape) - 1))))
        return tuple(results)

    specs = tf.TensorSpec(shape), tf.TensorSpec([None], tf.int64)
    return tf.function(sensitivity, autograph=False).get_concrete_function(*specs)


# TensorFlow has no gradient for the gradient of a resize. It is the resize itself.
_LINEAR_RESIZE = {
    f"Resize{kind}Grad": "SscEnsembleResize" for kind in ("Bilinear", "Bicubic", "NearestNeighbor")
}


@tf.RegisterGradient("SscEnsembleResize")
def _resize_again(op: tf.Operation, upstream: Tensor) -> list[Tensor]:
    resize = getattr(tf.raw_ops, op.type.removesuffix("Grad"))
    options = {name: op.get_attr(name) for name in ("align_corners", "half_pixel_centers")}
    resized = resize(images=upstream, size=tf.shape(op.inputs[0])[1:3], **options)
    return [tf.cast(resized, op.inputs[0].dtype), None]
