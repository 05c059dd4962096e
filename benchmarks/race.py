"""Time each public call beside its fastest peer, tracing included, and print a Markdown table.

With no option, the rows of docs/benchmarks.md. With any, every combination that it leaves open:

python -m benchmarks.race [--all] [--work pgd cw ...] [--network resnet ...] [--images 10 1000]
"""

import argparse
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import ssc_ensemble as ssc
from ssc_ensemble import attacks

from . import peers, subjects
from .timing import print_header, print_row, timed

SHORT_SECONDS, REPEATS = 2, 5


@dataclass
class Race:
    ours: Callable
    peer: Callable
    goal: float
    sizes: tuple[int, ...] = (10, 1000)
    falling: float | None = None  # the share of images that eps is set to break
    on_pair: bool = False
    targeted: bool = False
    warm_ups: int = 0  # untimed calls first, as in a running service


def _audit(model, x, y, eps):
    return ssc.audit(model, x, y, eps, check_setup=False).x_adv


_PEER_PGD = partial(peers.cleverhans_pgd, random_start=True)
_EARLY_PGD = partial(attacks.pgd, stop_early=True)
_DETECT = Race(
    lambda m, x, _: m.detect(x), lambda m, x, _: peers.each_predict(m, x), 2, on_pair=True
)
RACES = {
    "bim": Race(attacks.bim, partial(peers.cleverhans_pgd, random_start=False), 2, falling=0.5),
    "pgd": Race(attacks.pgd, _PEER_PGD, 2, falling=0.5),
    "pgd-early-50": Race(_EARLY_PGD, _PEER_PGD, 2, falling=0.5),
    "pgd-early-90": Race(_EARLY_PGD, _PEER_PGD, 3, falling=0.9),
    "cw": Race(attacks.carlini_wagner, peers.foolbox_cw, 5, sizes=(10, 100)),
    "deepfool": Race(attacks.deepfool, peers.foolbox_deepfool, 5),
    "jsma": Race(
        lambda m, x, target: attacks.jsma(m, x, target=target), peers.art_jsma, 10, targeted=True
    ),
    "audit-pair": Race(_audit, peers.foolbox_nine_targets, 10, (10, 200), 0.5, on_pair=True),
    "audit-one": Race(_audit, partial(peers.art_autoattack, remember=True), 5, (10, 200), 0.5),
    "detect": replace(_DETECT, sizes=(1, 10_000)),
    "detect-again": replace(_DETECT, sizes=(1,), warm_ups=1),
}
USUAL_ROWS = [
    ("pgd", "vgg16-eighth", 10),
    ("pgd", "ensemble-cnn", 1000),
    ("pgd", "sscnets-cnn", 500),
    ("pgd", "resnet", 500),
    ("pgd-early-50", "ensemble-cnn", 1000),
    ("pgd-early-50", "resnet", 500),
    ("pgd-early-90", "ensemble-cnn", 1000),
    ("pgd-early-90", "resnet", 500),
    ("cw", "ensemble-cnn", 100),
    ("deepfool", "vgg16-eighth", 200),
    ("jsma", "ensemble-cnn", 1000),
    ("jsma", "vgg16-eighth", 50),
    ("audit-pair", "ensemble-cnn", 200),
    ("audit-one", "ensemble-cnn", 20),
    ("detect", "vgg16-eighth", 1),
    ("detect-again", "vgg16-eighth", 1),
    ("detect", "resnet", 10_000),
]


def timed_on_new_models(function, load, warm_ups):
    """The median time and the last result. Short calls are repeated, each on a new model."""
    times = []
    while len(times) < REPEATS and sum(times) < SHORT_SECONDS:
        model = load()
        for _ in range(warm_ups):
            function(model)
        seconds, result = timed(function, model)
        times.append(seconds)
    return np.median(times), result


