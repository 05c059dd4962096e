"""Commands and their options. The work is in `commands`, which is imported only when needed."""

import sys
from fractions import Fraction
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from .console import load_library, print_error

app = typer.Typer(
    help="Defend image classifiers against adversarial examples, and audit the defense.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def number(text: str | float) -> float:
    try:
        return float(Fraction(text))
    except (ValueError, ZeroDivisionError):
        raise typer.BadParameter(f"{text!r} is not a number such as 0.3 or 8/255") from None


def _option(help: str, *names: str, **options: Any) -> Any:
    return typer.Option(*names, help=help, **options)


Model = Annotated[Path, typer.Argument(help="A .keras or legacy .h5 file.")]
Data = Annotated[str, _option("A dataset name, an .npz file, or a folder of class folders.")]
Out = Annotated[Path, _option("The .keras file to write.")]
Eps = Annotated[float, _option("The attacker's budget, in the model's input units.", parser=number)]
Bounds = Annotated[
    tuple[float, float] | None,
    _option("The model's input range. Default: an ensemble's own, or 0 1.", metavar="LOW HIGH"),
]
Epochs = Annotated[int | None, _option("Passes over the training images.", min=1)]
Force = Annotated[bool, _option("Replace existing output files.", "--force")]
Json = Annotated[bool, _option("Print JSON instead.", "--json")]
Seed = Annotated[int, _option("For every random choice.", min=0)]
Check = Annotated[bool, _option("Stop if the model's accuracy on the data is near chance.")]


def _commands() -> Any:
    load_library()
    return import_module("ssc_cli.commands")


@app.command()
def reproduce(
    dataset: Annotated[str, typer.Argument(help="mnist, cifar10 or cifar100.")],
    profile: Annotated[str, _option("quick, standard or paper.")] = "standard",
    seeds: Annotated[int, _option("Repeat everything with this many seeds.", min=1)] = 1,
    out: Annotated[Path | None, _option("The results folder. Default: results/DATASET.")] = None,
    scheduler: Annotated[str | None, _option("A Dask scheduler to send the jobs to.")] = None,
    harden: Annotated[
        bool, _option("Also train and audit the hardened defense.", "--harden")
    ] = False,
) -> None:
    """Run both papers' studies and the audit, and write a report."""
    _commands().reproduce(
        dataset, profile, seeds, out or Path("results", dataset), scheduler, harden
    )


@app.command()
def protect(
    model: Model,
    data: Data,
    out: Out,
    detector: Annotated[
        list[str] | None,
        _option(
            "shuffle4, shuffle9, contrast, reinit...; repeat for more. Default: shuffle9, contrast."
        ),
    ] = None,
    epochs: Epochs = None,
    eps: Annotated[
        float | None, _option("For the closing audit. Default: 8/255 of the range.", parser=number)
    ] = None,
    bounds: Bounds = None,
    seed: Seed = 0,
    check_accuracy: Check = True,
    force: Force = False,
) -> None:
    """Train detectors for your classifier, and save them with it as an ensemble."""
    _commands().protect(
        model, data, out, detector, epochs, eps, bounds, seed, check_accuracy, force
    )


@app.command()
def harden(
    data: Data,
    out: Out,
    eps: Eps = 0.3,
    false_positive_rate: Annotated[float, _option("The share of clean images to flag.")] = 0.02,
    members: Annotated[int, _option("Networks that must agree.", min=1)] = 1,
    epochs: Epochs = None,
    shape: Annotated[
        tuple[int, int, int] | None, _option("Resize image files.", metavar="HEIGHT WIDTH CHANNELS")
    ] = None,
    bounds: Bounds = None,
    seed: Seed = 0,
    force: Force = False,
) -> None:
    """Train a defense that is right or abstains, even if the attacker knows everything."""
    _commands().harden(
        data, out, eps, false_positive_rate, members, epochs, shape, bounds, seed, force
    )


@app.command()
def audit(
    model: Model,
    data: Data,
    eps: Eps,
    norm: Annotated[str, _option("inf or 2.")] = "inf",
    images: Annotated[int, _option("The most test images to attack.", min=1)] = 1000,
    substitute: Annotated[list[Path] | None, _option("A model to transfer attacks from.")] = None,
    effort: Annotated[float, _option("Multiplies the steps, restarts and queries.")] = 1.0,
    max_error: Annotated[
        float | None, _option("Exit with status 3 if the undetected error is higher.", min=0, max=1)
    ] = None,
    as_json: Json = False,
    html: Annotated[Path | None, _option("Write a one-page report here.")] = None,
    save_images: Annotated[
        Path | None, _option("Write the adversarial images to this .npz.")
    ] = None,
    bounds: Bounds = None,
    seed: Seed = 0,
    check_accuracy: Check = True,
    force: Force = False,
) -> None:
    """Attack a model or an ensemble with full knowledge of it."""
    options = {"eps": eps, "norm": norm, "effort": effort, "seed": seed}
    result = _commands().audit(
        model,
        data,
        options,
        images,
        substitute or [],
        as_json,
        html,
        save_images,
        bounds,
        check_accuracy,
        force,
    )
    if max_error is not None and result.undetected_error > max_error:
        print_error(f"the undetected error is {result.undetected_error:.2%}, above {max_error:.2%}")
        raise typer.Exit(3)


@app.command()
def detect(
    ensemble: Annotated[Path, typer.Argument(help="A file from `protect` or `harden`.")],
    images: Annotated[
        list[str], typer.Argument(help="Image files; - reads their names from stdin.")
    ],
    as_json: Json = False,
    csv: Annotated[bool, _option("Print CSV instead.", "--csv")] = False,
) -> None:
    """Print each image's class, whether it is flagged, and its score."""
    if as_json and csv:
        raise ValueError("choose one of --json and --csv")
    paths = (
        (line.strip("\ufeff\r\n") for line in sys.stdin if line.strip())
        if images == ["-"]
        else images
    )
    if not _commands().detect(ensemble, paths, "json" if as_json else "csv" if csv else "text"):
        raise typer.Exit(1)


def run() -> None:
    try:
        app()
    except (ValueError, TypeError, OSError) as error:
        print_error(error)
        sys.exit(1)
