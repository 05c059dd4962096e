"""The `harden` command."""

from typing import Annotated

from ..options import Bounds, Classes, Data, Epochs, Force, Out, Seed, Shape, number, option, share


def harden(
    data: Data,
    out: Out,
    eps: Annotated[
        float | None,
        option("The attacker's budget, in input units. Default: 0.3 of the range.", parser=number),
    ] = None,
    false_positive_rate: Annotated[
        float, option("The share of clean images to flag.", parser=share)
    ] = 0.02,
    members: Annotated[int, option("Networks that must agree.", min=1)] = 1,
    epochs: Epochs = None,
    shape: Shape = None,
    classes: Classes = None,
    bounds: Bounds = None,
    seed: Seed = 0,
    force: Force = False,
) -> None:
    """Train a defense that is right or abstains, even if the attacker knows everything."""
    import ssc_ensemble as ssc
    from ssc_ensemble.common.budget import check_budget
    from ssc_ensemble.common.checks import UNIT_RANGE, check_bounds

    from ..files import check_output
    from ..training import assess, resumable

    check_output(out, ".keras", force, data, [classes])
    bounds = check_bounds(bounds or UNIT_RANGE)
    eps = check_budget(eps, bounds)
    names = ssc.read_class_names(classes) if classes else None
    dataset = ssc.load_dataset(data, shape=shape, bounds=bounds, class_names=names)
    with resumable():
        ensemble = ssc.harden(
            dataset,
            eps=eps,
            false_positive_rate=false_positive_rate,
            members=members,
            epochs=epochs,
            bounds=bounds,
            seed=seed,
            out=out,
        )
    assess(ensemble, out, dataset, eps)
