"""What `protect` and `harden` say around their training."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import keras
import pandas as pd

import ssc_ensemble as ssc
from ssc_ensemble.common.checks import Array
from ssc_ensemble.data.dataset import to_bounds
from ssc_ensemble.report.audit_tables import brief
from ssc_ensemble.report.audit_words import CAVEAT

from .auditing import print_audit
from .console import print_error, print_table, printable

_SHORT_AUDIT_IMAGES = 32
_CLOSING_IMAGES = 500  # for an interval of 4.5 points either way, or less
_LARGE_IMAGE_VALUES = 10_000  # from here on, an audit takes only a share of its steps and images
_LARGE_IMAGE_SHARE = 0.2


@contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print_error("interrupted; the same command resumes after the last finished epoch")
        raise


def assess(ensemble: ssc.Ensemble, out: Path, data: ssc.Dataset, eps: float) -> None:
    x, y = to_bounds(data.x_test, ensemble.bounds), data.y_test
    clean = ensemble.detect(x)
    print(f"Saved {printable(out)}. On {len(x)} held-out images:")
    print(f"  accuracy: {ssc.metrics.accuracy(clean, y)!r}")
    print(f"  false-positive rate: {ssc.metrics.false_positive_rate(clean)!r}", flush=True)
    effort = _audit_share(x)
    x, y = x[:_SHORT_AUDIT_IMAGES], y[:_SHORT_AUDIT_IMAGES]
    print_audit("A short audit", ssc.audit(ensemble, x, y, eps, effort=effort, check_setup=False))


def compare(
    original: keras.Model | None,
    guard: ssc.Ensemble,
    out: Path,
    data: ssc.Dataset,
    *,
    eps: float,
    norm: float,
    images: int | None,
    seed: int,
) -> None:
    """One table of the model before and after `harden`, on the same test images."""
    x, y = to_bounds(data.x_test, guard.bounds), data.y_test
    effort = _audit_share(x)
    count = min(len(x), images or round(effort * _CLOSING_IMAGES))
    print(f"Saved {printable(out)}. Auditing it on {count:,} test images.", flush=True)
    table = {"": ["accuracy", "clean images flagged", "undetected error"]}
    warnings = []
    for column, model in {"Before": original, "After": guard}.items():
        if model is None:
            continue
        defense = ssc.Ensemble.around(model, x, guard.bounds)
        clean = defense.detect(x)
        result = ssc.audit(
            defense,
            x[:count],
            y[:count],
            eps,
            norm=norm,
            effort=effort,
            seed=seed,
            forced_flags=False,
            check_setup=False,
        )
        rates = ssc.metrics.accuracy(clean, y), ssc.metrics.false_positive_rate(clean)
        table[column] = [
            f"{brief(rate)} {rate.count}/{rate.total}" for rate in (*rates, result.undetected_error)
        ]
        warnings += [f"Warning, {column.lower()}: {text}." for text in result.warnings]
    print(f"Audit at {result.budget}, effort {effort:g}, with 95% intervals:")
    print_table("", pd.DataFrame(table))
    print(*warnings, CAVEAT, sep="\n")


def _audit_share(x: Array) -> float:
    return 1.0 if x[0].size < _LARGE_IMAGE_VALUES else _LARGE_IMAGE_SHARE
