"""Split-and-shuffle (Alam et al., arXiv 2208.08697)."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from ..common.checks import Array, check_count
from ..models.graph import Tensor

# Each detector's name, and its (grid, overlap).
TILINGS = {
    "shuffle4-disjoint": (2, False),
    "shuffle9-disjoint": (3, False),
    "shuffle4": (2, True),
    "shuffle9": (3, True),
}


def split_and_shuffle(
    grid: int = 3, overlap: bool = True, seed: int = 0, name: str | None = None
) -> keras.layers.Lambda:
    """A layer that cuts images into tiles and rearranges them in a fixed order.

    The order is saved with the model as `layer.arguments["order"]`: the source tile of each output
    tile, row by row.

    Args:
        grid: the tiles along each side: 2 for the paper's T4, and 3 for its T9.
        overlap: whether tiles overlap, which makes the output about half again as wide.
        seed: for the order, which is never the identity.
        name: the layer's.
    """
    grid, overlap = check_count("grid", grid, least=2), bool(overlap)
    random = np.random.default_rng(seed)
    order = identity = list(range(grid * grid))
    while order == identity:
        order = random.permutation(identity).tolist()
    return keras.layers.Lambda(
        shuffle_tiles,
        output_shape=ShuffledShape(grid, overlap),
        arguments={"grid": grid, "overlap": overlap, "order": order},
        name=name,
    )


@keras.saving.register_keras_serializable(package="ssc_ensemble")
def shuffle_tiles(images: Tensor, grid: int, overlap: bool, order: Sequence[int]) -> Tensor:
    _, height, width, channels = ShuffledShape(grid, overlap)(images.shape)
    rows, columns = (
        ops.cast(_cutting_matrix(side, grid, overlap), images.dtype) for side in images.shape[1:3]
    )
    # Plain products over each channel's plane: einsum takes four times as long.
    planes = ops.reshape(ops.transpose(images, (0, 3, 1, 2)), (-1, *images.shape[1:3]))
    lines = ops.reshape(ops.matmul(rows, planes), (-1, images.shape[2]))
    planes = ops.reshape(ops.matmul(lines, ops.transpose(columns)), (-1, channels, height, width))
    cut = ops.transpose(planes, (0, 2, 3, 1))
    tile = (height // grid, width // grid * channels)
    tiles = ops.swapaxes(ops.reshape(cut, (-1, grid, tile[0], grid, tile[1])), 2, 3)
    tiles = ops.unstack(ops.reshape(tiles, (-1, grid * grid, *tile)), axis=1)
    tiles = ops.reshape(ops.stack([tiles[i] for i in order], axis=1), (-1, grid, grid, *tile))
    return ops.reshape(ops.swapaxes(tiles, 2, 3), (-1, height, width, channels))


@keras.saving.register_keras_serializable(package="ssc_ensemble")
@dataclass
class ShuffledShape:
    """The layer's output shape. Lambda hides errors from its function, but not from this."""

    grid: int
    overlap: bool

    def __call__(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        if len(shape) != 4 or None in tuple(shape)[1:]:
            raise ValueError(
                f"split_and_shuffle needs a fixed (height, width, channels), got {tuple(shape)[1:]}"
            )
        batch, height, width, channels = shape
        if self.grid > min(height, width):
            raise ValueError(f"a grid of {self.grid} is larger than the {height} x {width} image")
        sides = (len(_cutting_matrix(side, self.grid, self.overlap)) for side in (height, width))
        return (batch, *sides, channels)

    def get_config(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


def _cutting_matrix(side: int, grid: int, overlap: bool) -> Array:
    """Maps one axis of the image to its windows laid end to end, each resized bilinearly."""
    cell = side // grid
    extra = side // (2 * grid) if overlap else 0
    tile = cell + extra
    windows = [(i * cell - extra, (i + 1) * cell + extra) for i in range(grid)]
    if overlap:
        windows[0], windows[-1] = (0, tile), (side - tile, side)
    centres = np.concatenate(
        [start + (np.arange(tile) + 0.5) * (stop - start) / tile - 0.5 for start, stop in windows]
    )
    return np.maximum(0, 1 - np.abs(centres[:, None] - np.arange(side))).astype(np.float32)
