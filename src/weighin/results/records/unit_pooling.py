"""Merge the sampling units whose influence a result stores.

On a small table, a unit is a single row, and its influence reveals that row's contributions. Sums
of units remain independent, so comparisons stay valid, with fewer degrees of freedom.
"""

from dataclasses import replace

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.results.records.importance import ImportanceRecord
from weighin.stats.intervals import STORED_UNIT_COUNT, compute_degrees_of_freedom

_MIN_POOLED_UNIT_COUNT = 4
_MIN_ROWS_PER_UNIT = 1.5  # between one row and two


def pool_single_row_units[R: ImportanceRecord](result: R) -> R:
    """Halve the number of units until none is a single row. The rank intervals are preserved."""
    if result.unit_shares is None or result.rows is None:
        return result
    unit_count = get_unit_count(result)
    while unit_count > _MIN_POOLED_UNIT_COUNT:
        row_counts = result.rows * _sum_units(result.unit_shares, unit_count)
        if row_counts[row_counts > 0].min() >= _MIN_ROWS_PER_UNIT:
            break
        unit_count //= 2
    pooled_result = pool_result_units(result, unit_count)
    if pooled_result is result or result.rank_low is None:
        return pooled_result
    return replace(pooled_result, rank_limits=np.array([result.rank_low, result.rank_high], float))


def get_unit_count(result: ImportanceRecord) -> int:
    return result.pooled_unit_count or STORED_UNIT_COUNT


def pool_result_units[R: ImportanceRecord](result: R, unit_count: int) -> R:
    """Merge the units whose indices are equal modulo `unit_count`, a power of two."""
    if result.influence is None or result.unit_shares is None:
        return result
    if unit_count >= get_unit_count(result):
        return result
    unit_shares = _sum_units(result.unit_shares, unit_count)
    # Influence values are centered, so with fewer units their squares understate the variance more.
    variance_factor = (1 + 1 / compute_degrees_of_freedom(unit_shares)) / (
        1 + 1 / compute_degrees_of_freedom(result.unit_shares)
    )
    return replace(
        result,
        influence=np.sqrt(variance_factor) * _sum_units(result.influence, unit_count),
        unit_shares=unit_shares,
        pooled_unit_count=unit_count,
    )


def _sum_units(by_unit: FloatArray, unit_count: int) -> FloatArray:
    """Return sums in the first `unit_count` elements of the last axis, and 0 in the others."""
    sums = np.zeros_like(by_unit)
    sums[..., :unit_count] = by_unit.reshape(*by_unit.shape[:-1], -1, unit_count).sum(axis=-2)
    return sums
