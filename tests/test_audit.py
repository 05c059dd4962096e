import json
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import behind, grey_images, labels_of, linear_model, outside_the_graph, random_linear
from keras import layers
from scipy.optimize import linprog

import ssc_ensemble as ssc
from ssc_ensemble.adaptive import auditing, stages
from ssc_ensemble.adaptive.budget import AuditBudget
from ssc_ensemble.adaptive.climb import Attempt
from ssc_ensemble.adaptive.rule import prepare_attack, wanted_classes
from ssc_ensemble.adaptive.state import AuditState
from ssc_ensemble.adaptive.surrogates import find_surrogates
from ssc_ensemble.metrics import perturbation_norms

SHAPE = (6, 6, 1)


def similar_linear_members(count, classes):
    common = random_linear(SHAPE, classes)[1]
    weights = [
        (common + 0.6 * random_linear(SHAPE, classes, seed=1 + i)[1]) * 8**i for i in range(count)
    ]
    return [(w, -0.5 * w.sum(axis=0)) for w in weights]


def breakable(members, x, y, eps, min_margin, targets=None):
    """By a linear program: can every member be led to one wrong class by `min_margin`?"""
    pixels, classes = x.ravel(), len(members[0][1])
    box = [*zip((pixels - eps).clip(0), (pixels + eps).clip(max=1), strict=True), (None, None)]
    for target in set(targets or range(classes)) - {y}:
        rows = [
            (np.append(w[:, j] - w[:, target], 1), b[target] - b[j])
            for w, b in members
            for j in range(classes)
            if j != target
        ]
        a, b = zip(*rows, strict=True)
        if -linprog(np.append(np.zeros(len(pixels)), -1), a, b, bounds=box).fun > min_margin:
            return True
    return False


@pytest.mark.parametrize(
    "count, classes, eps, min_margin",
    [(2, 10, 0.05, 0), (2, 2, 0.06, 0), (3, 3, 0.08, 0), (2, 3, 0.08, 1.0)],
)
def test_finds_what_a_linear_program_finds(count, classes, eps, min_margin):
    members = similar_linear_members(count, classes)
    classifier, *detectors = (linear_model(w, b, SHAPE) for w, b in members)
    x = grey_images(200, SHAPE, spread=0.5)
    y = labels_of(classifier, x)
    exact = np.array(
        [breakable(members, *pair, eps, min_margin) for pair in zip(x, y, strict=True)]
    )
    result = ssc.audit(ssc.Ensemble(classifier, detectors, min_margin=min_margin), x, y, eps)
    assert 0.2 < exact.mean() < 0.9
    assert not result.success[~exact].any()
    assert result.success[exact].mean() >= 0.99


def test_l2_finds_the_exact_answer():
    model, weights, bias = random_linear(SHAPE, classes=2)
    x = grey_images(100, SHAPE, spread=0.3)
    distance = np.abs(np.diff(x.reshape(100, -1) @ weights + bias))[:, 0] / np.linalg.norm(
        np.diff(weights)
    )
    result = ssc.audit(model, x, eps=0.12, norm=2)
    np.testing.assert_array_equal(result.success, distance < 0.12)
    assert perturbation_norms(x, result.x_adv)["l2"].max() <= 0.12 + 1e-5


@pytest.mark.parametrize(
    "rounding",
    [
        lambda x: tf.round(255 * x) / 255,
        lambda x: tf.cast(tf.cast(255 * x + 0.5, tf.uint8), tf.float32) / 255,
    ],
)
def test_rounding_hides_nothing(classifier, digits, rounding):
    x, y, eps = digits.x_test[:60], digits.y_test[:60], 16 / 255
    plain = ssc.audit(classifier, x, y, eps).success_rate
    result = ssc.audit(behind(behind(classifier, layers.Lambda(rounding))), x, y, eps)
    assert 0.2 < plain < 0.9
    assert result.success_rate >= 0.9 * plain
    assert result.stage_counts["joint"] == 0
    assert "zero gradients" in result.warnings[0]


class Opaque(keras.Model):
    """Hides a linear model's gradient where no surrogate can reach."""

    def __init__(self, inner):
        super().__init__()
        self.kernel, self.bias = inner.get_weights()

    def call(self, images):
        return outside_the_graph(
            lambda x: x.reshape(len(x), -1) @ self.kernel + self.bias, images, 3
        )


@pytest.mark.parametrize("norm, eps", [("inf", 0.03), (2, 0.15)])
def test_square_search_covers_a_model_with_no_gradient(norm, eps):
    model, x = random_linear(SHAPE)[0], grey_images(40, SHAPE, spread=0.3)
    plain = ssc.audit(model, x, eps=eps, norm=norm).success.sum()
    result = ssc.audit(Opaque(model), x, eps=eps, norm=norm, effort=0.3)
    assert result.stage_counts["square"] >= 0.9 * plain > 9
    assert any("gradient-free" in warning for warning in result.warnings)


