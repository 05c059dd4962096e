"""Reading image files."""

import warnings
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps

from ..common.checks import Array
from .dataset import Shape

MAX_IMAGE_PIXELS = 50_000_000
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP")
_LUMA = np.array([0.299, 0.587, 0.114])


def read_image(path: str | Path, shape: Shape | None = None) -> Array:
    """One upright image as float32 in [0, 1], fitted to `shape` (height, width, channels).

    Like Keras's own loader, this drops any alpha channel and resizes bilinearly.
    """
    try:
        # Pillow's warning about large images is replaced by the stricter limit below.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            ImageOps.exif_transpose(image, in_place=True)
            pixels = _pixels(image)
    except FileNotFoundError:
        raise FileNotFoundError(f"{path}: no such file") from None
    except Image.DecompressionBombError:
        raise ValueError(
            f"{path}: the image is over the limit of {MAX_IMAGE_PIXELS:,} pixels"
        ) from None
    except (OSError, SyntaxError, ValueError) as error:
        raise ValueError(f"{path}: not a readable image ({error})") from error
    return fit_image(pixels, shape)


def fit_image(pixels: Array, shape: Shape | None) -> Array:
    """Unsigned integer pixels (height, width, channels) as floats in [0, 1], of `shape`."""
    white = np.float32(np.iinfo(pixels.dtype).max)
    if shape is None:
        return pixels / white
    if shape[-1] not in (1, 3):
        raise ValueError(f"image files are grey or RGB, but the model takes {shape[-1]} channels")
    if pixels.shape[:2] != shape[:2]:
        pixels = tf.image.resize(pixels, shape[:2]).numpy()
    if shape[-1] == 1 and pixels.shape[-1] == 3:
        pixels = (pixels @ _LUMA[:, None]).astype(np.float32)
    return np.broadcast_to(pixels / white, shape).clip(0, 1)


def _pixels(image: Image.Image) -> Array:
    if image.mode.startswith("I"):
        return np.asarray(image).astype(np.uint16)[..., None]
    pixels = np.asarray(image.convert("RGB"))
    return pixels[..., :1] if (pixels == pixels[..., :1]).all() else pixels
