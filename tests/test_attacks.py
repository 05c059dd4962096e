import itertools
from functools import partial

import cleverhans.tf2.utils
import keras
import numpy as np
import pytest
import tensorflow as tf
from cleverhans.tf2.attacks.basic_iterative_method import basic_iterative_method
from cleverhans.tf2.attacks.carlini_wagner_l2 import CarliniWagnerL2
from cleverhans.tf2.attacks.fast_gradient_method import fast_gradient_method
from cleverhans.tf2.attacks.projected_gradient_descent import projected_gradient_descent
from helpers import behind, grey_images, labels_of, linear_model, random_linear
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

import ssc_ensemble as ssc
from ssc_ensemble import attacks
from ssc_ensemble.attacks.ball import Ball
from ssc_ensemble.attacks.saliency_pairs import best_pairs
from ssc_ensemble.metrics import perturbation_norms

# Each takes the model, images, labels, the width of the input range, and options.
EVERY_ATTACK = {
    "fgsm": lambda m, x, y, span=1, **k: attacks.fgsm(m, x, y, 0.1 * span, **k),
    "bim": lambda m, x, y, span=1, **k: attacks.bim(m, x, y, 0.1 * span, steps=5, **k),
    "pgd": lambda m, x, y, span=1, **k: attacks.pgd(m, x, y, 0.1 * span, steps=5, **k),
    "cw": lambda m, x, y, span=1, **k: attacks.carlini_wagner(
        m, x, y, 1.0, steps=50, search_steps=2, **k
    ),
    "jsma": lambda m, x, y, span=1, **k: attacks.jsma(m, x, y, gamma=0.5, **k),
    "jsma-paper": lambda m, x, y, span=1, **k: attacks.jsma(
        m, x, y, gamma=0.5, paper_rule=True, **k
    ),
    "pgd-early": lambda m, x, y, span=1, **k: attacks.pgd(
        m, x, y, 0.1 * span, steps=5, stop_early=True, **k
    ),
    "deepfool": lambda m, x, y, span=1, **k: attacks.deepfool(m, x, y, **k),
}
every_attack = pytest.mark.parametrize("attack", EVERY_ATTACK.values(), ids=EVERY_ATTACK)


def boundary_distance(weights, bias, x, margin=0.0):
    logits = x.reshape(len(x), -1) @ weights + bias
    y = logits.argmax(axis=1)
    slopes = np.linalg.norm(weights.T[y][:, None] - weights.T[None], axis=2)
    with np.errstate(divide="ignore", invalid="ignore"):
        distances = (logits.max(axis=1, keepdims=True) - logits + margin) / slopes
    return np.where(slopes > 0, distances, np.inf).min(axis=1)


@pytest.mark.parametrize("norm, eps", [(np.inf, 0.1), (2, 1.5)])
@pytest.mark.parametrize("targeted", [False, True])
def test_gradient_attacks_give_cleverhans_results(classifier, digits, norm, eps, targeted):
    # Milder logits, on which cleverhans's own cross-entropy keeps its precision.
    model = keras.Sequential([keras.Input((28, 28, 1)), classifier, layers.Rescaling(0.25)])
    x, y = digits.x_test[:12], digits.y_test[:12]
    classes = (y + 1) % 10 if targeted else y
    ours = {"norm": norm, "target": classes} if targeted else {"norm": norm, "y": y}
    theirs = {"norm": norm, "clip_min": 0.0, "clip_max": 1.0, "y": classes, "targeted": targeted}
    loop = {"eps": eps, "eps_iter": eps / 4, "nb_iter": 6, "sanity_checks": False}
    for found, expected in [
        (
            attacks.fgsm(model, x, eps=eps, **ours),
            fast_gradient_method(model, tf.constant(x), eps, **theirs),
        ),
        (
            attacks.bim(model, x, eps=eps, steps=6, step_size=eps / 4, **ours),
            basic_iterative_method(model, tf.constant(x), **loop, **theirs),
        ),
    ]:
        assert np.isclose(found, expected, atol=1e-3).mean() > 0.995


