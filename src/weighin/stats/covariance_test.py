"""The generalized covariance measure (Shah and Peters), a conditional independence test."""

import numpy as np
from scipy.special import stdtr

from weighin.core.arrays import FloatArray, IntArray
from weighin.stats.intervals import compute_degrees_of_freedom

_MIN_UNIT_COUNT = 5
_MIN_COLUMN_VARIANCE = 1e-12


def compute_covariance_p_value(
    first_residuals: FloatArray, second_residuals: FloatArray, sampling_units: IntArray
) -> float:
    """Return the two-sided, Bonferroni-corrected p-value of the most correlated column pair.

    Both residual arrays have shape (row_count, column_count). Rows in the same sampling unit may
    be dependent.
    """
    first = _drop_redundant_columns(first_residuals - first_residuals.mean(axis=0))
    second = _drop_redundant_columns(second_residuals - second_residuals.mean(axis=0))
    _, unit_indices, unit_sizes = np.unique(sampling_units, return_inverse=True, return_counts=True)
    unit_count = len(unit_sizes)
    if not (first.size and second.size) or unit_count < _MIN_UNIT_COUNT:
        return 1.0
    unit_fractions = unit_sizes / len(sampling_units)
    # With rare events or categories, the sample variance of the products can be far too small.
    min_variances = np.outer((first**2).sum(axis=0), (second**2).mean(axis=0))
    max_t_statistic = 0.0
    for column, column_min_variances in zip(first.T, min_variances, strict=True):
        unit_sums = np.array([np.bincount(unit_indices, column * other) for other in second.T])
        totals = unit_sums.sum(axis=1)
        square_sums = ((unit_sums - np.outer(totals, unit_fractions)) ** 2).sum(axis=1)
        variances = np.maximum(square_sums * unit_count / (unit_count - 1), column_min_variances)
        max_t_statistic = max(max_t_statistic, (np.abs(totals) / np.sqrt(variances)).max())
    tail_probability = stdtr(compute_degrees_of_freedom(unit_fractions), -max_t_statistic)
    return float(min(2 * min_variances.size * tail_probability, 1))


def _drop_redundant_columns(centered: FloatArray) -> FloatArray:
    """Drop constant columns, and the second of two columns if it is the negation of the first."""
    columns = centered[:, (centered**2).mean(axis=0) > _MIN_COLUMN_VARIANCE]
    if columns.shape[1] == 2 and np.allclose(columns[:, 0], -columns[:, 1]):
        return columns[:, :1]
    return columns
