"""The `audit` command."""

from pathlib import Path
from typing import Annotated

import typer

from ..gate import judge
from ..options import (
    Bounds,
    Check,
    Classes,
    Data,
    Force,
    Inputs,
    Json,
    Mean,
    Model,
    Norm,
    Preprocess,
    Seed,
    Shape,
    Std,
    number,
    option,
    share,
)


def audit(
    model: Model,
    data: Data,
    eps: Annotated[
        list[float],
        option(
            "The attacker's budget, in the model's input units; repeat for a curve.",
            parser=number,
            metavar="EPS",
        ),
    ],
    other: Annotated[
        Path | None, typer.Argument(help="A second model, to compare on the same images.")
    ] = None,
    norm: Norm = "inf",
    target: Annotated[
        str | None,
        option("Count only errors into this class: its name or its index.", metavar="CLASS"),
    ] = None,
    images: Annotated[int, option("The most test images to attack.", min=1)] = 1000,
    substitute: Annotated[
        list[Path] | None, option("A model to transfer attacks from.", metavar="FILE")
    ] = None,
    effort: Annotated[float, option("Multiplies the steps, restarts and queries.")] = 1.0,
    forced_flags: Annotated[bool, option("Also try to get good images flagged.")] = True,
    max_error: Annotated[
        float | None,
        option(
            "Exit with status 3 if the undetected error is higher, or 4 if it was not measured, "
            "for any model at any --eps.",
            parser=share,
        ),
    ] = None,
    max_flagged: Annotated[
        float | None,
        option(
            "Exit with status 3 if more clean images are flagged. Default with --max-error: 0.5.",
            parser=share,
        ),
    ] = None,
    as_json: Json = False,
    html: Annotated[Path | None, option("Write a one-page report here.")] = None,
    save_images: Annotated[
        Path | None, option("Write the adversarial images to this .npz.")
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
    """Attack a model or an ensemble with full knowledge of it, or compare two."""
    import ssc_ensemble as ssc
    from ssc_ensemble.common.budget import check_budget
    from ssc_ensemble.common.checks import check_norm
    from ssc_ensemble.report.audit_report import AuditReport, ModelAudit, ModelFile

    from ..auditing import write_outputs
    from ..files import check_output, distinct_names, file_sha256
    from ..lineup import Lineup
    from ..subject import load_joined

    if target is not None and max_error is not None:
        raise ValueError(
            "--max-error limits errors into every class, and --target searches for only one, so "
            "it would pass too easily; leave out one of them"
        )
    paths, substitute = [model, other] if other else [model], substitute or []
    for path, suffix in ((html, ".html"), (save_images, ".npz")):
        check_output(path, suffix, force, data, [*paths, classes, *substitute])
    inputs = Inputs(
        bounds=bounds, shape=shape, classes=classes, preprocess=preprocess, mean=mean, std=std
    )
    order = check_norm(norm)
    lineup = Lineup.open(paths, inputs, data, images=images, check_accuracy=check_accuracy)
    budgets = [check_budget(e, lineup.bounds, order, lineup.x[0].size) for e in dict.fromkeys(eps)]
    aim = None if target is None else lineup.class_index(target)
    substitutes = [load_joined(path, lineup.bounds) for path in substitute]
    # Before the long part, in which a training run may replace a file.
    files = [
        ModelFile(name, file_sha256(subject.path), subject.preprocessing)
        for name, subject in zip(distinct_names(paths), lineup.subjects, strict=True)
    ]
    stand_ins = [ModelFile(path.name, file_sha256(path)) for path in substitute]

    audits = []
    for file, ensemble in zip(files, lineup.ensembles, strict=True):
        results = ssc.audit_curve(
            ensemble,
            lineup.x,
            lineup.y,
            eps=budgets,
            norm=order,
            target=aim,
            forced_flags=forced_flags,
            substitutes=substitutes,
            effort=effort,
            seed=seed,
            check_setup=False,
        )
        audits.append(ModelAudit(file, results))
    report = AuditReport(audits, lineup.x, lineup.class_names, lineup.reading, stand_ins)
    write_outputs(report, as_json=as_json, html=html, images=save_images)
    raise typer.Exit(judge(audits, max_error=max_error, max_flagged=max_flagged).value)
