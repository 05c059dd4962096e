"""Telling images apart by their content, at 8 bits, so that the source does not matter."""

import hashlib

import numpy as np

from ..common.checks import Array

_DIGEST_BYTES = 8


def content(image: Array) -> bytes:
    return np.rint(255 * image).astype("u1").tobytes()


def digest(pixels: bytes) -> bytes:
    """Equal for equal images, whatever their labels."""
    return hashlib.sha256(pixels).digest()[:_DIGEST_BYTES]


def rank(pixels: bytes, label: int, seed: int) -> bytes:
    """Sorting by this shuffles images."""
    return hashlib.sha256(f"{seed} {label} ".encode() + pixels).digest()


def pack_digests(images: Array) -> bytes:
    """A record of `images`, for a guard to recognize its training images by."""
    return b"".join(sorted({digest(content(image)) for image in images}))


def unpack_digests(packed: bytes) -> set[bytes]:
    return {packed[at : at + _DIGEST_BYTES] for at in range(0, len(packed), _DIGEST_BYTES)}


def in_record(images: Array, packed: bytes) -> Array:
    """Per image: whether it is among those that were packed."""
    record = unpack_digests(packed)
    return np.array([digest(content(image)) in record for image in images], bool)
