"""The share of PGD's time that each speed trick saves, with all the others on.

python -m benchmarks.ablation [NETWORK ...]
"""

import sys
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np

from ssc_ensemble import attacks

from . import subjects
from .timing import print_header, print_row, timed

REWRITE = "ssc_ensemble.attacks.rewrite"
FORMS = f"{REWRITE}.convolutions"
IMAGES, REPEATS = 256, 3
# The patch that turns each trick off.
ON_MANY_IMAGES = {
    "The whole rewrite": patch(f"{REWRITE}.checking.fold", lambda graph: graph),
    "Folding": patch(f"{REWRITE}.folding._Block.absorb", return_value=False),
    "Blocked gradients": patch(f"{FORMS}.suits_blocked_gradient", return_value=False),
    "Winograd": patch(f"{FORMS}.suits_winograd", return_value=False),
    "Two batches at once": patch("ssc_ensemble.common.batches._IN_FLIGHT", 1),
}
ON_ONE_IMAGE = {
    "`never_alone`": patch("ssc_ensemble.attacks.adapter.never_alone", lambda run, x: run(x))
}


def savings(network, tricks, count):
    model, (x, y) = subjects.load(network), subjects.right_answers(network, False, "test", count)

    def seconds(context):
        with context:
            return timed(attacks.pgd, model, x, y, 0.03)[0]

    # In turns, so that a drift in the machine's speed falls on all.
    rounds = [list(map(seconds, (nullcontext(), *tricks.values()))) for _ in range(REPEATS)]
    with_all, *without = np.min(rounds, axis=0)
    return 1 - with_all / np.array(without)


if __name__ == "__main__":
    networks = sys.argv[1:] or subjects.USUAL
    print_header("Trick", "Images", *networks)
    for tricks, count in ((ON_MANY_IMAGES, IMAGES), (ON_ONE_IMAGE, 1)):
        columns = [savings(network, tricks, count) for network in networks]
        for name, *shares in zip(tricks, *columns, strict=True):
            print_row(name, count, *(f"{share:z.0%}" for share in shares))
