"""Which folders are splits, and which are classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .classes import look_up
from .images import is_image
from .reading import some_of
from .sources import TEST_WORDS, TRAIN_WORDS


@dataclass(frozen=True)
class Folder:
    """A folder's own image files, its other files, and its subfolders in Keras's order."""

    path: Path
    images: list[Path]
    others: list[Path]
    children: list["Folder"]

    @property
    def name(self) -> str:
        # macOS spells accents as two code points, and other systems as one.
        return unicodedata.normalize("NFC", self.path.name)

    @property
    def all_images(self) -> list[Path]:
        return self.images + [path for child in self.children for path in child.all_images]

    @property
    def all_others(self) -> list[Path]:
        return self.others + [path for child in self.children for path in child.all_others]

    @property
    def filled(self) -> list["Folder"]:
        """The subfolders that hold images, at any depth."""
        return [child for child in self.children if child.all_images]


def scan(path: Path, above: tuple[Path, ...] = ()) -> Folder:
    """Everything under `path`. Links are followed, unless they lead back up."""
    folder, above = Folder(path, [], [], []), (*above, path.resolve())
    for entry in sorted(path.iterdir(), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            folder.others.append(entry)
        elif entry.is_dir() and not any(each.is_relative_to(entry.resolve()) for each in above):
            folder.children.append(scan(entry, above))
        else:
            (folder.images if entry.is_file() and is_image(entry) else folder.others).append(entry)
    return folder


def find_splits(root: Folder, known: Sequence[str]) -> tuple[Folder | None, Folder | None]:
    """The training and the test folder. A root that is not split is the training folder."""
    words = {child.name: _split_word(child.name) for child in root.children}
    splits = [child for child in root.children if words[child.name]]
    if _are_known_classes(root, known):
        return root, None
    if not any(split.filled for split in splits):
        if len(splits) == len(root.children) > 1:
            raise ValueError(f"{root.path}: {some_of(list(words))} need a folder for each class")
        return root, None
    if others := [name for name, word in words.items() if not word]:
        raise ValueError(
            f"{root.path}: it is ambiguous whether {some_of(others)} are classes, because "
            f"{splits[0].name!r} is beside them; move them, or name the folder that holds the "
            "classes"
        )
    train = [split for split in splits if words[split.name] in TRAIN_WORDS]
    # Competitions ship a test folder with no labels.
    labelled = [split for split in splits if split.filled]
    ranked = ([split for split in labelled if words[split.name] == word] for word in TEST_WORDS)
    test = next(filter(None, ranked), [])
    for rivals in (train, test):
        if len(rivals) > 1:
            raise ValueError(
                f"{root.path}: it is ambiguous which of {some_of([each.name for each in rivals])} "
                "to use; keep one of them, or name it"
            )
    return next(iter(train), None), next(iter(test), None)


def check_holds_classes(split: Folder, known: Sequence[str]) -> None:
    """Refuse subfolders that may just as well be something other than classes."""
    if _are_known_classes(split, known):
        return
    folders = split.filled
    names = some_of([folder.name for folder in folders])
    if len(split.images) > sum(len(folder.all_images) for folder in folders):
        raise ValueError(
            f"{split.path}: most images lie beside {names}, so it is ambiguous whether those are "
            "classes; put every image in a class folder, or none"
        )
    inner = Counter(child.name for folder in folders for child in folder.filled)
    shared = [name for name, count in inner.items() if count > 1 or len(folders) == 1]
    only_nested = not any(folder.images for folder in folders)
    # One folder alone, such as each class's "images", is no second list of classes.
    if len(shared) > 1 or (only_nested and shared not in ([], ["images"])):
        raise ValueError(
            f"{split.path}: it is ambiguous whether the classes are {names} or, inside them, "
            f"{some_of(shared)}. Name the folder that holds the classes, call splits train and "
            "test, or move each class's images directly into its folder"
        )


def _are_known_classes(folder: Folder, known: Sequence[str]) -> bool:
    """A class may be called "train", as among vehicles."""
    return bool(folder.filled) and all(look_up([each.name for each in folder.filled], known))


def _split_word(name: str) -> str | None:
    """The word that makes a split of "Training Set", "seg_test" or "val2017"."""
    words = {re.sub("(set|data|images)$", "", word) for word in re.findall("[a-z]+", name.lower())}
    return next((word for word in (*TRAIN_WORDS, *TEST_WORDS) if word in words), None)
