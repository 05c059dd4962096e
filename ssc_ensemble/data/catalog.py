"""Datasets from tensorflow-datasets."""

import math
import os
import threading
from contextlib import suppress
from typing import Any

import numpy as np
import requests

from .dataset import Shape, Split, check_decoded_size
from .images import fit_image

_SECONDS_TO_REACH_THE_HOST = 4


def read_catalog(name: str, shape: Shape | None) -> tuple[Split | None, Split | None, list[str]]:
    """The training split, the test split and the class names: prepared, or else downloaded."""
    import tensorflow_datasets as tfds

    remedy = f"put {name}.npz in a folder and name that folder in SSC_ENSEMBLE_DATA"
    # Checked first, because tfds.builder looks for an unknown name online.
    if name.split(":")[0].split("/")[0] not in tfds.list_builders(with_community_datasets=False):
        raise FileNotFoundError(f"{name}: no such file, folder or tensorflow-datasets name")
    builder = tfds.builder(name)
    keys = builder.info.supervised_keys or ("image", "label")
    features = builder.info.features
    image, label = map(dict(features.items()).get, keys[:2])
    if not (isinstance(image, tfds.features.Image) and isinstance(label, tfds.features.ClassLabel)):
        raise ValueError(f"{name} is not an image classification dataset")
    if not builder.is_prepared():
        if os.environ.get("SSC_ENSEMBLE_OFFLINE") == "1":
            raise FileNotFoundError(
                f"{name} is not on this machine, and SSC_ENSEMBLE_OFFLINE=1 forbids the "
                f"download; {remedy}"
            )
        if not _reachable(builder):
            raise FileNotFoundError(
                f"{name} is not on this machine, and its host does not answer; {remedy}"
            )
        try:
            builder.download_and_prepare()
        except (OSError, tfds.download.DownloadError) as error:
            raise FileNotFoundError(f"the download of {name} failed ({error}); {remedy}") from error

    size = shape or image.shape
    if None in size:
        raise ValueError(f"{name} has images of many sizes; pass shape=(height, width, channels)")
    splits = builder.info.splits
    check_decoded_size(splits.total_num_examples * math.prod(size), name)

    def read(split: str) -> Split | None:
        if split not in splits:
            return None
        images = np.empty((splits[split].num_examples, *size), np.float32)
        labels = np.empty(len(images), np.int64)
        examples = builder.as_dataset(split=split).as_numpy_iterator()
        for index, example in enumerate(examples):
            images[index], labels[index] = fit_image(example[keys[0]], shape), example[keys[1]]
        # A test split whose labels are withheld has -1 for each.
        return (images, labels) if labels.min() >= 0 else None

    train, test = read("train"), read("test") or read("validation")
    if not (train or test):
        raise ValueError(f"{name} has no labelled train, test or validation split")
    return train, test, label.names


def _reachable(builder: Any) -> bool:
    """Whether the data's host answers. Without this, tfds retries for minutes."""
    url = getattr(builder, "URL", None) or next(iter(builder.url_infos or ()), "")
    if not url.startswith("http"):
        return True
    answered = threading.Event()

    def ask() -> None:
        with suppress(requests.RequestException):
            requests.head(url, timeout=_SECONDS_TO_REACH_THE_HOST)
            answered.set()

    # A name look-up ignores the timeout, so the request gets a thread that can be left behind.
    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(_SECONDS_TO_REACH_THE_HOST)
    return answered.is_set()
