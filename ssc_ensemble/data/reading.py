"""An account of what was read from a source, and of what was not."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

_NAMES_SHOWN = 5


class Origin(StrEnum):
    """Where the test images come from."""

    OWN_SPLIT = "own split"
    HELD_OUT = "held out"
    ALL_IMAGES = "all images"


@dataclass(frozen=True)
class Reading:
    """What a loader did with a source.

    Attributes:
        name: the source's name.
        splits: the number of images in each split that was read, under the source's name for it.
        origin: where the test images come from.
        test_images: how many of them there are, without the duplicates.
        class_counts: how many of them each class has. Empty if there are no labels.
        duplicates: test images left out because they are also training images.
        skipped: files that were not read, as paths within the source.
        notes: anything else that its owner should know, as sentences.
    """

    name: str
    splits: dict[str, int]
    origin: Origin
    test_images: int
    class_counts: dict[str, int]
    duplicates: int = 0
    skipped: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def summary(self) -> str:
        splits = " and ".join(f"{size:,} in {name!r}" for name, size in self.splits.items())
        counts = [f"{name!r}: {count:,}" for name, count in self.class_counts.items()]
        classes = f"by class {_first_few(counts)}" if counts else "without classes"
        return (
            f"Images read from {self.name!r}: {splits}. "
            f"To test on: {self.test_images:,}, {classes}."
        )

    def notices(self) -> list[str]:
        """A sentence for each thing that could change how a result is read."""
        found = list(self.notes)
        if self.duplicates:
            images = counted(self.duplicates, "test image")
            found.append(f"Left out {images} found among the training images.")
        if self.skipped:
            found.append(f"Skipped {counted(len(self.skipped), 'file')}: {some_of(self.skipped)}.")
        return found

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"origin": self.origin.value}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Sequence[str]) -> str:
    """The first few names, quoted so that none can hold a line break or a control character."""
    return _first_few([repr(name) for name in names])


def _first_few(items: list[str]) -> str:
    more = len(items) - _NAMES_SHOWN
    return ", ".join(items[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
