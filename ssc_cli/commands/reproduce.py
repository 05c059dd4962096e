"""The `reproduce` command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ..console import load_library, print_table, printable
from ..options import Check, option


def reproduce(
    dataset: Annotated[str, typer.Argument(help="mnist, cifar10 or cifar100.")],
    profile: Annotated[str, option("quick, standard or paper.")] = "standard",
    seeds: Annotated[
        int | None,
        option("How many seeds to train. Default: 5, or 1 for quick and standard CIFAR.", min=1),
    ] = None,
    seed: Annotated[int, option("The first seed.", min=0, metavar="FIRST")] = 0,
    repeat_all: Annotated[
        bool, option("Give SSCNets and the other costly studies every seed too.", "--repeat-all")
    ] = False,
    defense: Annotated[
        list[Path] | None,
        option("Your model or ensemble, to set beside the papers'; repeatable.", metavar="FILE"),
    ] = None,
    check_accuracy: Check = True,
    out: Annotated[Path | None, option("The results folder. Default: results/DATASET.")] = None,
    scheduler: Annotated[str | None, option("A Dask scheduler to send the jobs to.")] = None,
    harden: Annotated[
        bool, option("Also train and audit the hardened defense.", "--harden")
    ] = False,
    force: Annotated[bool, option("Replace files that no reproduction wrote.", "--force")] = False,
) -> None:
    """Run both papers' studies and the audit, and write a report."""
    from ssc_ensemble.common.checks import UNIT_RANGE
    from ssc_ensemble.experiments import UserDefense, run_studies, settings_for
    from ssc_ensemble.report.reproduction import write_report
    from ssc_ensemble.report.tables import WARNING

    from ..files import file_sha256
    from ..subject import load_joined

    out = out or Path("results", dataset)
    settings = settings_for(dataset, profile, harden)
    settings = replace(
        settings, seeds=seeds or settings.seeds, repeat_all=repeat_all or settings.repeat_all
    )
    defenses = [
        UserDefense(
            printable(path.name), load_joined(path, UNIT_RANGE), file_sha256(path), check_accuracy
        )
        for path in defense or ()
    ]
    run_studies(
        settings,
        out,
        first_seed=seed,
        defenses=defenses,
        force=force,
        scheduler=scheduler,
        initializer=load_library,
    )
    title, headline = write_report(out)
    # A column of sentences would squeeze the numbers, so these go below the table.
    warnings = headline.pop(WARNING) if WARNING in headline else ()
    print_table(title, headline)
    for name, warning in zip(headline["Defense"], warnings, strict=False):
        if warning:
            print(printable(f"{name} may be overrated: {warning}."))
    print(f"Report, with the intervals and the verdicts: {out / 'report.html'}")
