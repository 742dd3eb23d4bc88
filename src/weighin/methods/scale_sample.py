"""The rows, and their weighted moments, from which methods estimate the scales of features."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from weighin.core.arrays import BoolArray, FloatArray
from weighin.data.row_batch import RowBatch
from weighin.preparation.context import AnalysisContext

_MIN_ROW_COUNT = 1000
_RNG_LABEL = "spreads"  # part of the seed, so changing it changes the results


def draw_scale_sample(
    context: AnalysisContext, max_element_count: int, column_count: int
) -> RowBatch:
    """Draw rows with positive weight, with about `max_element_count` encoded values at most."""
    max_row_count = max(max_element_count // column_count, _MIN_ROW_COUNT)
    if context.sample.weights is None:
        return context.draw_subsample(_RNG_LABEL, max_row_count)
    rows = context.draw_subsample(_RNG_LABEL, len(context.sample))
    return rows.take(np.flatnonzero(rows.effective_weights)[:max_row_count])


@dataclass(frozen=True, eq=False)
class ColumnMoments:
    """Weighted moments of each column, over its finite values. They are NaN if it has none."""

    means: FloatArray
    variances: FloatArray
    deviations: FloatArray  # (row_count, column_count); 0 for a missing value
    finite_mask: BoolArray | None  # `None` if no value is missing
    finite_fractions: FloatArray | float  # of the total weight
    row_fractions: FloatArray  # each row's fraction of the total weight

    @classmethod
    def from_values(cls, values: FloatArray, weights: FloatArray) -> Self:
        row_fractions, finite_mask = weights / weights.sum(), np.isfinite(values)
        if finite_mask.all():
            means = np.average(values, axis=0, weights=None if _are_equal(weights) else weights)
            deviations = values - means
            variances = np.einsum("i,ij,ij->j", row_fractions, deviations, deviations)
            return cls(means, variances, deviations, None, 1.0, row_fractions)
        finite_fractions = row_fractions @ finite_mask
        finite_fractions[finite_fractions == 0] = np.nan
        means = row_fractions @ np.where(finite_mask, values, 0) / finite_fractions
        deviations = np.where(finite_mask, values - means, 0)
        variances = row_fractions @ deviations**2 / finite_fractions
        return cls(means, variances, deviations, finite_mask, finite_fractions, row_fractions)

    @property
    def stds(self) -> FloatArray:
        return np.sqrt(self.variances)


def _are_equal(weights: FloatArray) -> bool:
    return bool((weights == weights[0]).all())