def test_transfer_comes_before_square():
    model, x = random_linear(SHAPE)[0], grey_images(20, SHAPE)
    result = ssc.audit(Opaque(model), x, eps=0.2, substitutes=[model])
    assert result.stage_counts["transfer"] == 20


def test_the_surrogate_finds_ssc_inside_a_subclassed_model():
    class Nested(keras.Model):
        def __init__(self):
            super().__init__()
            self.inner = behind(
                linear_model(
                    np.tile([[0, 1]], (36, 1)).astype("f4"), np.array([1, 0], "f4"), SHAPE
                ),
                ssc.SSC(steepness=5000),
            )

        def call(self, images):
            return self.inner(images)

    # Faint noise closes every gate, so that the true gradient is zero.
    x = 0.1 * grey_images(3, SHAPE)
    rule, _, _, ball = prepare_attack(Nested(), x, None, 0.1, "inf", None)
    (surrogate,) = find_surrogates(rule, x, ball, AuditBudget())
    arguments = x, np.ones(3, np.int64), np.float32(0)
    true_margins, _, true_slope = rule.ascent(AuditBudget())(*arguments)
    margins, _, slope = rule.ascent(AuditBudget(), surrogate)(*arguments)
    assert not np.any(true_slope)
    assert np.all(slope)
    np.testing.assert_array_equal(margins, true_margins)


def test_the_softened_gate_breaks_images_that_the_true_gradient_misses(ssc_classifier, digits):
    result = ssc.audit(ssc_classifier, digits.x_test[:60], digits.y_test[:60], 0.05)
    assert result.stage_counts["surrogate"] > result.stage_counts["square"]


def test_the_ensemble_falls_and_every_success_replays(ensemble, digits):
    x, y = digits.x_test[:100], digits.y_test[:100]
    result = ssc.audit(ensemble, x, y, eps=0.3)
    np.testing.assert_array_equal(ensemble.detect(result.x_adv).accepted_wrong(y), result.success)
    np.testing.assert_array_equal(result.stage == "clean", ensemble.detect(x).accepted_wrong(y))
    assert np.abs(result.x_adv - x).max() <= 0.3 + 1e-6
    assert result.x_adv.min() >= 0 and result.x_adv.max() <= 1
    assert result.undetected_error == 1
    assert json.loads(json.dumps(result.to_dict()))["intervals"]["undetected_error"]["count"] == 100


def state_of(model, x, eps):
    rule, x, y, ball = prepare_attack(model, x, None, eps, "inf", None)
    return AuditState(rule, ball, x, wanted_classes(y, rule.classes), AuditBudget(), 0)


def test_a_success_outside_the_budget_is_refused():
    model, x = random_linear()[0], grey_images(4)
    y = labels_of(model, x)
    state = state_of(model, x, 0.2)
    assert not state.submit("joint", np.arange(4), ssc.attacks.pgd(model, x, y, 0.21)).any()
    assert state.submit("joint", np.arange(4), ssc.attacks.pgd(model, x, y, 0.2)).all()


def test_an_image_tried_several_times_at_once_keeps_its_best_try():
    model, x = random_linear()[0], grey_images(2)
    y = labels_of(model, x)
    state = state_of(model, x, 0.2)
    fooling = ssc.attacks.pgd(model, x, y, 0.2)
    tries = np.stack([x[1], fooling[0], x[1] + 0.001, x[0]])
    margins = np.array([-3, 1, -2, -0.0001])
    state.attempt("joint", lambda *_: Attempt(tries, *[margins] * 3), np.array([1, 0, 1, 0]))
    assert state.standing.tolist() == [False, True]
    np.testing.assert_array_equal(state.best, tries[[1, 2]])


def test_same_seed_same_result_and_standing_images_are_unchanged(ssc_classifier, digits):
    x, y = digits.x_test[:20], digits.y_test[:20]
    first, second = (ssc.audit(ssc_classifier, x, y, 0.04, effort=0.1) for _ in range(2))
    np.testing.assert_array_equal(first.x_adv, second.x_adv)
    assert 0 < first.undetected_error < 1
    np.testing.assert_array_equal(first.x_adv[~first.success], x[~first.success])


def test_warns_when_success_is_still_rising(classifier, digits, monkeypatch):
    weak = partial(AuditBudget, scan_steps=1, restart_steps=2, restarts=1)
    monkeypatch.setattr(auditing, "AuditBudget", weak)
    monkeypatch.setattr(stages, "square_search", lambda *_: False)
    result = ssc.audit(classifier, digits.x_test[:300], digits.y_test[:300], 0.07)
    assert any("still rising" in warning for warning in result.warnings)


def test_a_smooth_model_raises_no_warning():
    assert ssc.audit(random_linear()[0], grey_images(20), eps=0.02).warnings == ()


