"""What a reader is asked for, and what it finds. No image is held until a split is read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..common.checks import UNIT_RANGE, Array, Bounds
from ..common.wording import for_reader

Shape = tuple[int, ...]
OpenShape = tuple[int | None, ...]  # None where any size will do
Resize = Callable[[Array], Any]
Example = tuple[Array, int]
NO_LABEL = -1
MAX_DECODED_BYTES = 4 * 2**30
TRAIN_WORDS = ("train", "training")
# In order of preference: the first that a source has is its test split.
TEST_WORDS = ("test", "testing", "val", "valid", "validation", "eval", "evaluation", "dev")


@dataclass(frozen=True)
class Needs:
    """What is known of the model that the images are for."""

    shape: OpenShape = (None, None, None)
    resize: Resize | None = None
    bounds: Bounds = UNIT_RANGE
    class_names: tuple[str, ...] | None = None
    classes: int | None = None

    def fits(self, shape: Shape) -> bool:
        """Arrays are never resized, so a model that has its own `resize` gets them as they are."""
        wanted = (None, None, self.shape[-1]) if self.resize else self.shape
        return len(shape) == 3 and all(
            needed in (None, size) for needed, size in zip(wanted, shape, strict=True)
        )


@dataclass(frozen=True)
class Split:
    """`examples()` yields `size` float32 images in [0, 1], each with its label."""

    name: str
    size: int
    shape: Shape
    examples: Callable[[], Iterator[Example]]


@dataclass(frozen=True)
class Source:
    """A source's splits. Images that are not split at all are its `train`."""

    description: str
    train: Split | None
    test: Split | None = None
    class_names: tuple[str, ...] | None = None
    labelled: bool = True
    skipped: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)

    @property
    def splits(self) -> list[Split]:
        return [split for split in (self.train, self.test) if split]


def check_decoded_size(values: int, source: object) -> None:
    if 4 * values > MAX_DECODED_BYTES:
        raise ValueError(
            f"{source}: the images would take {4 * values / 2**30:.1f} GiB once decoded, and the "
            f"limit is {MAX_DECODED_BYTES // 2**30} GiB; use fewer or smaller images"
        )


def ask_for_shape() -> str:
    return for_reader(
        python="pass shape=(height, width, channels)", command="pass --shape HEIGHT WIDTH CHANNELS"
    )