def test_bim_gives_cleverhans_result_through_winograds_form(digits):
    model, x, y = ssc.models.ssc_cnn(), digits.x_test[:6], digits.y_test[:6]
    expected = basic_iterative_method(
        model,
        tf.constant(x),
        0.1,
        0.025,
        4,
        np.inf,
        clip_min=0.0,
        clip_max=1.0,
        y=y,
        sanity_checks=False,
    )
    assert np.isclose(attacks.bim(model, x, y, 0.1, 4, 0.025), expected, atol=1e-4).mean() > 0.995


def test_pgd_gives_cleverhans_result_from_the_same_start(classifier, digits, monkeypatch):
    model = keras.Sequential([keras.Input((28, 28, 1)), classifier, layers.Rescaling(0.25)])
    x, y = digits.x_test[:12], digits.y_test[:12]
    start = attacks.pgd(model, x, y, 0.1, steps=1, step_size=0.0, seed=3)
    assert np.abs(start - x).max() > 0.09
    monkeypatch.setitem(
        projected_gradient_descent.__globals__,
        "random_lp_vector",
        lambda *_, **__: tf.constant(start - x),
    )
    expected = projected_gradient_descent(
        model, tf.constant(x), 0.1, 0.02, 6, np.inf, clip_min=0.0, clip_max=1.0, y=y, rand_init=True
    )
    assert (
        np.isclose(attacks.pgd(model, x, y, 0.1, 6, 0.02, seed=3), expected, atol=1e-4).mean()
        > 0.995
    )


@pytest.mark.parametrize("count", [1, 3, 8])
def test_deepfool_finds_the_exact_distance(count):
    model, weights, bias = random_linear()
    x = grey_images(count)
    found = perturbation_norms(x, attacks.deepfool(model, x))["l2"]
    np.testing.assert_allclose(found, 1.02 * boundary_distance(weights, bias, x), atol=3e-4)


@pytest.mark.parametrize("count, shape", [(1, (4, 4, 1)), (3, (4, 4, 3)), (140, (4, 4, 3))])
def test_cw_finds_the_exact_distance_on_rgb_and_past_one_batch(count, shape):
    model, weights, bias = random_linear(shape, classes=2)
    x = grey_images(count, shape)
    found = perturbation_norms(x, attacks.carlini_wagner(model, x, confidence=0.5))["l2"]
    ratio = found / boundary_distance(weights, bias, x, margin=0.5)
    assert ratio.min() > 0.999
    assert np.median(ratio) < 1.02
    assert ratio.max() < 1.1


def test_cw_is_as_close_as_cleverhans_own_loop():
    model, _, _ = random_linear()
    x = grey_images(4)
    target = (labels_of(model, x) + 1) % 3

    class FreshAdam:
        def variables(self):
            self.apply_gradients = keras.optimizers.Adam(0.01).apply_gradients
            return []

    flat = x.reshape(4, -1, 1, 1)
    oracle = CarliniWagnerL2(
        lambda images: model(tf.reshape(images, x.shape)),
        y=target,
        initial_const=0.5 / flat.size,
        binary_search_steps=1,
        max_iterations=120,
        abort_early=False,
    )
    oracle.optimizer = FreshAdam()
    expected = perturbation_norms(flat, oracle.attack(tf.constant(flat)))["l2"]
    ours = attacks.carlini_wagner(
        model,
        x,
        target=target,
        const=0.5,
        confidence=0,
        steps=120,
        search_steps=1,
        learning_rate=0.01,
    )
    assert (labels_of(model, ours) == target).all()
    np.testing.assert_allclose(perturbation_norms(x, ours)["l2"], expected, rtol=0.03)


def test_deepfool_does_not_stop_on_a_lead_that_rounding_could_undo():
    weights = np.tile(np.float32([0, 1]), (16, 1))
    model = linear_model(weights, np.float32([10, 2.000002]), (4, 4, 1))
    logits = model(attacks.deepfool(model, np.full((1, 4, 4, 1), 0.5), [0])).numpy()
    assert 1e-4 < logits[0, 1] - logits[0, 0] < 1e-2


