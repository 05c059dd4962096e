import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtr

from ssc_ensemble import Rate
from ssc_ensemble.metrics.jackknife import Estimate, Tally

SEEDS, IMAGES, RUNS = 5, 200, 400
PAIRS = [(i, j) for i in range(SEEDS) for j in range(SEEDS)]


def simulate(random, offsets, seed_spread):
    """A run of each defense on the same classifiers and images, and each one's true rate."""
    classifiers = random.normal(0, seed_spread, (SEEDS, 1))
    difficulty = random.normal(0, 1, IMAGES)
    estimates = []
    for offset in offsets:
        detectors = random.normal(0, seed_spread, (SEEDS, 1))
        tallies = [
            Tally.of(
                offset + classifiers[i] + detectors[j] + difficulty + random.normal(size=IMAGES) > 0
            )
            for i, j in PAIRS
        ]
        estimates.append(Estimate.pooled(tallies, PAIRS))
    return estimates, ndtr(np.array(offsets) / np.sqrt(2 + 2 * seed_spread**2))


@pytest.mark.parametrize("offset, seed_spread", [(0, 0.5), (-1.2, 0.5), (-1.2, 0), (-3, 0.3)])
def test_the_intervals_cover_the_truth_over_new_seeds_and_images(offset, seed_spread):
    random, covered = np.random.default_rng(0), []
    for _ in range(RUNS):
        (a, b), (true_a, true_b) = simulate(random, [offset, offset + 0.3], seed_spread)
        gap = Estimate.derived(lambda values: values[1] - values[0], [a, b])
        low, high = a.rate_interval(IMAGES)
        images_only = Rate(round(a.value * IMAGES), IMAGES)
        covered.append(
            [
                low <= true_a <= high,
                abs(gap.value - (true_b - true_a)) <= gap.margin,
                images_only.low <= true_a <= images_only.high,
            ]
        )
    rate, difference, images_only = np.mean(covered, axis=0)
    assert rate > 0.925 and difference > 0.925  # 95%, less the simulation's own error
    if seed_spread == 0.5:
        assert images_only < 0.7 and rate < 0.99 and difference < 0.99


@pytest.mark.parametrize("count", [0, 1, 37, 200])
def test_one_seed_gives_the_exact_binomial_interval(count):
    estimate = Estimate.pooled([Tally.of(np.arange(200) < count)], [{3}])
    expected = stats.binomtest(count, 200).proportion_ci()
    assert estimate.rate_interval(200) == pytest.approx(tuple(expected))


def test_seeds_alone_give_students_interval():
    values = [0.11, 0.44, 0.2, 0.31, 0.25]
    estimate = Estimate.pooled(list(map(Tally.single, values)), [{seed} for seed in range(5)])
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert (estimate.value, estimate.margin) == pytest.approx((0.262, (high - low) / 2))


def test_a_seed_with_no_success_has_no_least_norm():
    tallies = list(map(Tally.single, [2.0, np.inf, 4.0]))
    assert Estimate.pooled(tallies, [{0}, {1}, {2}]).value == 3


def test_a_norms_interval_stays_positive():
    estimate = Estimate.pooled([Tally.of(np.array([0.1, 0.2, 9.0]))], [{0}])
    low, high = estimate.positive_interval()
    assert estimate.value - estimate.margin < 0 < low < estimate.value < high


def test_a_rate_that_rests_on_one_seeds_images_says_nothing():
    among = [np.full(20, seed == 0) for seed in range(3)]
    tallies = [Tally.of(np.arange(20) < 10, each) for each in among]
    assert Estimate.pooled(tallies, [{0}, {1}, {2}]).rate_interval(20 / 3) == (0, 1)
