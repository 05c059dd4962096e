import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, ortho_group

from ssc_ensemble import Rate, Verdict, linear_cka, metrics, models


@given(st.integers(1, 500), st.floats(0, 1))
def test_the_interval_is_scipys_exact_one(total, share):
    rate = pickle.loads(pickle.dumps(Rate(round(share * total), total)))
    assert rate == rate.count / total
    assert (rate.low, rate.high) == pytest.approx(
        binomtest(rate.count, total).proportion_ci(), abs=1e-9
    )


def test_a_rate_of_nothing_is_undefined():
    assert np.isnan(Rate.of([]))


def test_rates_by_hand():
    y = np.zeros(6, int)
    clean = Verdict(np.array([0, 0, 0, 0, 1, 0]), np.array([0, 0, 0, 1, 0, 0], bool), y)
    attacked = Verdict(np.array([1, 1, 0, 1, 1, 0]), np.array([0, 1, 1, 0, 1, 0], bool), y)
    rates = [
        metrics.accuracy(clean, y),
        metrics.false_positive_rate(clean),
        metrics.true_positive_rate(attacked, y),
        metrics.success_rate(clean, attacked, y),
        metrics.undetected_error(clean, attacked, y),
    ]
    assert [(rate.count, rate.total) for rate in rates] == [(5, 6), (1, 6), (2, 4), (1, 4), (3, 6)]


def test_norms_and_auc_by_hand():
    norms = metrics.perturbation_norms(np.full((1, 3), 5, "u1"), np.array([[2, 5, 9]], "u1"))
    assert {name: value[0] for name, value in norms.items()} == {
        "l0": 2,
        "l2": 5,
        "linf": 4,
        "sum_of_squares": 25,
    }
    assert metrics.roc_auc(np.array([1, 2]), np.array([2, 3])) == 3.5 / 4


def test_cka_matches_its_feature_form_and_has_its_invariances():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(40, 6)), random.normal(size=(40, 3, 3))
    p, q = a - a.mean(axis=0), (b - b.mean(axis=0)).reshape(40, -1)
    expected = np.linalg.norm(p.T @ q) ** 2 / np.linalg.norm(p.T @ p) / np.linalg.norm(q.T @ q)
    assert linear_cka(a, b) == pytest.approx(expected) == linear_cka(b, a)
    assert linear_cka(7 * a @ ortho_group.rvs(6, random_state=0) + 3, b) == pytest.approx(expected)
    assert linear_cka(a, a) == pytest.approx(1)
    assert linear_cka(a, a * [9, 1, 1, 1, 1, 1]) < 0.9
    with pytest.raises(ValueError, match="same inputs"):
        linear_cka(a, b[1:])


def test_activations_are_taken_after_normalization_and_relu(classifier, digits):
    x = digits.x_test[:4]
    activations = models.layer_activations(classifier, x)
    assert [a.shape[1:] for a in activations] == [(14, 14, 8), (7, 7, 16), (10,), (10,)]
    assert all(a.min() == 0 for a in activations[:-1])
    np.testing.assert_allclose(activations[-1], classifier(x), atol=1e-5)
