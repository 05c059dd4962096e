"""Time each public call beside its fastest peer, tracing included, and print a Markdown table.

python -m benchmarks.race [--work pgd cw ...] [--network resnet ...] [--images 10 1000]
"""

import argparse
import gc
import signal
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import ssc_ensemble as ssc
from ssc_ensemble import attacks

from . import peers, subjects

PEER_SECONDS = 30  # past this, a peer starts no further batch, and its time is scaled up
STOP_SECONDS, STOP_LEAD = 20, 1.5  # a peer past both is stopped; the lead is a multiple of the goal
SHORT_SECONDS, REPEATS = 2, 5


@dataclass
class Race:
    ours: Callable
    peer: Callable
    goal: float
    sizes: tuple[int, ...] = (10, 1000)
    budgets: tuple[float, ...] = ()  # multiples of the eps at which half of the images stand
    on_pair: bool = False
    targeted: bool = False
    warm_ups: int = 0  # untimed calls first, as in a running service


def _audit(model, x, y, eps):
    return ssc.audit(model, x, y, eps, check_setup=False).x_adv


RACES = {
    "bim": Race(attacks.bim, partial(peers.cleverhans_pgd, random_start=False), 2, budgets=(1,)),
    "pgd": Race(attacks.pgd, partial(peers.cleverhans_pgd, random_start=True), 2, budgets=(1,)),
    "cw": Race(attacks.carlini_wagner, peers.foolbox_cw, 5, sizes=(10, 100)),
    "deepfool": Race(attacks.deepfool, peers.foolbox_deepfool, 5),
    "jsma": Race(
        lambda m, x, target: attacks.jsma(m, x, target=target), peers.art_jsma, 10, targeted=True
    ),
    "audit-pair": Race(_audit, peers.foolbox_nine_targets, 10, budgets=(1, 3), on_pair=True),
    "audit-one": Race(_audit, peers.art_autoattack, 5, sizes=(10, 200), budgets=(1, 3)),
    "detect": Race(
        lambda m, x, _: m.detect(x),
        lambda m, x, _: peers.each_predict(m, x),
        2,
        (1, 10_000),
        on_pair=True,
    ),
}

RACES["detect-again"] = replace(RACES["detect"], sizes=(1,), warm_ups=2)


def timed(function, *arguments):
    gc.collect()  # so that neither side pays for the other's garbage
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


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


@contextmanager
def time_limit(seconds):
    """Raise TimeoutError inside the block after this long. Zero sets no limit."""

    def stop(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


@subjects.remembered
def half_standing_eps(network, on_pair):
    """By bisection, on the first of the images that are raced on."""
    model = subjects.load_pair(network) if on_pair else subjects.load(network)
    x, y = subjects.right_answers(network, on_pair, "test", 60)
    low, high = np.log([0.001, 0.3])
    for _ in range(6):
        middle = (low + high) / 2
        result = ssc.audit(model, x, y, np.exp(middle), effort=0.5, check_setup=False)
        low, high = (low, middle) if result.success_rate > 0.5 else (middle, high)
    return float(f"{np.exp((low + high) / 2):.2g}")


@subjects.remembered
def best_batch_size(network):
    model, data = subjects.load(network), subjects.dataset(subjects.NETWORKS[network][0])

    def pace(size):
        run = partial(
            peers.cleverhans_pgd, model, data.x_train[:size], data.y_train[:size], 0.1, False, 3
        )
        return min(timed(run)[0] for _ in range(2)) / size

    return min((100, 250, 500, 1000), key=pace)


def strength(model, x, y, x_adv, targeted):
    verdict = ssc.Ensemble.around(model, x, (0.0, 1.0)).detect(x_adv.clip(0, 1))
    won = verdict.label == y if targeted else verdict.accepted_wrong(y)
    moved = ssc.metrics.perturbation_norms(x, x_adv)["l2"][won]
    return won.sum(), np.median(moved) if won.any() else np.nan


def run(work, network, count, budget, patient):
    race, detecting = RACES[work], work.startswith("detect")
    if detecting:
        data = subjects.dataset(subjects.NETWORKS[network][0])
        x, y = data.x_test[:count], data.y_test[:count]
    else:
        x, y = subjects.right_answers(network, race.on_pair, "test", count)
    y = (y + race.targeted) % 10
    eps = [budget * half_standing_eps(network, race.on_pair)] if budget else []
    load = partial(subjects.load_pair if race.on_pair else subjects.load, network)
    size = best_batch_size(network) if count > 200 and not detecting else count

    def peer(model):
        parts, deadline = [], time.perf_counter() + PEER_SECONDS
        while (done := size * len(parts)) < count and time.perf_counter() < deadline:
            parts.append(race.peer(model, x[done:][:size], y[done:][:size], *eps))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    our_time, ours = timed_on_new_models(
        lambda model: race.ours(model, x, y, *eps), load, race.warm_ups
    )
    label = f"{work}, ε {eps[0]:.3g}" if eps else work
    row = partial(print_row, label, network, count, f"{our_time:.3g}")
    limit = 0 if patient or detecting else max(STOP_SECONDS, STOP_LEAD * race.goal * our_time)
    try:
        peer_time, theirs = timed_on_new_models(time_limit(limit)(peer), load, race.warm_ups)
    except TimeoutError:
        broken = strength(load(), x, y, ours, race.targeted)[0]
        row(f"over {limit:.0f}", f"over {limit / our_time:.1f}x", f"{broken} broken / stopped")
        return
    if detecting:
        differ = (ours.label != theirs.label) | (ours.flagged != theirs.flagged)
        note = f"{differ.sum()} verdicts differ"
    else:
        model, done = load(), len(theirs)
        peer_time *= count / done
        (a, a_l2), (b, b_l2) = (
            strength(model, x[:done], y[:done], each[:done], race.targeted)
            for each in (ours, theirs)
        )
        note = f"{a} / {b} broken"
        if done < count:
            note += f" of the first {done}"
        if work in ("cw", "deepfool"):
            note += f"; median L2 {a_l2 / b_l2:.3f}x"
    ratio = peer_time / our_time
    outcome = f"{ratio:.1f}x" + ("" if ratio >= race.goal else f" (misses {race.goal}x)")
    row(f"{peer_time:.3g}" if peer_time < 100 else f"{peer_time:.0f}", outcome, note)


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument(
        "--network", nargs="+", choices=subjects.NETWORKS, default=list(subjects.NETWORKS)
    )
    parser.add_argument("--images", nargs="+", type=int, help="instead of each row's own two sizes")
    parser.add_argument(
        "--budgets", nargs="+", type=float, help="multiples of the half-standing eps"
    )
    parser.add_argument("--patient", action="store_true", help="never stop a slow peer")
    options = parser.parse_args()
    print("| Work | Network | Images | Ours (s) | Peer (s) | Ratio | Strength, ours / peer |")
    print("|---" * 7 + "|")
    for work in options.work:
        race = RACES[work]
        for network in options.network:
            for budget in (options.budgets or race.budgets) if race.budgets else [None]:
                for count in options.images or race.sizes:
                    run(work, network, count, budget, options.patient)


if __name__ == "__main__":
    main()