def test_zero_gradients_are_a_doubt_only_where_no_surrogate_helps():
    model, x = random_linear(SHAPE)[0], grey_images(20, SHAPE, spread=0.3)
    rounding = behind(model, layers.Lambda(lambda x: tf.round(255 * x) / 255))
    helped, blind = (ssc.audit(m, x, eps=0.004, effort=0.1) for m in (rounding, Opaque(model)))
    assert "zero gradients" in helped.warnings[0]
    assert (helped.measured, blind.measured) == (True, False)
    assert "no gradient to follow" in blind.doubts[0]


def test_a_random_model_is_noticed_even_if_nothing_breaks():
    model, x = random_linear(SHAPE, scale=10)[0], grey_images(200, SHAPE, spread=0.5)
    top = np.sort(model(x))
    x = x[top[:, -1] - top[:, -2] > 20][:10]
    noisy = behind(
        model, layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x), 0, 0.03, seed=0))
    )
    result = ssc.audit(noisy, x, labels_of(model, x), 0.001, effort=0.05)
    assert (result.undetected_error, result.draws) == (0, 100)
    assert "random at inference" in result.warnings[-1]


def test_without_labels_the_accuracy_is_unknown():
    result = ssc.audit(random_linear()[0], grey_images(5), eps=0.02)
    assert result.to_dict()["accuracy"] is None
    assert "accuracy: unknown" in repr(result)


def linear_slack(weights, bias, x, y, target):
    """The L-infinity distance at which `target` passes `y`, for grey images of a linear model."""
    logits, rows = x.reshape(len(x), -1) @ weights + bias, np.arange(len(x))
    reach = np.abs(weights[:, target] - weights[:, y]).sum(axis=0)
    return (logits[rows, y] - logits[rows, target]) / reach


def test_a_curve_is_exact_nested_and_in_the_order_given():
    model, weights, bias = random_linear(SHAPE, classes=2)
    x = grey_images(100, SHAPE, spread=0.3)
    y, budgets = labels_of(model, x), [0.02, 0.06, 0, 0.01, 0.02]
    distance = linear_slack(weights, bias, x, y, 1 - y)
    results = ssc.audit_curve(model, x, y, eps=budgets)
    assert [result.eps for result in results] == budgets
    for result in results:
        np.testing.assert_array_equal(result.success, distance < result.eps)
        assert np.abs(result.x_adv - x).max() <= result.eps + 1e-6
    assert 0 < results[3].undetected_error < results[1].undetected_error < 1


def test_what_falls_at_a_small_eps_counts_at_a_large_one():
    model, x = random_linear()[0], grey_images(4)
    small, large = state_of(model, x, 0.2), state_of(model, x, 0.3)
    small.submit(ssc.Stage.JOINT, np.arange(2), ssc.attacks.pgd(model, x[:2], eps=0.2))
    large.include(small)
    assert large.standing.tolist() == [False, False, True, True]
    np.testing.assert_array_equal(large.x_adv, small.x_adv)


@pytest.mark.parametrize("eps", [[], 0.1, [[0.1]]])
def test_a_curve_needs_a_list_of_budgets(eps):
    with pytest.raises(ValueError, match="list of one or more"):
        ssc.audit_curve(random_linear()[0], grey_images(2), eps=eps)


def test_only_the_target_counts():
    members = similar_linear_members(1, 4)
    model, x = linear_model(*members[0], SHAPE), grey_images(100, SHAPE, spread=0.5)
    y = labels_of(model, x)
    result = ssc.audit(model, x, y, 0.05, target=2)
    exact = [breakable(members, *pair, 0.05, 0, targets={2}) for pair in zip(x, y, strict=True)]
    np.testing.assert_array_equal(result.success, exact)
    assert set(labels_of(model, result.x_adv[result.success])) == {2}
    assert result.success_rate.total == np.sum(y != 2)
    assert result.per_class[2].count == 0
    assert result.per_class[1] == result.success[y == 1].mean() > 0


def test_forced_flags_are_the_images_whose_margin_the_attacker_can_shrink():
    model, weights, bias = random_linear(SHAPE, classes=2)
    x = grey_images(200, SHAPE, spread=0.3)
    y, guard = labels_of(model, x), ssc.Ensemble(model, [], min_margin=0.3)
    distance = linear_slack(weights, bias, x, y, 1 - y) - 0.3 / np.abs(np.diff(weights)).sum()
    for result in ssc.audit_curve(guard, x, y, eps=[0.01, 0.03]):
        np.testing.assert_array_equal(result.forced_flag, (distance > 0) & (distance < result.eps))
        assert result.success_rate < result.rates["forced_flag_rate"] < 1
        assert guard.detect(result.x_flagged[result.forced_flag]).flagged.all()
        assert np.abs(result.x_flagged - x).max() <= result.eps + 1e-6
    assert ssc.audit(model, x, y, 0.03).forced_flag is None
