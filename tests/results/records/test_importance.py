from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from result_fixtures import make_importance_with_nan
from support import add_noise, make_linear_network, sample_normal

import weighin as wi


def test_importance_is_immutable():
    values = np.array([1.0, 2.0])
    result = wi.Importance("garson", ("a", "b"), values)
    with pytest.raises(FrozenInstanceError):
        result.values = None
    with pytest.raises(ValueError, match="read-only"):
        result.values[0] = 0
    values[0] = 0
    assert result.values.tolist() == [1, 2]


def test_ranking_puts_nan_last():
    result = wi.Importance("sensitivity", tuple("abc"), np.array([np.nan, -1, 2]))
    assert result.ranking == tuple("cba")


@pytest.mark.parametrize(
    ("coefficients", "expected_low", "expected_high"),
    [([1, 1, 0.2], [1, 1, 3], [2, 2, 3]), ([2, 1, 0.2], [1, 2, 3], [1, 2, 3])],
)
def test_rank_intervals_overlap_only_for_ties(coefficients, expected_low, expected_high):
    X = sample_normal(600, 3)
    result = wi.permutation(make_linear_network(*coefficients), X, add_noise(X @ coefficients))
    assert result.rank_low.tolist() == expected_low
    assert result.rank_high.tolist() == expected_high


def test_rank_intervals_exclude_features_with_nan():
    result = make_importance_with_nan()
    np.testing.assert_array_equal(result.rank_low, [1, np.nan, 2])
    np.testing.assert_array_equal(result.rank_high, [1, np.nan, 2])
