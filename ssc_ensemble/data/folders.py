"""Image files: in a folder for each class, with or without splits above them, or all in one."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..common.checks import Array
from ..common.progress import track
from .classes import look_up
from .images import read_image, read_in_threads
from .layout import Folder, check_holds_classes, find_splits, scan
from .reading import counted, some_of
from .sources import NO_LABEL, Example, Needs, Shape, Source, Split, ask_for_shape

_Listing = dict[Path, int]


def read_folder(path: Path, needs: Needs) -> Source:
    root, known = scan(path), needs.class_names or ()
    if not root.all_images:
        others = [each.name for each in root.all_others]
        raise ValueError(
            f"{path}: found no images{f', only {some_of(others)}' if others else ''}; "
            "expected files such as PNG, JPEG or TIFF"
        )
    train, test = find_splits(root, known)
    used = [folder for folder in (train, test) if folder]
    unused = [each for each in root.children if train is not root and each not in used]
    notes = [
        f"The folder {each.name!r}, with {counted(len(each.all_images), 'image')}, is not used."
        for each in unused
    ]
    skipped = root.all_others
    if root.filled:
        for folder in used:
            check_holds_classes(folder, known)
        names = _class_names(used, known)
        listings = {folder.path: _list_images(folder, names) for folder in used}
        skipped += sorted({image for folder in (root, *used) for image in folder.images})
        if empty := [f"{f.name}/{c.name}" for f in used for c in f.children if not c.all_images]:
            notes.append(f"There are no images in {some_of(empty)}.")
    else:
        names, listings = None, {path: dict.fromkeys(root.images, NO_LABEL)}
    shape = _common_shape([file for listing in listings.values() for file in listing], needs)

    def split(folder: Folder | None) -> Split | None:
        if folder is None:
            return None
        listing = listings[folder.path]
        name = "all" if folder is root else folder.name
        return Split(name, len(listing), shape, partial(_read_files, listing, shape, needs))

    return Source(
        f"folder {path.name}",
        split(train),
        split(test),
        names,
        labelled=names is not None,
        skipped=tuple(file.relative_to(path).as_posix() for file in skipped),
        notes=notes,
    )


def _class_names(splits: list[Folder], known: tuple[str, ...]) -> tuple[str, ...]:
    """In Keras's order. Only where the order does not matter may a class be empty or absent."""
    first = splits[0]
    names = tuple(dict.fromkeys(folder.name for split in splits for folder in split.filled))
    if all(look_up(names, known)):
        return names
    if empty := [folder.name for folder in first.children if not folder.all_images]:
        raise ValueError(
            f"{first.path}: the class folder {some_of(empty)} is empty of images, and would "
            "shift the classes after it; remove it, or put images in it"
        )
    if first.filled and (extra := names[len(first.filled) :]):
        raise ValueError(
            f"{splits[-1].path}: there is no class {some_of(extra)} among the training folders"
        )
    return names


def _list_images(split: Folder, names: tuple[str, ...]) -> _Listing:
    if not split.filled:
        raise ValueError(f"{split.path}: expected a folder of images for each class")
    labels = {name: label for label, name in enumerate(names)}
    return {path: labels[folder.name] for folder in split.filled for path in folder.all_images}


def _common_shape(paths: list[Path], needs: Needs) -> Shape:
    """Open sizes are the first file's, and one file in colour makes all of them so."""
    height, width, channels = read_image(paths[0], needs.shape, needs.resize).shape
    if needs.shape[-1] is None and any(read_image(path).shape[-1] == 3 for path in paths):
        channels = 3
    return height, width, channels


def _read_files(listing: _Listing, shape: Shape, needs: Needs) -> Iterator[Example]:
    def read(path: Path) -> Array:
        image = read_image(path, (*needs.shape[:2], shape[-1]), needs.resize)
        if image.shape != shape:
            raise ValueError(
                f"{path} is {image.shape[:2]}, but the first image is {shape[:2]}; "
                f"{ask_for_shape()} to resize them"
            )
        return image

    reads = track(read_in_threads(read, list(listing)), "reading images", len(listing), "image")
    for each, label in zip(reads, listing.values(), strict=True):
        yield each.result(), label