@subjects.remembered
def eps_that_breaks(share, network, on_pair):
    """By bisection on training images: with PGD, or on a pair with the audit."""
    model = subjects.load_pair(network) if on_pair else subjects.load(network)
    x, y = subjects.right_answers(network, on_pair, "train", 100)
    attack = _audit if on_pair else partial(attacks.pgd, steps=20)
    low, high = np.log([0.001, 0.3])
    for _ in range(7):
        middle = (low + high) / 2
        broken, _ = strength(model, x, y, attack(model, x, y, np.exp(middle)), False)
        low, high = (low, middle) if broken > share * len(x) else (middle, high)
    return float(f"{np.exp((low + high) / 2):.2g}")


@subjects.remembered
def best_batch_size(network):
    model, data = subjects.load(network), subjects.dataset(subjects.NETWORKS[network][0])

    def seconds_per_image(size):
        run = partial(
            peers.cleverhans_pgd, model, data.x_train[:size], data.y_train[:size], 0.1, False, 3
        )
        return min(timed(run)[0] for _ in range(2)) / size

    return min((100, 250, 500, 1000), key=seconds_per_image)


def strength(model, x, y, x_adv, targeted):
    verdict = ssc.Ensemble.around(model, x, (0.0, 1.0)).detect(x_adv.clip(0, 1))
    won = verdict.label == y if targeted else verdict.accepted_wrong(y)
    moved = ssc.metrics.perturbation_norms(x, x_adv)["l2"][won]
    return won.sum(), np.median(moved) if won.any() else np.nan


def run(work, network, count):
    race, detecting = RACES[work], work.startswith("detect")
    if detecting:
        data = subjects.dataset(subjects.NETWORKS[network][0])
        x, y = data.x_test[:count], data.y_test[:count]
    else:
        x, y = subjects.right_answers(network, race.on_pair, "test", count)
    y = (y + race.targeted) % 10
    eps = [eps_that_breaks(race.falling, network, race.on_pair)] if race.falling else []
    load = partial(subjects.load_pair if race.on_pair else subjects.load, network)
    size = best_batch_size(network) if count > 200 and not detecting else count

    def peer(model):
        spans = [slice(start, start + size) for start in range(0, count, size)]
        parts = [race.peer(model, x[span], y[span], *eps) for span in spans]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    (our_time, ours), (peer_time, theirs) = (
        timed_on_new_models(contestant, load, race.warm_ups)
        for contestant in (lambda model: race.ours(model, x, y, *eps), peer)
    )
    if detecting:
        differ = (ours.label != theirs.label) | (ours.flagged != theirs.flagged)
        note = f"{differ.sum()} verdicts differ"
    else:
        (a, a_l2), (b, b_l2) = (strength(load(), x, y, z, race.targeted) for z in (ours, theirs))
        note = f"{a} / {b} broken"
        if work in ("cw", "deepfool"):
            note += f"; median L2 {a_l2 / b_l2:.3f}x"
    ratio = peer_time / our_time
    outcome = f"{ratio:.1f}x" + ("" if ratio >= race.goal else f" (misses {race.goal}x)")
    times = (f"{each:.3g}" if each < 100 else f"{each:.0f}" for each in (our_time, peer_time))
    print_row(f"{work}, ε {eps[0]:.3g}" if eps else work, network, count, *times, outcome, note)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="the full matrix; it takes many hours")
    parser.add_argument("--work", nargs="+", choices=RACES)
    parser.add_argument("--network", nargs="+", choices=subjects.NETWORKS)
    parser.add_argument("--images", nargs="+", type=int, help="instead of each work's own sizes")
    options = parser.parse_args()
    matrix = [
        (work, *rest)
        for work in options.work or RACES
        for rest in itertools.product(
            options.network or subjects.NETWORKS, options.images or RACES[work].sizes
        )
    ]
    titles = "Work", "Network", "Images", "Ours (s)", "Peer (s)", "Ratio", "Strength, ours / peer"
    print_header(*titles)
    for row in matrix if any(vars(options).values()) else USUAL_ROWS:
        run(*row)


if __name__ == "__main__":
    main()
