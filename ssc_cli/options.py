"""The options that commands share, and how their values are read."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from .console import print_error

_PER_CHANNEL_OPTIONS = ("--mean", "--std")


class _BadValue(typer.BadParameter):
    def show(self, file: Any = None) -> None:
        print_error(self.format_message())


def number(text: str | float) -> float:
    """A finite decimal, or one over another."""
    numerator, slash, denominator = str(text).partition("/")
    try:
        value = float(numerator) / float(denominator if slash else 1)
    except (ValueError, ZeroDivisionError):
        value = math.nan
    if not math.isfinite(value):
        raise _BadValue(f"{text!r} is not a finite number such as 0.3 or 8/255")
    return value


def share(text: str | float) -> float:
    if not 0 <= (value := number(text)) <= 1:
        raise _BadValue(f"{text!r} is not a share from 0 to 1; for 5%, write 0.05")
    return value


def numbers(text: str) -> list[float]:
    return [number(part) for part in text.replace(",", " ").split()]


def join_per_channel(arguments: Sequence[str]) -> Iterator[str]:
    """Make `--mean R G B` one value, because an option cannot take either one or three."""
    rest = list(arguments)
    while rest:
        yield (argument := rest.pop(0))
        if argument in _PER_CHANNEL_OPTIONS:
            values = list(itertools.takewhile(re.compile(r"-?[\d.][\d.,/e+-]*").fullmatch, rest))
            rest[: len(values)] = [" ".join(values)] if values else []


def option(help: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=help, **settings)


Model = Annotated[Path, typer.Argument(help="A .keras or legacy .h5 file.")]
Data = Annotated[str, option("A dataset name, an .npz file, or a folder of images.")]
Out = Annotated[Path, option("The .keras file to write.")]
Bounds = Annotated[
    tuple[float, float] | None,
    option("The model's input range. Default: an ensemble's own, or 0 1.", metavar="LOW HIGH"),
]
Shape = Annotated[
    tuple[int, int, int] | None,
    option("Resize image files to this.", metavar="HEIGHT WIDTH CHANNELS"),
]
Classes = Annotated[
    Path | None, option("The names of the model's outputs in order, one a line.", metavar="FILE")
]
Preprocess = Annotated[
    str | None,
    option("What the model expects done to its pixels: caffe, torch, tf or bgr.", metavar="MODE"),
]
Mean = Annotated[
    Any,
    option("Subtract from pixels in 0-1: one number or three.", parser=numbers, metavar="R G B"),
]
Std = Annotated[Any, option("Then divide: one number or three.", parser=numbers, metavar="R G B")]
Norm = Annotated[str, option("The norm of the attacker's budget: inf or 2.")]
Epochs = Annotated[int | None, option("Passes over the training images.", min=1)]
Force = Annotated[bool, option("Replace existing output files.", "--force")]
Json = Annotated[bool, option("Print JSON instead.", "--json")]
Seed = Annotated[int, option("For every random choice.", min=0)]
Check = Annotated[
    bool, option("Stop if another range, preprocessing or class order is clearly more accurate.")
]


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """What the user says about how a model and its data meet."""

    bounds: tuple[float, float] | None
    shape: tuple[int, int, int] | None
    classes: Path | None
    preprocess: str | None
    mean: list[float] | None
    std: list[float] | None

    @property
    def preprocessing(self) -> str | None:
        """The options that ask for any, as they would be typed."""
        words = [] if self.preprocess is None else ["--preprocess", self.preprocess]
        for name, values in zip(_PER_CHANNEL_OPTIONS, (self.mean, self.std), strict=True):
            words += [] if values is None else [name, *(f"{value:g}" for value in values)]
        return " ".join(words) or None
