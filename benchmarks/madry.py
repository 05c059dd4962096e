"""`harden` beside ART's Madry trainer: the same small network, images, budget and threshold rule.

python -m benchmarks.madry cifar10 8/255 [--images 10000] [--epochs 8 5] [--seeds 2]
"""

import argparse
import time

import keras
import numpy as np
import tensorflow as tf
from art.defences.trainer import AdversarialTrainerMadryPGD
from art.estimators.classification import TensorFlowV2Classifier

import ssc_ensemble as ssc
from ssc_cli.options import number
from ssc_ensemble.training.calibration import held_out_count

STEPS = 7  # ART's default, of 2.5 * eps / 7 each
AUDIT_IMAGES = 300


def by_art(network, data, eps, epochs, seed):
    held_out = held_out_count(len(data.x_train))
    x, y = data.x_train[held_out:], data.y_train[held_out:]
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    # ART leaves the optimizer to its user, so it gets ours, and compiled calls.
    optimizer = ssc.training.Schedule(epochs, 128, learning_rate=0.003).optimizer(len(x))
    optimizer.build(network.trainable_variables)
    compiled = tf.function(network, reduce_retracing=True)

    @tf.function(reduce_retracing=True)
    def train_step(_, images, labels):
        with tf.GradientTape() as tape:
            value = loss(labels, network(images, training=True))
        weights = network.trainable_variables
        optimizer.apply(tape.gradient(value, weights), weights)

    classifier = TensorFlowV2Classifier(
        compiled, data.classes, x.shape[1:], loss, train_step=train_step, clip_values=(0, 1)
    )
    trainer = AdversarialTrainerMadryPGD(
        classifier, epochs, 128, eps=eps, eps_step=2.5 * eps / STEPS, max_iter=STEPS
    )
    trainer.attack.set_params(verbose=False, batch_size=128)
    trainer.fit(x, np.eye(data.classes, dtype="f4")[y])
    guard = ssc.Ensemble(network, [], min_margin=0)
    return ssc.calibrate(guard, data.x_train[:held_out], 0.02)


def by_harden(network, data, eps, epochs, seed):
    options = {"epochs": epochs, "seed": seed, "check_accuracy": False, "checkpoint": False}
    return ssc.harden(data, eps, model=network, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("eps", type=number)
    parser.add_argument("--images", type=int, default=10_000, help="to train and calibrate on")
    parser.add_argument("--epochs", type=int, nargs=2, default=(8, 5), help="ours, and ART's")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    data, eps = ssc.load_dataset(options.dataset).subset(train=options.images), options.eps
    x, y = data.x_test, data.y_test
    print(
        "| Trainer | Seed | Accuracy | Flagged | Undetected error | Seconds |\n" + "|---" * 6 + "|"
    )
    for seed in range(options.seeds):
        for train, epochs in zip((by_harden, by_art), options.epochs, strict=True):
            keras.utils.set_random_seed(seed)
            network = ssc.models.small_cnn(data.image_shape, data.classes, seed=seed)
            start = time.perf_counter()
            guard = train(network, data, eps, epochs, seed)
            seconds, clean = time.perf_counter() - start, guard.detect(x)
            audit = ssc.audit(guard, x[:AUDIT_IMAGES], y[:AUDIT_IMAGES], eps, forced_flags=False)
            rates = ssc.metrics.accuracy(clean, y), ssc.metrics.false_positive_rate(clean)
            cells = [f"{rate:.1%}" for rate in (*rates, audit.undetected_error)]
            print(
                "|",
                " | ".join([train.__name__, str(seed), *cells, f"{seconds:.0f}"]),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main()
