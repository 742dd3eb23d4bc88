"""Detection of the few outliers that would dominate a squared error."""

from dataclasses import replace

import numpy as np

from weighin.core.arrays import FloatArray, IntArray
from weighin.core.target_types import TargetType
from weighin.training.cross_fit import CrossFit
from weighin.workflows.study.residuals import estimate_robust_std
from weighin.workflows.study.target import StudyTarget

_MIN_ROW_COUNT = 30
_MAX_OUTLIER_COUNT = 10
_MIN_Z_SCORE = 6
# Fractions of the total squared error, for one outlier and for all of them.
_MIN_ROW_ERROR_FRACTION = 0.03
_MIN_TOTAL_ERROR_FRACTION = 0.08
_MIN_VARIANCE_FRACTION = 0.01
_MAX_UNDERPREDICTION_RATIO = 3


def find_outliers(target: StudyTarget, predictions: FloatArray) -> IntArray:
    """Return the indices of the outlying rows, given the held-out `predictions`."""
    if target.target_type != TargetType.REGRESSION or len(predictions) < _MIN_ROW_COUNT:
        return np.empty(0, int)
    y_true = target.encoded_values
    residuals = y_true - predictions
    squared_z_scores = ((residuals / estimate_robust_std(residuals)) ** 2).max(axis=1)
    total_error = squared_z_scores.sum()
    threshold = max(_MIN_Z_SCORE**2, _MIN_ROW_ERROR_FRACTION * total_error)
    # An extreme value that the model predicts, although too weakly, is not an outlier.
    true_deviations, predicted_deviations = y_true - y_true.mean(0), predictions - y_true.mean(0)
    is_underpredicted = (
        (true_deviations * predicted_deviations > 0)
        & (np.abs(true_deviations) > np.abs(predicted_deviations))
        & (np.abs(true_deviations) < _MAX_UNDERPREDICTION_RATIO * np.abs(predicted_deviations))
    ).all(axis=1)
    rows = np.flatnonzero((squared_z_scores > threshold) & ~is_underpredicted)
    is_dominant = squared_z_scores[rows].sum() > _MIN_TOTAL_ERROR_FRACTION * total_error
    # With a nearly perfect fit, a negligible residual has a large z-score too.
    total_sums_of_squares = len(residuals) * y_true.var(axis=0)
    is_large = (residuals[rows] ** 2).sum(axis=0) > _MIN_VARIANCE_FRACTION * total_sums_of_squares
    return rows if len(rows) <= _MAX_OUTLIER_COUNT and is_dominant and is_large.any() else rows[:0]


def exclude_from_training(cross_fit: CrossFit, row_indices: IntArray) -> CrossFit:
    """Give the rows a training weight of 0. They still get held-out predictions."""
    weights = cross_fit.batch.effective_weights.copy()
    weights[row_indices] = 0
    return replace(cross_fit, batch=replace(cross_fit.batch, weights=weights))
