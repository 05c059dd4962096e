"""Datasets from tensorflow-datasets."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import requests

from .images import fit_image
from .reading import some_of
from .sources import TEST_WORDS, TRAIN_WORDS, Example, Needs, Source, Split, ask_for_shape

_SECONDS_TO_REACH_THE_HOST = 4


def read_catalog(name: str, needs: Needs) -> Source:
    """The prepared copy, or else the download."""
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

    shape = tuple(needed or own for needed, own in zip(needs.shape, image.shape, strict=True))
    if None in shape:
        raise ValueError(f"{name} has images of many sizes; {ask_for_shape()}")
    splits = builder.info.splits

    def labelled(split: str) -> Split | None:
        def examples() -> Iterator[Example]:
            for example in builder.as_dataset(split=split).as_numpy_iterator():
                yield fit_image(example[keys[0]], shape, needs.resize), int(example[keys[1]])

        # A test split whose labels are withheld has -1 for each.
        if split not in splits or next(examples())[1] < 0:
            return None
        return Split(split, splits[split].num_examples, shape, examples)

    train, test = (
        next(filter(None, map(labelled, words)), None) for words in (TRAIN_WORDS, TEST_WORDS)
    )
    if not (train or test):
        raise ValueError(f"{name} has no labelled train, test or validation split")
    unused = sorted(splits.keys() - {split.name for split in (train, test) if split})
    notes = [f"These splits are not used: {some_of(unused)}."] if unused else []
    return Source("tensorflow-datasets", train, test, tuple(label.names), notes=notes)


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
