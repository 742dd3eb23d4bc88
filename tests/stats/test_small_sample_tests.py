import numpy as np
import pytest
from scipy import stats
from support import add_noise, sample_normal

from weighin.stats.small_sample_tests import (
    combine_p_values_simes,
    compute_anova_p_values,
    compute_gaussian_process_p_values,
)

X = sample_normal(60, 3)
BLOCKS = np.hsplit(X, 3)


def test_simes_returns_the_smallest_adjusted_p_value():
    assert combine_p_values_simes([0.9, 0.02, 0.03]) == pytest.approx(0.045)


def test_anova_with_five_rows_equals_simple_linear_regression():
    x, y = X[:5, 0], X[:5, 1]
    expected = stats.linregress(x, y).pvalue
    assert compute_anova_p_values([x[:, None]], [0], y) == pytest.approx([expected, expected])
    assert compute_anova_p_values([x[:4, None]], [0], y[:4]) == []


def test_anova_detects_a_pure_interaction():
    y = add_noise(X[:, 0] * X[:, 1])
    assert compute_anova_p_values(BLOCKS, [0], y)[1] < 1e-6
    assert min(compute_anova_p_values(BLOCKS, [2], y)) > 0.01


def test_gaussian_process_detects_a_smooth_effect():
    Y = add_noise(np.cos(2 * X[:, :1]))
    assert compute_gaussian_process_p_values(BLOCKS, [0], Y)[0] < 1e-3
    assert compute_gaussian_process_p_values(BLOCKS, [2], Y)[0] > 0.01


def test_quadratic_anova_equals_the_classical_f_test():
    x = sample_normal(14, 1)
    y = add_noise(3 * x[:, 0] ** 2, 2)
    residual_sum_of_squares = np.linalg.lstsq(np.c_[np.ones(14), x, x**2], y)[1][0]
    f_statistic = (14 * y.var() - residual_sum_of_squares) / 2 / (residual_sum_of_squares / 11)
    assert compute_anova_p_values([x], [0], y)[1] == pytest.approx(stats.f.sf(f_statistic, 2, 11))