def brute_force_pair(gain, harm):
    scores = {
        pair: gain[list(pair)].sum() * harm[list(pair)].sum()
        for pair in itertools.combinations(range(len(gain)), 2)
        if gain[list(pair)].sum() > 0 and harm[list(pair)].sum() > 0
    }
    return max(scores.items(), key=lambda item: item[1], default=((), 0))


@given(st.integers(1, 4), st.integers(1, 25), st.sampled_from([0.1, 0.5, 1]), st.integers(0, 2**32))
def test_pair_search_equals_brute_force_with_ties(images, features, share_free, seed):
    random = np.random.default_rng(seed)
    gain, harm = random.integers(-6, 7, (2, images, features)).astype(np.float32)
    free = random.random(gain.shape) < share_free
    scores = np.zeros(images)
    for row, pair in zip(*best_pairs(gain, harm, free), strict=True):
        assert pair[0] != pair[1] and free[row, pair].all()
        assert gain[row, pair].sum() > 0
        scores[row] = gain[row, pair].sum() * harm[row, pair].sum()
    rows = zip(gain, harm, free, strict=True)
    assert list(scores) == [brute_force_pair(g[f], h[f])[1] for g, h, f in rows]


def test_pair_search_passes_over_undefined_gradients():
    gain = np.array([[np.nan, 1, 2, np.inf], [1, 3, 2, 0]])
    rows, pairs = best_pairs(gain, np.ones((2, 4)), np.ones((2, 4), bool))
    assert rows.tolist() == [0, 1] and np.sort(pairs).tolist() == [[1, 2], [1, 2]]


def test_pair_search_on_fronts_longer_than_one_block():
    gain = np.linspace(0.1, 1, 300) ** [[2], [3]]
    harm = np.linspace(1, 0.1, 300) * [[1], [2]]
    pairs = best_pairs(gain, harm, np.ones(gain.shape, bool))[1]
    expected = [brute_force_pair(*row)[0] for row in zip(gain, harm, strict=True)]
    np.testing.assert_array_equal(np.sort(pairs), expected)


@pytest.mark.parametrize("count, theta", [(1, 1.0), (3, -1.0), (8, 0.2)])
def test_jsma_equals_a_brute_force_attack(count, theta):
    model, weights, _ = random_linear(classes=4)
    x = grey_images(count, spread=0.4)
    target = (labels_of(model, x) + 1) % 4
    expected = x.copy()
    for index, goal in enumerate(target):
        image, free = x[index].ravel().copy(), list(range(16))
        alpha = np.sign(theta) * weights[:, goal]
        beta = np.sign(theta) * weights.sum(axis=1) - alpha
        for _ in range(4):
            pair = [free[i] for i in brute_force_pair(alpha[free], -beta[free])[0]]
            image[pair] = (image[pair] + theta).clip(0, 1)
            free = [i for i in free if i not in pair]
            if labels_of(model, image.reshape(1, 4, 4, 1))[0] == goal:
                expected[index] = image.reshape(4, 4, 1)
                break
    assert (expected != x).any()
    np.testing.assert_allclose(
        attacks.jsma(model, x, target=target, theta=theta, gamma=0.5, paper_rule=True), expected
    )


def test_jsma_breaks_every_linear_case_that_its_budget_allows():
    model, weights, bias = random_linear(classes=2)
    x = grey_images(200, spread=0.5)
    flat, target = x.reshape(200, -1), 1 - labels_of(model, x)
    slopes, lead = (
        (weights[:, target] - weights[:, 1 - target]).T,
        -np.abs(np.diff(flat @ weights + bias)),
    )
    most = np.sort((slopes * (1 - flat)).clip(0))[:, -2:].sum(axis=1)
    broken = labels_of(model, attacks.jsma(model, x, target=target, gamma=1 / 8)) == target
    np.testing.assert_array_equal(broken, most + lead[:, 0] > 0)
    assert 0.2 < broken.mean() < 0.95


