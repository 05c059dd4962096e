import numpy as np
import pytest
from scipy.stats import binomtest, multinomial

from ssc_ensemble.metrics import paired_difference


def from_counts(only_first, only_second, total, both=0):
    counts = [only_first, only_second, both, total - only_first - only_second - both]
    return paired_difference(np.repeat([1, 0, 1, 0], counts), np.repeat([0, 1, 1, 0], counts))


def test_the_example_in_statpsychs_manual():
    found = from_counts(26, 4, 48, both=6)  # ci.prop.ps(.05, 12, 4, 26, 6)
    assert (found.low, found.high) == pytest.approx((0.2548067, 0.6251933), abs=1e-7)
    assert (found.value, found.first_worse, found.second_worse) == (22 / 48, 26, 4)
    swapped = from_counts(4, 26, 48)
    assert (swapped.low, swapped.high) == pytest.approx((-found.high, -found.low))
    assert repr(found) == "+45.8 points (paired 95% CI +25.5 to +62.5, on 48 images)"


def test_agreement_on_every_image_proves_no_equality():
    found = from_counts(0, 0, 98, both=40)
    assert (found.value, -found.low, found.high) == pytest.approx((0, 0.027718, 0.027718), abs=1e-6)


@pytest.mark.parametrize("discordant", range(1, 9))
def test_a_few_discordant_pairs_decide_as_the_exact_sign_test_does(discordant):
    found = from_counts(discordant, 0, 200)
    assert (found.low > 0) == (binomtest(discordant, discordant).pvalue < 0.05)


@pytest.mark.parametrize("total", [10, 40, 100])
def test_the_exact_coverage(total):
    tables = np.array([(a, b, total - a - b) for a in range(total + 1) for b in range(total + 1)])
    tables = tables[tables[:, 2] >= 0]
    found = [from_counts(a, b, total) for a, b, _ in tables]
    low, value, high = np.array([(each.low, each.value, each.high) for each in found]).T
    assert ((low >= -1) & (low <= value) & (value <= high) & (high <= 1)).all()
    for first, second in [(0.01, 0.01), (0.03, 0), (0.1, 0.02), (0.2, 0.2), (0.3, 0), (0.6, 0.1)]:
        chances = multinomial.pmf(tables, total, [first, second, 1 - first - second])
        assert chances[(low <= first - second) & (first - second <= high)].sum() > 0.92


def test_shares_of_random_draws_are_covered_too():
    random = np.random.default_rng(0)
    covered = []
    for _ in range(1000):
        chance = random.beta(0.5, 0.5, 50)  # its mean is a half
        found = paired_difference(*random.binomial(8, [chance, 0.8 * chance]) / 8)
        covered.append(found.low <= 0.1 <= found.high)
    assert np.mean(covered) > 0.95


@pytest.mark.parametrize(
    "first, second, error",
    [
        ([0, 1], [0, 1, 1], "same images"),
        ([], [], "for each image"),
        ([0, 2], [0, 1], "from 0 to 1"),
        ([0, 1], [0, np.nan], "second must"),
        (["a"], [0], "error_share"),
    ],
)
def test_bad_arguments(first, second, error):
    with pytest.raises((ValueError, TypeError), match=error):
        paired_difference(first, second)
