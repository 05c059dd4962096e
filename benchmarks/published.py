"""The audit on two published robust MNIST networks, at L-infinity eps = 0.3.

python -m benchmarks.published FOLDER MNIST_NPZ [--rows hard trades ...]

FOLDER holds `trades.keras`, `cnn-a-adv.keras` and `cnn-a-adv-hard.txt`, whose indices count the
test images in their usual order.
"""

import argparse
import time
from pathlib import Path

import keras
import numpy as np

import ssc_ensemble as ssc

from . import peers

EPS, IMAGES = 0.3, 300
BUDGETS = (0.1, 0.15, 0.2, 0.25, EPS)


def audit(effort):
    return lambda model, x, y: ssc.audit(model, x, y, EPS, effort=effort, check_setup=False).x_adv


def curve(model, x, y):
    return ssc.audit_curve(model, x, y, BUDGETS, check_setup=False)[-1].x_adv


def five_audits(model, x, y):
    return [ssc.audit(model, x, y, eps, check_setup=False) for eps in BUDGETS][-1].x_adv


def autoattack(model, x, y):
    return peers.art_autoattack(model, x, y, EPS, remember=True)


ROWS = {
    "hard": ("cnn-a-adv", audit(1)),
    "hard-10": ("cnn-a-adv", audit(10)),
    "trades": ("trades", audit(1)),
    "autoattack": ("trades", autoattack),
    "curve": ("cnn-a-adv", curve),
    "five-audits": ("cnn-a-adv", five_audits),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    options = parser.parse_args()
    data = np.load(options.mnist)
    hard = np.loadtxt(options.folder / "cnn-a-adv-hard.txt", int)
    print("| Row | Broken | Seconds | Processor seconds |\n|---|---|---|---|")
    for row in options.rows:
        network, attack = ROWS[row]
        chosen = hard if row.startswith("hard") else np.arange(IMAGES)
        x = data["x_test"][chosen].reshape(-1, 28, 28, 1) / np.float32(255)
        y = data["y_test"][chosen].ravel().astype(np.int64)
        model = keras.saving.load_model(options.folder / f"{network}.keras")
        wall, processor = time.perf_counter(), time.process_time()
        x_adv = attack(model, x, y)
        wall, processor = time.perf_counter() - wall, time.process_time() - processor
        broken = (np.argmax(model(x_adv), axis=1) != y) & (np.abs(x_adv - x) < EPS + 1e-5).all(
            (1, 2, 3)
        )
        print(f"| {row} | {broken.sum()} of {len(x)} | {wall:.0f} | {processor:.0f} |", flush=True)


if __name__ == "__main__":
    main()
