"""Reading image files."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image

from ..common.checks import Array
from .sources import OpenShape, Resize

MAX_IMAGE_PIXELS = 50_000_000
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF", "JPEG2000")
_THREADS = 2  # more would hold more full-size photos in memory
_FILES_AT_ONCE = 64
_LUMA = np.array([0.299, 0.587, 0.114])
_BLANK_LEVELS = 8  # compression leaves this much variation in a plain colour
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(
    path: str | Path, shape: OpenShape | None = None, resize: Resize | None = None
) -> Array:
    """One upright image as float32 in [0, 1]. Like Keras's own loader, this drops any alpha.

    Args:
        path: the image file.
        shape: the (height, width, channels) to fit it to. A size of None stays as in the file.
        resize: a function that resizes its pixels. The default is bilinear, as in Keras's loader.
    """
    try:
        # Pillow's warning about large images is replaced by the stricter limit below.
        with warnings.catch_warnings(action="ignore"), _open(path) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            pixels = _pixels(_upright(image))
    except FileNotFoundError:
        raise FileNotFoundError(f"{path}: no such file") from None
    except Image.DecompressionBombError:
        raise ValueError(
            f"{path}: the image is over the limit of {MAX_IMAGE_PIXELS:,} pixels"
        ) from None
    except Exception as error:  # Pillow raises many kinds for a damaged file
        raise ValueError(f"{path}: not a readable image ({error})") from error
    return fit_image(pixels, shape, resize)


def read_in_threads(read: Callable[[Any], Array], paths: Sequence[Any]) -> Iterator[Future[Array]]:
    """The finished `read(path)` for each path, in order."""
    for start in range(0, len(paths), _FILES_AT_ONCE):
        # `read_image` swaps the process's warning filters. This restores them, whoever ends last.
        with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(_THREADS) as pool:
            chunk = paths[start : start + _FILES_AT_ONCE]
            # The context says whether an error should name an option or an argument.
            reads = [pool.submit(copy_context().run, read, path) for path in chunk]
        yield from reads


def is_image(path: Path) -> bool:
    """Whether a file is in a format that we read, by its suffix or else by its content."""
    if Image.registered_extensions().get(path.suffix.lower()) in _FORMATS:
        return True
    try:
        with warnings.catch_warnings(action="ignore"), _open(path):
            return True
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False


def fit_image(pixels: Array, shape: OpenShape | None, resize: Resize | None = None) -> Array:
    """Unsigned integer pixels (height, width, channels) as floats in [0, 1], of `shape`."""
    white = np.float32(np.iinfo(pixels.dtype).max)
    if shape is None:
        return pixels / white
    size = tuple(needed or own for needed, own in zip(shape, pixels.shape, strict=True))
    if size[-1] not in (1, 3):
        raise ValueError(f"image files are grey or RGB, but the model takes {size[-1]} channels")
    if pixels.shape[:2] != size[:2]:
        pixels = np.asarray(resize(pixels) if resize else _bilinear(pixels, size[:2]))
    if size[-1] == 1 and pixels.shape[-1] == 3:
        pixels = (pixels @ _LUMA[:, None]).astype(np.float32)
    return np.broadcast_to(pixels / white, size).clip(0, 1)


def _bilinear(pixels: Array, size: tuple[int, ...]) -> Array:
    """`tf.image.resize`, without the checks that take longer than the resizing."""
    batch = tf.raw_ops.ResizeBilinear(images=pixels[None], size=size, half_pixel_centers=True)
    return batch.numpy()[0]


def _open(path: str | Path) -> Image.Image:
    # Not every build of Pillow has every format.
    available = Image.registered_extensions().values()
    return Image.open(path, formats=[name for name in _FORMATS if name in available])


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also writes the other tags back, and fails on a mistyped one."""
    image.load()  # which turns a TIFF, and drops its tag
    turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def _pixels(image: Image.Image) -> Array:
    if image.mode.startswith(("I", "F")):
        return _deep_grey(np.asarray(image))[..., None]
    if image.has_transparency_data:
        image = image.convert("RGBA")
        *colours, alpha = np.ptp(np.asarray(image.getextrema()), axis=1)
        if max(colours) <= _BLANK_LEVELS < alpha:
            raise ValueError(
                "the picture is only in its alpha channel, which a model does not see; "
                "flatten the transparent image onto the background that the model expects"
            )
    pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    # One row shows that a photo is in colour, far sooner than all of them.
    is_grey = all((part == part[..., :1]).all() for part in (pixels[len(pixels) // 2], pixels))
    return pixels[..., :1] if is_grey else pixels


def _deep_grey(values: Array) -> Array:
    levels = np.iinfo(np.uint16).max
    white = 1 if values.dtype.kind == "f" else levels
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= white or (values.dtype == np.int32 and 0 < high <= 255):
        raise ValueError(
            f"its pixels run from {low:g} to {high:g}, so their scale is ambiguous; "
            "save it with 8 or 16 bits"
        )
    return np.rint(values * (levels / white)).astype(np.uint16)
