"""The `harden` command."""

from pathlib import Path
from typing import Annotated

import typer

from ..options import (
    Bounds,
    Check,
    Classes,
    Data,
    Epochs,
    Force,
    Inputs,
    Mean,
    Norm,
    Out,
    Preprocess,
    Seed,
    Shape,
    Std,
    number,
    option,
    share,
)


def harden(
    data: Data,
    out: Out,
    model: Annotated[
        Path | None,
        typer.Argument(help="A .keras or .h5 classifier to fine-tune. Default: train a new one."),
    ] = None,
    eps: Annotated[
        float | None,
        option("The attacker's budget, in input units. Default: 0.3 of the range.", parser=number),
    ] = None,
    norm: Norm = "inf",
    false_positive_rate: Annotated[
        float, option("The share of clean images to flag.", parser=share)
    ] = 0.02,
    members: Annotated[int, option("Networks that must agree.", min=1)] = 1,
    epochs: Epochs = None,
    images: Annotated[
        int | None,
        option("Test images for the closing audit. Default: 500, or 100 large ones.", min=1),
    ] = None,
    bounds: Bounds = None,
    preprocess: Preprocess = None,
    mean: Mean = None,
    std: Std = None,
    shape: Shape = None,
    classes: Classes = None,
    seed: Seed = 0,
    check_accuracy: Check = True,
    force: Force = False,
) -> None:
    """Train a defense that is right or abstains, even if the attacker knows everything."""
    from contextlib import nullcontext

    import ssc_ensemble as ssc
    from ssc_ensemble.common.budget import check_budget
    from ssc_ensemble.common.checks import UNIT_RANGE, check_bounds, check_norm

    from ..files import check_output
    from ..model_files import load_model
    from ..subject import Subject, about
    from ..training import compare, resumable

    check_output(out, ".keras", force, data, [model, classes])
    inputs = Inputs(
        bounds=bounds, shape=shape, classes=classes, preprocess=preprocess, mean=mean, std=std
    )
    order = check_norm(norm)
    if model:
        subject = Subject.of(model, load_model(model), inputs)
        classifier, bounds = subject.model, subject.bounds
        dataset = ssc.load_dataset(data, **subject.reading)
    elif inputs.preprocessing:
        raise ValueError(f"{inputs.preprocessing} describes a model's input; name the model too")
    else:
        classifier, bounds = None, check_bounds(bounds or UNIT_RANGE)
        names = ssc.read_class_names(classes) if classes else None
        dataset = ssc.load_dataset(data, shape=shape, bounds=bounds, class_names=names)
    eps = check_budget(eps, bounds, order, dataset.x_train[:1].size)
    with about(model) if model else nullcontext(), resumable():
        guard = ssc.harden(
            dataset,
            eps=eps,
            false_positive_rate=false_positive_rate,
            model=classifier,
            norm=order,
            members=members,
            epochs=epochs,
            bounds=bounds,
            seed=seed,
            check_accuracy=check_accuracy,
            out=out,
        )
    compare(classifier, guard, out, dataset, eps=eps, norm=order, images=images, seed=seed)
