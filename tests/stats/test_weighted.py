import numpy as np
import pytest
from support import sample_normal

from weighin.stats.weighted import compute_weighted_mean, compute_weighted_std

VALUES = sample_normal(41, 2)
COUNTS = np.arange(41) % 4


@pytest.mark.parametrize("values", [VALUES, VALUES[:, 0]])
def test_integer_weights_equal_repeated_rows(values):
    repeated, weights = values.repeat(COUNTS, axis=0), COUNTS.astype(float)
    np.testing.assert_allclose(compute_weighted_mean(values, weights), repeated.mean(axis=0))
    np.testing.assert_allclose(compute_weighted_std(values, weights), repeated.std(axis=0))


@pytest.mark.parametrize("weights", [None, np.full(41, 0.5)])
def test_uniform_weights_equal_unweighted_statistics(weights):
    np.testing.assert_allclose(compute_weighted_mean(VALUES, weights), VALUES.mean(axis=0))
    np.testing.assert_allclose(compute_weighted_std(VALUES, weights), VALUES.std(axis=0))


def test_nan_with_zero_weight_is_ignored():
    values, weights = np.array([1, np.nan, 3]), np.array([1.0, 0, 1])
    assert compute_weighted_mean(values, weights) == 2
    assert compute_weighted_std(values, weights) == 1
