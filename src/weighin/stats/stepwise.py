"""Forward stepwise regression on a shared Gram matrix, fast enough to fit every feature."""

from dataclasses import dataclass

import numpy as np

from weighin.core.arrays import FloatArray, IntArray
from weighin.stats.weighted import compute_weighted_mean

_MAX_TERM_COUNT = 100
_MIN_ROWS_PER_TERM = 5
_COLLINEARITY_TOLERANCE = 1e-6
_RELATIVE_ERROR_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class StepwiseFit:
    terms: list[int]  # term indices, in selection order
    fitted_values: FloatArray  # (row_count, target_count)


class TermLibrary:
    """Candidate regression terms.

    `columns` has shape (term_count, row_count), and is centered and normalized in place. Each row
    of `source_features` lists the features from which a term is computed. With `weights`,
    of shape (row_count,), the fits are weighted least squares.
    """

    def __init__(
        self, columns: FloatArray, source_features: IntArray, weights: FloatArray | None = None
    ) -> None:
        self.effective_row_count: float = columns.shape[1]
        if weights is None or not weights.any():  # a batch may have only zero weights
            weights = None
            columns -= columns.mean(axis=1, keepdims=True)
            norms = np.sqrt(np.einsum("ij,ij->i", columns, columns))
        else:
            weights = weights / weights.mean()
            self.effective_row_count = float(weights.sum() ** 2 / (weights @ weights))  # Kish
            columns -= (columns @ weights / weights.sum())[:, None]
            norms = np.sqrt(np.einsum("ij,ij,j->i", columns, columns, weights))
        columns /= np.where(norms > 1e-9, norms, np.inf)[:, None]
        self.columns = columns
        self.source_features = source_features
        self.weights = weights
        self._gram_matrix = (columns if weights is None else columns * weights) @ columns.T

    def get_source_feature(self, term_index: int) -> int:
        return int(self.source_features[term_index, 0])

    def fit_stepwise(
        self,
        targets: FloatArray,
        excluded_feature: int | None = None,
        max_term_count: int = _MAX_TERM_COUNT,
        forced_term_count: int = 0,
    ) -> StepwiseFit:
        """Add terms while the best gain exceeds the expected maximum over as many null terms.

        If any term is selected, the first `forced_term_count` terms of the library are added too,
        regardless of their gain. `targets` has shape (row_count, target_count).
        """
        row_count, target_count = self.effective_row_count, targets.shape[1]
        means = compute_weighted_mean(targets, self.weights)
        centered = targets - means
        weighted = centered if self.weights is None else centered * self.weights[:, None]
        cross_products = self.columns @ weighted
        error = float((centered * weighted).sum())
        error_tolerance = _RELATIVE_ERROR_TOLERANCE * error
        # The squared norm of each term after orthogonalization against the selected terms.
        excluded_mask = (self.source_features == excluded_feature).any(axis=1)
        squared_norms = np.where(excluded_mask, 0.0, self._gram_matrix.diagonal())
        f_threshold = _compute_f_threshold(len(squared_norms), target_count)
        max_selected_count = max(1, min(max_term_count, round(row_count) // _MIN_ROWS_PER_TERM))
        cholesky_rows = np.empty((max_selected_count + forced_term_count, len(squared_norms)))
        terms: list[int] = []
        projections = []
        while len(terms) < len(cholesky_rows) and error > error_tolerance:
            step = len(terms)
            denominators = np.where(squared_norms > _COLLINEARITY_TOLERANCE, squared_norms, np.inf)
            gains = (cross_products * cross_products).sum(axis=1) / denominators
            term = int(gains.argmax())
            remaining_error = max(error - gains[term], 0)
            is_insignificant = gains[term] * (row_count - step - 2) <= f_threshold * remaining_error
            if is_insignificant or step >= max_selected_count:
                if not (terms and gains[:forced_term_count].any()):
                    break
                term = int(gains[:forced_term_count].argmax())
            norm = np.sqrt(squared_norms[term])
            explained_products = cholesky_rows[:step, term] @ cholesky_rows[:step]
            cholesky_rows[step] = (self._gram_matrix[term] - explained_products) / norm
            projections.append(cross_products[term] / norm)
            cross_products -= np.outer(cholesky_rows[step], projections[-1])
            squared_norms -= cholesky_rows[step] ** 2
            error -= gains[term]
            terms.append(term)
        if not terms:
            return StepwiseFit(terms, np.broadcast_to(means, targets.shape))
        coefficients = np.linalg.solve(cholesky_rows[: len(terms), terms], np.array(projections))
        return StepwiseFit(terms, means + self.columns[terms].T @ coefficients)


def _compute_f_threshold(term_count: int, target_count: int) -> float:
    """Approximate the largest F statistic among `term_count` null terms, by a chi-squared bound."""
    log_count = np.log(max(term_count, 2))
    bound = target_count - 1 + 2 * np.sqrt((target_count - 1) * log_count) + 2 * log_count
    return float(bound / target_count)
