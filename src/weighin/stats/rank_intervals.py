"""Simultaneous confidence intervals for the ranks of features."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from weighin.core.arrays import FloatArray, IntArray
from weighin.core.seeding import create_rng
from weighin.stats.intervals import (
    SIGNIFICANCE_LEVEL,
    STORED_UNIT_COUNT,
    compute_degrees_of_freedom,
)

_MAX_LEADING_FEATURE_COUNT = 500
_MAX_CHUNK_PAIR_COUNT = 2**20
_MAX_SIMULATED_FEATURE_COUNT = 50
_SIMULATION_COUNT = 2000


class RankIntervals(NamedTuple):
    """Inclusive bounds on ranks. Rank 1 is the largest value."""

    low: IntArray
    high: IntArray


def compute_rank_intervals(
    values: FloatArray, influence: FloatArray, unit_fractions: FloatArray
) -> RankIntervals:
    """Bound each rank by the counts of significantly larger and significantly smaller values.

    All pairs are tested against one critical value, so the intervals have simultaneous coverage.
    Only the leading features use the covariances, which keeps the cost from being quadratic.
    """
    feature_count = len(values)
    variances = np.einsum("ij,ij->i", influence, influence)
    critical_value = stdtrit(
        compute_degrees_of_freedom(unit_fractions), _compute_critical_probability(influence)
    )
    larger_counts, smaller_counts = _count_disjoint_intervals(
        values, critical_value * np.sqrt(variances)
    )
    leading_indices = np.argsort(-values, kind="stable")[:_MAX_LEADING_FEATURE_COUNT]
    chunk_size = _MAX_CHUNK_PAIR_COUNT // feature_count + 1
    for start in range(0, len(leading_indices), chunk_size):
        chunk = leading_indices[start : start + chunk_size]
        differences = values - values[chunk, None]
        pair_variances = variances[chunk, None] + variances - 2 * influence[chunk] @ influence.T
        margins = critical_value * np.sqrt(np.maximum(pair_variances, 0))
        larger_counts[chunk] = (differences > margins).sum(axis=1)
        smaller_counts[chunk] = (differences < -margins).sum(axis=1)
    return RankIntervals(1 + larger_counts, feature_count - smaller_counts)


def _count_disjoint_intervals(
    values: FloatArray, half_widths: FloatArray
) -> tuple[IntArray, IntArray]:
    """Count the intervals entirely above and entirely below each one.

    This is conservative: the standard error of a difference is at most the sum of the two.
    """
    low, high = values - half_widths, values + half_widths
    larger_counts = len(values) - np.searchsorted(np.sort(low), high, side="right")
    return larger_counts, np.searchsorted(np.sort(high), low, side="left")


def _compute_critical_probability(influence: FloatArray) -> float:
    """Simulate the largest standardized difference. For many features, Bonferroni is as tight."""
    feature_count = len(influence)
    if not 2 < feature_count <= _MAX_SIMULATED_FEATURE_COUNT:
        return 1 - SIGNIFICANCE_LEVEL / max(feature_count * (feature_count - 1), 2)
    first, second = np.triu_indices(feature_count, 1)
    standard_errors = np.linalg.norm(influence[first] - influence[second], axis=1)
    denominators = np.where(standard_errors > 0, standard_errors, np.inf)[:, None]
    draws = influence @ _get_normal_draws()
    z_scores = np.abs(draws[first] - draws[second]) / denominators
    critical_z_score = np.quantile(z_scores.max(axis=0), 1 - SIGNIFICANCE_LEVEL)
    return float(max(ndtr(critical_z_score), 1 - SIGNIFICANCE_LEVEL / 2))


@cache
def _get_normal_draws() -> FloatArray:
    return create_rng(0, "ranks").standard_normal((STORED_UNIT_COUNT, _SIMULATION_COUNT))
