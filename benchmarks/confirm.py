"""Check a hardened guard's audit against ten times the effort, and a search behind its ramp.

python -m benchmarks.confirm guard.keras mnist 0.3 0.4 [--images 2000] [--harder 200]
"""

import argparse

import keras

import ssc_ensemble as ssc
from ssc_cli.options import number
from ssc_ensemble.experiments.ramp_search import search_behind_ramp
from ssc_ensemble.training.ramp import Ramp


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("guard")
    parser.add_argument("dataset")
    parser.add_argument("eps", type=number, nargs="+", help="the first is the one trained for")
    parser.add_argument("--images", type=int, default=500, help="to audit")
    parser.add_argument("--harder", type=int, default=200, help="of those, to attack harder")
    options = parser.parse_args()
    guard, data = keras.saving.load_model(options.guard), ssc.load_dataset(options.dataset)
    clean, ramp = guard.detect(data.x_test), Ramp.from_histogram(data.x_train, options.eps[0])
    print(f"accuracy: {ssc.metrics.accuracy(clean, data.y_test)!r}")
    print(f"flagged: {ssc.metrics.false_positive_rate(clean)!r}")
    x, y = data.x_test[: options.images], data.y_test[: options.images]
    for eps in options.eps:
        result = ssc.audit(guard, x, y, eps, forced_flags=False)
        print(result, flush=True)
        # Only what the audit left standing can add to it.
        standing = ~result.success[: options.harder]
        rest = x[: options.harder][standing], y[: options.harder][standing]
        if ramp:
            found = guard.detect(search_behind_ramp(guard, ramp, *rest, eps, seed=0))
            print(f"  behind the ramp: {found.accepted_wrong(rest[1]).sum()} more", flush=True)
        harder = ssc.audit(guard, *rest, eps, effort=10, seed=1, forced_flags=False)
        print(f"  effort 10: {harder.success.sum()} more of {standing.sum()}", flush=True)


if __name__ == "__main__":
    main()
