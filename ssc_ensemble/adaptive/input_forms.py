"""The usual ways to hand pixels to a network, and how a user asks for each."""

from dataclasses import replace

import numpy as np

from ..common.checks import Array
from ..common.wording import for_reader
from ..models.preprocessing import MODES, Preprocessing

UNIT = Preprocessing()
BYTES = Preprocessing(std=(1 / 255,))


def standard_forms(colour: bool) -> list[Preprocessing]:
    """The forms that have a name, the commonest first."""
    forms = [UNIT, BYTES, *MODES.values()]
    return [form for form in forms if colour or not form.needs_colour]


def rarer_forms(pixels: Array, colour: bool) -> list[Preprocessing]:
    """The data's own mean and deviation, and each form with its channels the other way round."""
    channels = pixels.reshape(-1, 3 if colour else 1)
    mean, std = (
        tuple(statistic(channels, axis=0, dtype=float).round(3).tolist())
        for statistic in (np.mean, np.std)
    )
    forms = [Preprocessing(mean, std)] if min(std) > 0 else []
    if colour:
        swappable = [BYTES, MODES["tf"], MODES["torch"], MODES["caffe"], *forms]
        forms += [replace(form, bgr=not form.bgr) for form in swappable]
    return forms


def describe(form: Preprocessing) -> str:
    if form in (UNIT, BYTES):
        return f"pixels from 0 to {1 / form.std[0]:g}"
    if form == MODES["tf"]:
        return "the tf preprocessing, from -1 to 1"
    if form == MODES["bgr"]:
        return "its channels swapped to BGR"
    if mode := _mode(form):
        return f"the {mode} preprocessing"
    return f"another mean and deviation{', and its channels swapped to BGR' if form.bgr else ''}"


def how_to_ask(form: Preprocessing) -> str:
    if form in (UNIT, BYTES):
        high = f"{1 / form.std[0]:g}"
        return for_reader(python=f"bounds=(0, {high})", command=f"--bounds 0 {high}")
    if mode := _mode(form):
        return for_reader(
            python=f'with_preprocessing(model, "{mode}")', command=f"--preprocess {mode}"
        )
    mean, std = (",".join(f"{value:.4g}" for value in values) for values in (form.mean, form.std))
    swap = for_reader(python='"bgr", ', command="--preprocess bgr ") if form.bgr else ""
    return for_reader(
        python=f"with_preprocessing(model, {swap}mean=[{mean}], std=[{std}])",
        command=f"{swap}--mean {mean} --std {std}",
    )


def _mode(form: Preprocessing) -> str | None:
    return next((name for name, mode in MODES.items() if mode == form), None)