@pytest.mark.parametrize("targeted", [False, True])
def test_stopping_early_gives_the_first_iterate_that_succeeds(targeted):
    model, x = random_linear()[0], grey_images(40, spread=0.3)
    y = labels_of(model, x)
    aim = {"target": (y + 1) % 3} if targeted else {"y": y}
    run = partial(attacks.bim, model, x, eps=0.06, step_size=0.02, **aim)
    iterates = np.stack([run(steps=steps) for steps in (1, 2, 3)])
    labels = np.stack([labels_of(model, each) for each in iterates])
    won = labels == aim["target"] if targeted else labels != y
    first = np.where(won.any(axis=0), won.argmax(axis=0), 2)
    assert set(first) == {0, 1, 2} and not won[-1].all()
    np.testing.assert_allclose(run(steps=3, stop_early=True), iterates[first, range(40)], atol=1e-6)


@pytest.mark.parametrize("norm, eps", [("inf", 0.1), (2, 1.5)])
def test_stopping_early_breaks_as_many_images(classifier, digits, norm, eps):
    x, y = digits.x_test[:200], digits.y_test[:200]
    early, last = (
        labels_of(classifier, attacks.pgd(classifier, x, y, eps, norm=norm, stop_early=each)) != y
        for each in (True, False)
    )
    assert 0.1 < last.mean() <= early.mean() < 1


@pytest.mark.parametrize("paper_rule", [False, True])
def test_jsma_at_imagenet_size(paper_rule):
    shape = (224, 224, 3)
    model, _, _ = random_linear(shape)
    x = grey_images(1, shape, spread=0.01)
    target = (labels_of(model, x) + 1) % 3
    assert labels_of(model, attacks.jsma(model, x, target=target, paper_rule=paper_rule)) == target


@every_attack
def test_softmax_and_logits_twins_agree(attack):
    x = grey_images(3)
    logits, softmax = (random_linear(scale=30, activation=a)[0] for a in (None, "softmax"))
    nested = behind(keras.Sequential([keras.Input((4, 4, 1)), logits, layers.Softmax()]))
    expected = attack(logits, x, None)
    assert (expected != x).any()
    for twin in (softmax, nested):
        np.testing.assert_allclose(attack(twin, x, None), expected, atol=1e-5)


@every_attack
def test_one_sigmoid_unit(attack):
    model, _, _ = random_linear(classes=1, activation="sigmoid")
    x = grey_images(3, spread=0.05)
    y = model(x).numpy()[:, 0] > 0.5
    assert ((model(attack(model, x, y)).numpy()[:, 0] > 0.5) != y).all()


@every_attack
@pytest.mark.parametrize("low, high", [(-1.0, 1.0), (0.0, 255.0)])
def test_other_ranges_give_the_same_images(attack, low, high):
    model, _, _ = random_linear()
    span, x = high - low, grey_images(3)
    stretched = behind(model, layers.Rescaling(1 / span, -low / span))
    found = attack(stretched, low + span * x, None, span, bounds=(low, high))
    assert found.dtype == np.float32
    np.testing.assert_allclose((found - low) / span, attack(model, x, None), atol=2e-3)


def test_every_form_of_labels():
    model, _, _ = random_linear()
    x, y = grey_images(3), np.array([2, 0, 1])
    expected = attacks.fgsm(model, x, y, 0.1)
    for form in (y.astype("u1"), y.astype("i1"), y[:, None], np.eye(3)[y], list(y), tf.constant(y)):
        np.testing.assert_array_equal(attacks.fgsm(model, x, form, 0.1), expected)


@pytest.mark.parametrize("activation", [None, "softmax"])
def test_confident_logits_do_not_look_robust(activation):
    model, _, _ = random_linear(scale=1e4, activation=activation)
    x = grey_images(8)
    for attack in (attacks.fgsm, attacks.pgd):
        assert (labels_of(model, attack(model, x, eps=0.3)) != labels_of(model, x)).all()


@pytest.mark.parametrize("norm, key", [("inf", "linf"), (2, "l2")])
def test_pgd_stays_within_eps_and_bounds_and_is_seeded(norm, key):
    model, _, _ = random_linear()
    x = grey_images(8, spread=0.5).round()
    first, again, other = (
        attacks.pgd(model, x, None, 0.3, 1, 0.5, seed, norm=norm) for seed in (0, 0, 1)
    )
    assert first.min() >= 0 and first.max() <= 1
    assert perturbation_norms(x, first)[key].max() <= 0.3 + 1e-6
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


