"""A folder of images for each class, with or without train/ and test/ above them."""

import math
import unicodedata
from pathlib import Path

import numpy as np

from ..common.progress import track
from .dataset import Shape, Split, check_decoded_size
from .images import SUFFIXES, read_image

_TEST_FOLDERS = ("test", "val", "valid", "validation")  # the first one present is used


def read_folder(root: Path, shape: Shape | None) -> tuple[Split | None, Split | None, list[str]]:
    """The training split, the test split and the class names, in Keras's order."""
    train, test = _split_folders(root)
    names = [_name(folder) for folder in _subfolders(train or test or root)]
    listings = [_list_images(folder, names) if folder else None for folder in (train, test)]
    paths = [path for listing in listings if listing for path in listing]
    size = shape or read_image(paths[0]).shape
    check_decoded_size(len(paths) * math.prod(size), root)

    images = np.empty((len(paths), *size), np.float32)
    for index, path in enumerate(track(paths, "reading images", len(paths), "image")):
        image = read_image(path, shape)
        if image.shape[:2] != size[:2]:
            raise ValueError(
                f"{path} is {image.shape[:2]}, but {paths[0]} is {size[:2]}; "
                "pass shape=(height, width, channels) to resize them"
            )
        if image.shape[-1] > images.shape[-1]:
            check_decoded_size(3 * images.size, root)
            images = images.repeat(3, axis=-1)
        images[index] = image
    parts = np.split(images, [len(listings[0] or ())])
    splits = [
        (part, np.array(list(listing.values()), np.int64)) if listing else None
        for part, listing in zip(parts, listings, strict=True)
    ]
    return splits[0], splits[1], names


def _split_folders(root: Path) -> tuple[Path | None, Path | None]:
    folders = {folder.name.lower(): folder for folder in _subfolders(root)}
    if not folders.keys() & {"train", "test"} or not any(map(_subfolders, folders.values())):
        if folders.keys() >= {"train", "test"}:
            raise ValueError(f"{root}: train/ and test/ need a folder for each class inside them")
        return root, None
    if others := folders.keys() - {"train", *_TEST_FOLDERS}:
        raise ValueError(
            f"{root}: it is ambiguous whether {sorted(others)} are classes, because train/ or "
            "test/ is beside them; move them, or name the folder that holds the classes"
        )
    return folders.get("train"), next((folders[n] for n in _TEST_FOLDERS if n in folders), None)


def _list_images(split: Path, names: list[str]) -> dict[Path, int]:
    labels = {}
    for folder in _subfolders(split):
        if _name(folder) not in names:
            raise ValueError(f"{folder}: there is no such class among the training folders")
        for path in sorted(folder.rglob("*")):
            hidden = any(map(_is_stray, path.relative_to(folder).parts))
            if path.suffix.lower() in SUFFIXES and not hidden and not path.is_dir():
                labels[path] = names.index(_name(folder))
    if not labels:
        raise ValueError(
            f"{split}: found no images; expected a folder of PNG or JPEG files per class"
        )
    return labels


def _subfolders(folder: Path) -> list[Path]:
    children = (path for path in folder.iterdir() if path.is_dir() and not _is_stray(path.name))
    return sorted(children, key=lambda path: path.name)


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _name(folder: Path) -> str:
    # macOS spells accents as two code points, and other systems as one.
    return unicodedata.normalize("NFC", folder.name)
