"""The `protect` command."""

import math
from typing import Annotated, Any

from ..options import (
    Bounds,
    Check,
    Classes,
    Data,
    Epochs,
    Force,
    Inputs,
    Mean,
    Model,
    Out,
    Preprocess,
    Seed,
    Shape,
    Std,
    number,
    option,
    share,
)


def protect(
    model: Model,
    data: Data,
    out: Out,
    detector: Annotated[
        list[str] | None,
        option(
            "shuffle4, shuffle9, contrast, reinit...; repeat for more. Default: shuffle9, contrast."
        ),
    ] = None,
    epochs: Epochs = None,
    false_positive_rate: Annotated[
        float | None,
        option("The share of clean images to flag. Default: any disagreement.", parser=share),
    ] = None,
    eps: Annotated[
        float | None, option("For the closing audit. Default: 8/255 of the range.", parser=number)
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
    """Train detectors for your classifier, and save them with it as an ensemble."""
    import ssc_ensemble as ssc
    from ssc_ensemble.common.budget import check_budget
    from ssc_ensemble.common.files import check_writable

    from ..files import check_output
    from ..model_files import load_model
    from ..subject import Subject, about
    from ..training import assess, resumable

    check_output(out, ".keras", force, data, [model, classes])
    inputs = Inputs(
        bounds=bounds, shape=shape, classes=classes, preprocess=preprocess, mean=mean, std=std
    )
    subject = Subject.of(model, load_model(model), inputs)
    check_writable(out, sum(math.prod(weight.shape) for weight in subject.model.weights))
    low, high = subject.bounds
    eps = check_budget(8 / 255 * (high - low) if eps is None else eps, subject.bounds)
    dataset = ssc.load_dataset(data, **subject.reading)
    names = [name for item in detector or () for name in item.split(",")]
    chosen: dict[str, Any] = {"detectors": names} if names else {}
    with about(model), resumable():
        ensemble = ssc.protect(
            subject.model,
            dataset,
            **chosen,
            epochs=epochs,
            false_positive_rate=false_positive_rate,
            bounds=subject.bounds,
            seed=seed,
            check_accuracy=check_accuracy,
            out=out,
        )
    assess(ensemble, out, dataset, eps)
