"""Rank-transformed features and targets, in which the detectors look for dependence."""

from itertools import combinations

import numpy as np
import pandas as pd

from weighin.core.arrays import FloatArray
from weighin.data.conversion import is_text_column
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.stats.serial_dependence import MAX_DISCRETE_VALUE_COUNT, compute_centered_ranks
from weighin.stats.stepwise import TermLibrary

_MAX_COLUMN_COUNT = 300
_MAX_TARGET_COUNT = 10
_MAX_PRODUCT_COLUMN_COUNT = 12
_MAX_CANDIDATE_TERM_COUNT = 500
_MAX_SELECTED_TERM_COUNT = 60


class RankedData:
    """Centered percentile ranks of the numeric features and of the targets.

    Dependence causes false positives only if both a feature and the target's residuals have it.
    """

    def __init__(self, X: pd.DataFrame, y: FloatArray) -> None:
        self.X = X.iloc[:, select_evenly_spaced_rows(X.shape[1], _MAX_COLUMN_COUNT)]
        self.numeric_features = self.X.loc[:, [dtype.kind in "biuf" for dtype in self.X.dtypes]]
        self.feature_ranks = compute_centered_ranks(self.numeric_features)
        self.target_ranks = compute_centered_ranks(pd.DataFrame(y[:, :_MAX_TARGET_COUNT]))
        value_counts = self.numeric_features.nunique().to_numpy()
        self.is_high_cardinality = value_counts > MAX_DISCRETE_VALUE_COUNT

    def compute_residuals(self, max_category_count: int, *, nonlinear: bool) -> FloatArray:
        """Regress the targets on the numeric features and on the small categorical ones."""
        terms = [*self.feature_ranks.T, *self._encode_categories(max_category_count)]
        if nonlinear:
            pairs = combinations(self.feature_ranks.T[:_MAX_PRODUCT_COLUMN_COUNT], 2)
            terms += [*(self.feature_ranks**2).T, *(first * second for first, second in pairs)]
        if not terms:
            return self.target_ranks
        terms = terms[:_MAX_CANDIDATE_TERM_COUNT]
        library = TermLibrary(np.array(terms, float), np.arange(len(terms))[:, None])
        fit = library.fit_stepwise(self.target_ranks, max_term_count=_MAX_SELECTED_TERM_COUNT)
        return np.asarray(self.target_ranks - fit.fitted_values)

    def _encode_categories(self, max_category_count: int) -> list[FloatArray]:
        names = [
            name
            for name, column in self.X.items()
            if is_text_column(column) and column.nunique() <= max_category_count
        ]
        if not names:
            return []
        return list(pd.get_dummies(self.X[names].astype(str)).to_numpy().T[:_MAX_COLUMN_COUNT])


def is_autocorrelation_material(
    residual_correlation: float, feature_correlation: float, row_count: int
) -> bool:
    """Return whether the correlations between neighboring rows would inflate a test's variance."""
    is_significant = residual_correlation > 3 / row_count**0.5
    variance_inflation = residual_correlation * feature_correlation
    return bool(is_significant and variance_inflation > max(0.05, 9 / row_count))
