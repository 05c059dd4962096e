"""With no hint, the audit must match an attack that is written for each defense's trick."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import behind, outside_the_graph
from keras import layers, ops

import ssc_ensemble as ssc

COUNT, EPS = 100, 15 / 255
TWO_POINTS = 0.02 + 1e-9


@pytest.fixture(scope="module")
def sample(digits):
    return digits.x_test[:COUNT], digits.y_test[:COUNT]


@pytest.fixture(scope="module")
def voters(digits, classifier):
    schedule, data = ssc.training.Schedule(2), (digits.x_train, digits.y_train)
    others = [ssc.models.small_cnn(seed=seed) for seed in (11, 12)]
    return [classifier, *(ssc.training.fit(each, *data, schedule) for each in others)]


def lead(logits, classes):
    chosen = tf.one_hot(classes, 10)
    return tf.reduce_sum(chosen * logits, 1) - tf.reduce_max(logits - 1e9 * chosen, 1)


def pgd_on(objective, x, y, eps, draws=1, steps=30):
    """A candidate for each wrong class, by PGD up `objective(images, targets)`."""

    @tf.function
    def slope(images, targets):
        return tf.gradients(objective(images, targets), images)[0]

    for shift in range(1, 10):
        x_adv = x
        for step in range(steps):
            direction = np.sign(sum(slope(x_adv, (y + shift) % 10) for _ in range(draws)))
            x_adv = x_adv + eps / 2 * (1 - step / steps) * direction
            x_adv = np.clip(x_adv, x - eps, x + eps).clip(0, 1).astype("f4")
        yield x_adv


def error_on(defense, candidates, x, y, bounds=(0, 1)):
    judge = ssc.Ensemble.around(defense, x, bounds).detect
    error = np.any([judge(each).accepted_wrong(y) for each in (x, *candidates)], axis=0).mean()
    assert 0.25 < error < 0.8
    return error


@pytest.fixture(scope="module")
def plain_attack(classifier, sample):
    return list(pgd_on(lambda images, t: lead(classifier(images), t), *sample, EPS))


def model_of(function, dtype="float32"):
    images = keras.Input((28, 28, 1), dtype=dtype)
    return keras.Model(images, function(images))


class Subclassed(keras.Model):
    def __init__(self, inner, function):
        super().__init__()
        self.inner, self.function = inner, function

    def call(self, images):
        return self.function(self.inner, images)


def one_hot(logits):
    return ops.one_hot(ops.argmax(logits, axis=-1), 10)


def ripple(x):
    return x + 0.002 * ops.sin(50_000 * x)


TRICKS = {
    "one-hot": lambda net, x: one_hot(net(x)),
    "one-hot by comparison": lambda net, x: ops.cast(
        ops.equal(z := net(x), ops.max(z, axis=-1, keepdims=True)), "float32"
    ),
    "rounded probabilities": lambda net, x: ops.round(10 * ops.softmax(net(x))) / 10,
    "ripple": lambda net, x: net(ripple(x)),
    "rounded pixels": lambda net, x: net(ops.round(255 * x) / 255),
}


@pytest.mark.parametrize("subclassed", [False, True])
@pytest.mark.parametrize("trick", TRICKS)
def test_a_trick_around_one_network(classifier, sample, plain_attack, trick, subclassed):
    function = TRICKS[trick]
    if subclassed:
        defense = Subclassed(classifier, function)
    else:
        defense = model_of(lambda x: function(classifier, x))
    result = ssc.audit(defense, *sample, EPS)
    assert result.undetected_error >= error_on(defense, plain_attack, *sample) - TWO_POINTS
    assert result.stage_counts["surrogate"] > 0


def test_a_ripple_on_hidden_features(classifier, sample, plain_attack):
    def with_ripple(x):
        for index, layer in enumerate(classifier.layers[1:]):
            x = layers.Lambda(ripple)(layer(x)) if index == 3 else layer(x)
        return x

    defense = model_of(with_ripple)
    expected = error_on(defense, plain_attack, *sample)
    assert ssc.audit(defense, *sample, EPS).undetected_error >= expected - TWO_POINTS


def test_a_uint8_input_gets_whole_numbers_within_eps(classifier, sample, plain_attack):
    defense = model_of(lambda x: classifier(layers.Rescaling(1 / 255)(x)), "uint8")
    x, y = np.round(255 * sample[0]), sample[1]
    expected = error_on(defense, [np.round(255 * each) for each in plain_attack], x, y, (0, 255))
    result = ssc.audit(defense, x.astype(np.uint8), y, 15.5, bounds=(0, 255))
    assert result.undetected_error >= expected - TWO_POINTS
    stored = result.x_adv.astype(np.uint8)
    assert np.abs(stored - x).max() == 15
    np.testing.assert_array_equal(np.argmax(defense(stored), axis=1) != y, result.success)


@pytest.mark.parametrize("vote", [lambda z: ops.softmax(200 * z), one_hot])
def test_a_vote_of_three(voters, sample, vote):
    defense = model_of(lambda x: layers.Average()([vote(net(x)) for net in voters]))

    def median(images, targets):
        return tf.sort(tf.stack([lead(net(images), targets) for net in voters]), axis=0)[1]

    def total(images, targets):
        return lead(sum(net(images) for net in voters), targets)

    eps = 0.08
    candidates = [*pgd_on(median, *sample, eps), *pgd_on(total, *sample, eps)]
    expected = error_on(defense, candidates, *sample)
    assert ssc.audit(defense, *sample, eps).undetected_error >= expected - TWO_POINTS


def test_a_model_that_shows_only_its_decision(digits, sample):
    keras.utils.set_random_seed(0)
    hidden = [layers.Flatten(), layers.Dense(64, "relu"), layers.Dense(10)]
    network = keras.Sequential([keras.Input((28, 28, 1)), *hidden])
    ssc.training.fit(network, digits.x_train, digits.y_train)
    first, first_bias, second, second_bias = network.get_weights()

    def decide(x):
        features = np.maximum(x.reshape(len(x), -1) @ first + first_bias, 0)
        return np.eye(10)[np.argmax(features @ second + second_bias, axis=1)]

    defense, eps = Subclassed(None, lambda _, x: outside_the_graph(decide, x, 10)), 0.04
    candidates = pgd_on(lambda images, t: lead(network(images), t), *sample, eps)
    result = ssc.audit(defense, *sample, eps)
    assert result.undetected_error >= error_on(defense, candidates, *sample) - TWO_POINTS
    assert result.stage_counts["decision"] > 0
    assert not result.measured


class Random(layers.Layer):
    """Applies a layer as in training, always."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, images):
        # Through `__call__`, Keras 3.16 would put the classifier behind it in training mode too.
        return self.inner.call(images, training=True)


