import numpy as np
from support import sample_normal

from weighin.stats.covariance_test import compute_covariance_p_value


def test_type_one_error_is_controlled_for_dependent_rows():
    units = np.repeat(np.arange(50), 6)
    samples = (sample_normal(50, 2, seed)[units] for seed in range(200))
    p_values = [compute_covariance_p_value(*np.hsplit(sample, 2), units) for sample in samples]
    assert np.mean(np.array(p_values) < 0.05) <= 0.08


def test_correlation_is_detected_given_enough_units():
    first, noise = np.hsplit(sample_normal(200, 2), 2)
    assert compute_covariance_p_value(first, noise - first, np.arange(200)) < 1e-6
    assert compute_covariance_p_value(first, noise - first, np.arange(200) % 4) == 1


def test_constant_and_mirrored_columns_do_not_increase_the_correction():
    first, second = np.hsplit(sample_normal(200, 2), 2)
    redundant, units = np.hstack([first, np.ones_like(first), -first]), np.arange(200)
    np.testing.assert_allclose(
        compute_covariance_p_value(redundant, second, units),
        compute_covariance_p_value(first, second, units),
    )
