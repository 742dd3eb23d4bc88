import numpy as np
import pytest
from scipy import stats
from support import sample_normal

from weighin.stats.intervals import (
    STORED_UNIT_COUNT,
    estimate_difference,
    estimate_from_influence,
    estimate_from_replicates,
    flag_significant,
    pool_units,
)

UNIT_FRACTIONS = np.full(200, 1 / 200)


@pytest.mark.parametrize("seed", range(5))
def test_significance_matches_scipy_benjamini_hochberg(seed):
    p_values = np.random.default_rng(seed).random(30) ** 5
    expected = stats.false_discovery_control(p_values) <= 0.05
    actual = flag_significant(np.ones(30), p_values, np.zeros(30, bool))
    np.testing.assert_array_equal(actual, expected)


def test_significance_requires_a_value_above_every_probe():
    probe_mask = np.array([False, False, False, True])
    p_values = np.array([0, 0, np.nan, 0])
    flags = flag_significant(np.array([3.0, 1, 3, 2]), p_values, probe_mask)
    assert flags.tolist() == [True, False, False, False]


def test_replicate_estimate_matches_scipy_t_test():
    replicates = sample_normal(3, 8) + 0.5
    estimate = estimate_from_replicates(replicates)
    low, high = stats.ttest_1samp(replicates, 0, axis=1).confidence_interval()
    np.testing.assert_allclose([estimate.low, estimate.high], [low, high])
    expected = stats.ttest_1samp(replicates, 0, axis=1, alternative="greater").pvalue
    np.testing.assert_allclose(estimate.p_values, expected)
    np.testing.assert_allclose(np.linalg.norm(estimate.influence, axis=1), estimate.standard_errors)


def test_right_skewed_influence_widens_only_the_upper_bound():
    terms = np.random.default_rng(0).exponential(size=(1, 200))
    estimate = estimate_from_influence(
        terms.mean(axis=1), (terms - terms.mean()) / 200, UNIT_FRACTIONS
    )
    half_width = stats.t.ppf(0.975, 199) * estimate.standard_errors
    np.testing.assert_allclose(estimate.low, estimate.values - half_width)
    assert estimate.high > estimate.values + 1.02 * half_width


def test_zero_variance_is_significant_only_for_a_positive_value():
    estimate = estimate_from_influence(np.array([0.0, 1]), np.zeros((2, 200)), UNIT_FRACTIONS)
    np.testing.assert_allclose(estimate.p_values, [1, 0], atol=1e-12)


def test_negating_a_difference_negates_its_interval():
    values, influence = np.array([0.3, -0.1]), sample_normal(2, 200) / 100
    estimate = estimate_difference(values, influence, UNIT_FRACTIONS)
    negated = estimate_difference(-values, -influence, UNIT_FRACTIONS)
    np.testing.assert_allclose([negated.low, negated.p_values], [-estimate.high, estimate.p_values])


def test_pool_units_preserves_sums():
    influence = sample_normal(2, 300)
    assert pool_units(influence).shape == (2, STORED_UNIT_COUNT)
    np.testing.assert_allclose(pool_units(influence).sum(axis=1), influence.sum(axis=1))
