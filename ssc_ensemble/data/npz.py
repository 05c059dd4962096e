"""NumPy's .npz archives, under the keys that people give their splits."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from ..common.checks import Array
from .arrays import Rows, batch_spans, read_split
from .reading import some_of
from .sources import TEST_WORDS, TRAIN_WORDS, Needs, Shape, Source, Split, check_decoded_size

_Keys = tuple[str, str]
_UNSPLIT = [("x", "y"), ("images", "labels")]
_SPELLINGS = [("x_{}", "y_{}"), ("{}_x", "{}_y"), ("{}_images", "{}_labels")]


def read_npz(path: Path, needs: Needs) -> Source:
    try:
        return _read_archive(path, needs)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(
            f"{path}: the file is truncated, corrupt or not an .npz ({error})"
        ) from error
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error


def _read_archive(path: Path, needs: Needs) -> Source:
    with zipfile.ZipFile(path) as archive:
        listed = archive.namelist()
    entries = {name.lower().removesuffix(".npy"): name for name in listed}
    if len(entries) != len(listed):
        raise ValueError("two keys differ only in letter case; keep one of them")
    train = _present([*_spelt(*TRAIN_WORDS), *_UNSPLIT], entries)
    test = next(filter(None, (_present(_spelt(word), entries) for word in TEST_WORDS)), None)
    if not (train or test):
        raise ValueError(
            f"expected the keys x_train, y_train, x_test, y_test or x, y; found {sorted(entries)}"
        )
    used = [key for key in (*(train or ()), *(test or ()), "class_names") if key in entries]
    rows = {key: _rows(path, entries[key]) for key in used}
    # Numbers become float32, and text keeps its size.
    sizes = (
        math.prod(each.shape) * (1 if each.dtype.kind in "biuf" else each.dtype.itemsize)
        for each in rows.values()
    )
    check_decoded_size(sum(sizes), "its header says")

    def split(keys: _Keys | None) -> Split | None:
        return keys and read_split(keys[0], rows[keys[0]], _whole(path, entries[keys[1]]), needs)

    names = None
    if "class_names" in entries:
        names = tuple(_whole(path, entries["class_names"]).astype(str).ravel().tolist())
    unused = [key for key in entries if key not in used]
    notes = [f"These arrays are not used: {some_of(unused)}."] if unused else []
    return Source(f"file {path.name}", split(train), split(test), names, notes=notes)


def _spelt(*words: str) -> list[_Keys]:
    return [(x.format(word), y.format(word)) for word in words for x, y in _SPELLINGS]


def _present(spellings: list[_Keys], entries: dict[str, str]) -> _Keys | None:
    present = [pair for pair in spellings if entries.keys() & set(pair)]
    if len(present) > 1:
        raise ValueError(f"both {present[0]} and {present[1]} could be the same split")
    if present and (missing := set(present[0]) - entries.keys()):
        raise ValueError(f"the key {missing.pop()} is missing")
    return next(iter(present), None)


def _whole(path: Path, entry: str) -> Array:
    with zipfile.ZipFile(path) as archive, archive.open(entry) as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _rows(path: Path, entry: str) -> Rows:
    """An array of which only the header has been read."""
    with zipfile.ZipFile(path) as archive, archive.open(entry) as file:
        shape, by_column, dtype = _header(file)
    if dtype.hasobject:
        raise ValueError(f"{entry} holds pickled Python objects, which are never loaded")

    def batches() -> Iterator[Array]:
        with zipfile.ZipFile(path) as archive, archive.open(entry) as file:
            _header(file)
            for span in batch_spans(shape):
                size = (span.stop - span.start) * math.prod(shape[1:]) * dtype.itemsize
                if len(content := file.read(size)) < size:
                    raise EOFError(f"{entry} ends early")
                yield np.frombuffer(content, dtype).reshape(-1, *shape[1:])

    # In Fortran order, no row is complete before the end of the file.
    return Rows(
        shape, dtype, (lambda: Rows.of(_whole(path, entry)).batches()) if by_column else batches
    )


def _header(file: IO[bytes]) -> tuple[Shape, bool, np.dtype]:
    old = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
        file
    )
