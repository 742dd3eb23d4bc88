import numpy as np
import pytest
from support import make_linear_network, sample_normal

import weighin as wi
from weighin.stats.robust_loss import bound_losses, combine_raw_and_bounded, compute_loss_scales


def make_lognormal_table(seed, row_count=1000):
    samples = sample_normal(row_count, 21, seed)
    X, coefficients = samples[:, :20], np.array([1.0, 0.3] + [0.0] * 18)
    X[:, 0] = np.exp(1.5 * X[:, 0])
    return make_linear_network(*coefficients), X, X @ coefficients + samples[:, 20]


def test_bounded_losses_increase_and_reach_one_half_at_sixteen_medians():
    scales = compute_loss_scales(np.array([[1.0, 2.0, 9.0], [0.0, 0.0, 5.0]]))
    bounded = bound_losses(np.array([[0.0, 32.0, 96.0], [0.0, 1e-9, 1.0]]), scales)
    np.testing.assert_allclose(bounded, [[0, 0.5, 0.75], [0, 1, 1]])


def test_combined_p_values_follow_the_simes_rule():
    combined = combine_raw_and_bounded(np.array([0.03, 0.4, 0.001]), np.array([0.04, 0.01, 0.9]))
    np.testing.assert_allclose(combined, [0.04, 0.02, 0.002])


@pytest.mark.parametrize("method", [wi.permutation, wi.conditional])
@pytest.mark.parametrize("scoring", [None, "r2", "neg_root_mean_squared_error"])
def test_dominant_lognormal_feature_matters(method, scoring):
    for seed in range(8):
        assert method(*make_lognormal_table(seed), scoring=scoring).matters[0], seed


def test_estimate_stays_on_the_raw_loss():
    model, X, y = make_lognormal_table(seed=0, row_count=200)
    result = wi.permutation(model, X, y, n_repeats=199)
    residuals, differences = y - X[:, 0] - 0.3 * X[:, 1], X[:, 0, None] - X[:, 0]
    changes = (residuals[:, None] + differences) ** 2 - residuals[:, None] ** 2
    assert result.values[0] == pytest.approx(changes.sum() / (200 * 199))


def test_effect_confined_to_rows_with_large_losses_matters():
    X = sample_normal(2000, 3)
    is_active = X[:, 0] > 0.8

    def predict(X):
        return np.where(X[:, 0] > 0.8, X[:, 1], 1e-6 * X[:, 1])

    y = np.where(is_active, X[:, 1] + X[:, 2], 0)
    assert wi.permutation(predict, X, y).matters.tolist() == [True, True, False]
