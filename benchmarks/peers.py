"""The peers, called as their users would. Each takes a model, one batch and its labels."""

from collections import OrderedDict
from functools import partial

import foolbox
import keras
import numpy as np
import tensorflow as tf
from art.attacks.evasion import AutoAttack, SaliencyMapMethod
from art.estimators.classification import TensorFlowV2Classifier
from cleverhans.tf2.attacks.projected_gradient_descent import projected_gradient_descent

import ssc_ensemble as ssc

STEPS = 50
_REMEMBERED_IMAGES = 10_000


def cleverhans_pgd(model, x, y, eps, random_start, steps=STEPS):
    options = {
        "clip_min": 0.0,
        "clip_max": 1.0,
        "y": y,
        "rand_init": random_start,
        "sanity_checks": False,
    }
    return projected_gradient_descent(
        model, tf.constant(x), eps, 2.5 * eps / STEPS, steps, np.inf, **options
    ).numpy()


def foolbox_cw(model, x, y):
    attack = foolbox.attacks.L2CarliniWagnerAttack(5, 1000, confidence=0.2, initial_const=0.1)
    x_adv = _foolbox(attack, model, x, tf.constant(y))
    failed = ~x_adv.any(axis=(1, 2, 3))  # a failure comes back as a black image
    x_adv[failed] = x[failed]
    return x_adv


def foolbox_deepfool(model, x, y):
    return _foolbox(foolbox.attacks.L2DeepFoolAttack(), model, x, tf.constant(y))


def foolbox_nine_targets(ensemble, x, y, eps):
    def joined(images):
        return sum(tf.nn.log_softmax(member(images)) for member in ensemble.members)

    attack = foolbox.attacks.LinfPGD(steps=STEPS, rel_stepsize=2.5 / STEPS)
    best = x.copy()
    for shift in range(1, 10):
        criterion = foolbox.criteria.TargetedMisclassification(tf.constant((y + shift) % 10))
        x_adv = _foolbox(attack, joined, x, criterion, epsilon=eps)
        won = ensemble.detect(x_adv).accepted_wrong(y)
        best[won] = x_adv[won]
    return best


def art_jsma(model, x, target):
    attack = SaliencyMapMethod(
        _art(_never_alone(model), x), theta=1.0, gamma=0.1, batch_size=len(x), verbose=False
    )
    return attack.generate(x, np.eye(10)[target])


def art_autoattack(model, x, y, eps, remember=False):
    # Compiled, which favours the peer: its Square search makes tens of thousands of calls.
    compiled = tf.function(model, input_signature=[tf.TensorSpec((None, *x.shape[1:]))])
    classifier = _art(_never_alone(lambda images: compiled(tf.cast(images, tf.float32))), x)
    if remember:
        classifier.predict = _remembering(classifier.predict)
    attack = AutoAttack(classifier, eps=eps, eps_step=2 * eps, batch_size=len(x))
    for part in attack.attacks:
        part.verbose = False
    return attack.generate(x, np.eye(10)[y])


def each_predict(ensemble, x):
    scores = [
        _never_alone(partial(member.predict, batch_size=256, verbose=0))(x)
        for member in ensemble.members
    ]
    labels = np.argmax(scores, axis=2)
    return ssc.Verdict(labels[0], (labels != labels[0]).any(axis=0), np.zeros(len(x)))


def _never_alone(model):
    """Spares the peers oneDNN's slow path for a single image, as we spare ourselves."""

    def call(images, training=False):
        return model(tf.concat([images] * 2, 0))[:1] if len(images) == 1 else model(images)

    return call


def _remembering(predict):
    """ART's Square search asks three times about each image. This spares it two of them."""
    known = OrderedDict()

    def call(x, *arguments, **options):
        keys = [hash(image.tobytes()) for image in x]
        if new := [row for row, key in enumerate(keys) if key not in known]:
            scores = predict(x[new], *arguments, **options)
            known.update(zip((keys[row] for row in new), scores, strict=True))
        for key in keys:
            known.move_to_end(key)
        while len(known) > _REMEMBERED_IMAGES:
            known.popitem(last=False)
        return np.stack([known[key] for key in keys]) if keys else predict(x)

    return call


def _foolbox(attack, model, x, criterion, **options):
    return attack.run(
        foolbox.TensorFlowModel(model, bounds=(0, 1)), tf.constant(x), criterion, **options
    ).numpy()


def _art(model, x):
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    return TensorFlowV2Classifier(model, 10, x.shape[1:], loss_object=loss, clip_values=(0, 1))