@given(st.sampled_from([2.0, np.inf]), st.floats(0, 3), st.integers(0, 99))
def test_projection_and_samples_lie_in_the_ball(norm, eps, seed):
    random, ball = np.random.default_rng(seed), Ball(eps, norm, (0.0, 1.0))
    x = random.random((3, 2, 2, 1), np.float32)
    assert ball.contains(x, ball.project(x, 5 * random.standard_normal(x.shape, np.float32))).all()
    assert ball.contains(x, ball.sample(x, random)).all()
    assert not ball.contains(x, x + eps + 0.01).any()


@pytest.mark.parametrize("name", ["cw", "jsma", "deepfool"])
def test_a_failed_image_comes_back_unchanged(name):
    model = linear_model(random_linear()[1], np.array([1000, 0, 0], "f4"), (4, 4, 1))
    x = grey_images(3)
    np.testing.assert_array_equal(EVERY_ATTACK[name](model, x, None), x)


def test_no_images_and_no_channel_axis():
    model, _, _ = random_linear()
    x = grey_images(2)
    for attack in (attacks.fgsm, attacks.deepfool):
        assert attack(model, x[:0]).shape == (0, 4, 4, 1)
        np.testing.assert_array_equal(attack(model, x[..., 0]), attack(model, x)[..., 0])


def test_joint_step_follows_its_equation():
    (first, a, _), (second, b, _) = (random_linear(classes=2, seed=seed) for seed in (0, 1))
    x = grey_images(3)
    signs = [np.sign(w[:, 1] - w[:, 0]).reshape(4, 4, 1) for w in (a, b)]
    found = attacks.joint_fgsm(ssc.Ensemble(first, [second]), x, [0, 0, 0], eps=0.6, beta=0.7)
    np.testing.assert_allclose(
        found, (x + 0.6 * (0.7 * signs[0] + 0.3 * signs[1])).clip(0, 1), atol=1e-6
    )


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"x": np.full((3, 4, 4, 1), np.nan)}, "NaN"),
        ({"x": np.full((3, 4, 4, 1), 200)}, "outside bounds"),
        ({"x": np.zeros((3, 5, 5, 1))}, "shape"),
        ({"y": [0, 1, 3]}, "out of range"),
        ({"y": [0, 1, -1]}, "out of range"),
        ({"y": [0, 1]}, "length 3"),
        ({"y": [0, 1, 0.5]}, "whole"),
        ({"y": np.full((3, 3), 1 / 3)}, "one-hot"),
        ({"eps": -0.1}, "eps must be finite and not negative"),
        ({"bounds": (1, 0)}, "low < high"),
        ({"norm": 1}, "norm"),
    ],
)
@pytest.mark.parametrize("function", [attacks.pgd, ssc.audit])
def test_bad_input_names_the_cause(function, change, cause):
    with pytest.raises(ValueError, match=cause):
        function(random_linear()[0], **{"x": grey_images(3), "y": [0, 1, 2], "eps": 0.1} | change)


def test_an_ensemble_or_a_model_without_gradient_is_sent_to_the_audit(ensemble, digits):
    with pytest.raises(TypeError, match="audit"):
        attacks.fgsm(ensemble, digits.x_test[:2])
    with pytest.raises(ValueError, match="no gradient"):
        attacks.fgsm(behind(random_linear()[0], layers.Lambda(tf.round)), grey_images(2))


@pytest.mark.parametrize("attack", [ssc.attacks.fgsm, ssc.attacks.bim, ssc.attacks.pgd])
def test_a_new_model_leaves_no_trace_in_cleverhanss_global_cache(classifier, digits, attack):
    traces = cleverhans.tf2.utils.compute_gradient.experimental_get_tracing_count()
    x, y = digits.x_test[:3], digits.y_test[:3]
    assert np.abs(attack(classifier, x, y, 0.1) - x).max() == pytest.approx(0.1, abs=1e-6)
    assert cleverhans.tf2.utils.compute_gradient.experimental_get_tracing_count() == traces
