"""Per-row terms of the metrics that are not row means: the score plus each row's influence."""

import numpy as np

from weighin.core.arrays import BoolArray, FloatArray


def compute_ratio_terms(
    numerators: FloatArray, denominators: FloatArray, weights: FloatArray | None
) -> FloatArray:
    """Linearize a ratio of means by the delta method. It is 0 where the denominator is 0."""
    denominator = _compute_mean(denominators, weights)
    denominator = np.where(denominator > 0, denominator, np.inf)
    ratio = _compute_mean(numerators, weights) / denominator
    return np.asarray(ratio + (numerators - ratio * denominators) / denominator)


def compute_r2_terms(
    y_true: FloatArray, predictions: FloatArray, weights: FloatArray | None
) -> FloatArray:
    squared_deviations = (y_true - _compute_mean(y_true, weights)) ** 2
    terms = 1 - compute_ratio_terms((predictions - y_true) ** 2, squared_deviations, weights)
    # The deviations of a constant from its rounded mean need not be 0.
    scored_targets = y_true if weights is None else y_true[weights > 0]
    return exclude_undefined_columns(terms, (scored_targets != scored_targets[0]).any(axis=0))


def compute_rmse_terms(
    y_true: FloatArray, predictions: FloatArray, weights: FloatArray | None
) -> FloatArray:
    squared_errors = (predictions - y_true) ** 2
    rmse = np.sqrt(_compute_mean(squared_errors, weights))
    return np.asarray(rmse / 2 + squared_errors / (2 * np.where(rmse > 0, rmse, 1)))


def compute_auc_terms(
    y_true: FloatArray, predictions: FloatArray, weights: FloatArray | None
) -> FloatArray:
    """Use DeLong's placement values: the fraction of the other class that each row outranks."""
    weights = np.ones(len(y_true)) if weights is None else weights
    terms = np.empty(y_true.shape[::-1])
    is_defined = np.zeros(y_true.shape[1], bool)
    for column, is_positive in enumerate(y_true.T > 0):
        ranks = np.unique(predictions[:, column], return_inverse=True)[1]
        positives = np.bincount(ranks, weights * is_positive)
        negatives = np.bincount(ranks, weights * ~is_positive)
        if not (positives.any() and negatives.any()):
            continue
        is_defined[column] = True
        positive_placements = (negatives.cumsum() - negatives / 2) / negatives.sum()
        negative_placements = 1 - (positives.cumsum() - positives / 2) / positives.sum()
        auc = positives @ positive_placements / positives.sum()
        prevalence = positives.sum() / weights.sum()
        positive_influence = (positive_placements - auc) / prevalence
        negative_influence = (negative_placements - auc) / (1 - prevalence)
        influence = np.where(is_positive, positive_influence[ranks], negative_influence[ranks])
        terms[column] = auc + influence
    return exclude_undefined_columns(terms.T, is_defined)


def exclude_undefined_columns(terms: FloatArray, is_defined: BoolArray) -> FloatArray:
    """Overwrite undefined columns so that they do not affect the mean. It is NaN if all are."""
    if not is_defined.any():
        terms[:] = np.nan
    elif not is_defined.all():
        terms[:, ~is_defined] = terms[:, is_defined].mean(axis=1, keepdims=True)
    return terms


def _compute_mean(terms: FloatArray, weights: FloatArray | None) -> FloatArray:
    return np.asarray(np.average(terms, axis=0, weights=weights))
