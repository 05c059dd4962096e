"""What `protect` and `harden` say around their training."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ssc_ensemble as ssc
from ssc_ensemble.data.dataset import to_bounds

from .auditing import print_audit
from .console import print_error, printable

_SHORT_AUDIT_IMAGES = 32
_LARGE_IMAGE_VALUES = 10_000  # from here on, a short audit takes fewer steps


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
    effort = 1.0 if x[0].size < _LARGE_IMAGE_VALUES else 0.2
    x, y = x[:_SHORT_AUDIT_IMAGES], y[:_SHORT_AUDIT_IMAGES]
    print_audit("A short audit", ssc.audit(ensemble, x, y, eps, effort=effort, check_setup=False))