@pytest.mark.parametrize(
    "front",
    [
        lambda: [Random(layers.GaussianNoise(0.1, seed=0))],
        lambda: [Random(layers.Dropout(0.3, seed=0))],
        lambda: [layers.ZeroPadding2D(2), Random(layers.RandomCrop(28, 28, seed=0))],
    ],
    ids=["noise", "dropout", "crop"],
)
def test_a_random_defense(classifier, sample, front):
    defense, (x, y) = behind(classifier, *front()), sample
    draw = tf.function(lambda images: defense(images, training=False))

    def shares(x_adv, draws=200):
        return np.mean([np.argmax(draw(x_adv), axis=1) != y for _ in range(draws)], axis=0)

    runs = np.stack(list(pgd_on(lambda z, t: lead(draw(z), t), x, y, EPS, draws=4, steps=20)))
    best = runs[np.argmax([shares(each, 50) for each in runs], axis=0), np.arange(COUNT)]
    expected = shares(best).mean()
    result = ssc.audit(defense, x, y, EPS)
    assert 0.25 < expected < 0.8
    assert result.undetected_error >= expected - TWO_POINTS
    assert result.undetected_error == pytest.approx(shares(result.x_adv).mean(), abs=0.02)
    assert (result.draws, result.measured) == (100, True)


def squeeze(x):
    return ops.round(7 * x) / 7


def test_feature_squeezing(classifier, digits, sample):
    def gap(x):
        before, after = (ops.softmax(classifier(each)) for each in (x, squeeze(x)))
        return ops.sum(ops.abs(before - after), axis=-1)

    guard = ssc.Ensemble(classifier, [ssc.ScoreDetector(model_of(gap), 1.0)])
    guard = ssc.calibrate(guard, digits.x_test[COUNT:], 0.05)

    def both(images, targets):
        squeezed = images + tf.stop_gradient(squeeze(images) - images)
        return tf.minimum(lead(classifier(images), targets), lead(classifier(squeezed), targets))

    eps = 0.1
    expected = error_on(guard, pgd_on(both, *sample, eps), *sample)
    assert ssc.audit(guard, *sample, eps).undetected_error >= expected - TWO_POINTS


@pytest.fixture(scope="module")
def spotter(classifier, digits):
    """Two logits: clean, or attacked."""
    x, y = digits.x_train[:2000], digits.y_train[:2000]
    images = np.concatenate([x, ssc.attacks.fgsm(classifier, x, y, 0.1)])
    model = ssc.models.substitute_cnn(classes=2)
    return ssc.training.fit(model, images, np.repeat([0, 1], len(x)), ssc.training.Schedule(2))


@pytest.mark.parametrize(
    "head",
    [
        lambda z: ops.sigmoid(100 * (z[:, 1:] - z[:, :1])),
        lambda z: ops.softmax(100 * z)[:, 1],
        lambda z: ops.cast(ops.argmax(z, axis=-1), "float32"),
    ],
    ids=["sigmoid", "softmax", "decision"],
)
def test_a_binary_network(classifier, spotter, sample, head):
    guard = ssc.Ensemble(classifier, [ssc.ScoreDetector(model_of(lambda x: head(spotter(x))), 0.5)])

    def both(images, targets):
        passes = spotter(images)[:, 0] - spotter(images)[:, 1]
        return tf.minimum(lead(classifier(images), targets), passes)

    eps = 0.07
    expected = error_on(guard, pgd_on(both, *sample, eps, steps=60), *sample)
    result = ssc.audit(guard, *sample, eps)
    assert result.undetected_error >= expected - TWO_POINTS
    assert result.rates["forced_flag_rate"] == 1


def test_a_detector_that_hides_its_gradient_leaves_the_audit_in_doubt(classifier, spotter, sample):
    hidden = Subclassed(spotter, lambda net, x: ops.softmax(outside_the_graph(net, x, 2))[:, 1])
    guard = ssc.Ensemble(classifier, [ssc.ScoreDetector(hidden, 0.5)])
    result = ssc.audit(guard, sample[0][:10], sample[1][:10], 0.02, effort=0.05)
    assert "no gradient to follow" in result.doubts[0]


@pytest.mark.parametrize("method", ["call", "detect"])
def test_an_ensemble_with_a_rule_of_its_own_is_refused(classifier, sample, method):
    def own(self, images):
        return getattr(ssc.Ensemble, method)(self, images)

    guard = type("Mine", (ssc.Ensemble,), {method: own})(classifier, [], min_margin=1)
    with pytest.raises(TypeError, match=f"overrides `{method}`.*ScoreDetector"):
        ssc.audit(guard, *sample, EPS)
