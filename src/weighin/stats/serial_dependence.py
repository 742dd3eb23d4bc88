"""Tests for dependence between consecutive rows that sorting or a design cannot explain."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from weighin.core.arrays import Array, BoolArray, FloatArray
from weighin.stats.neighbors import compute_neighbor_correlations

MIN_TIME_STEP_COUNT = 20
MAX_DISCRETE_VALUE_COUNT = 7  # a numeric column with more values has high cardinality
_MAX_REVERSAL_FRACTION = 0.05  # of the steps of a sorted column
_FALSE_POSITIVE_RATE = 0.001  # for a table of independent rows
_MIN_AUTOCORRELATION = 0.15  # less widens an interval by under 15%, whatever the residuals
_MAX_SORT_KEY_COUNT = 4
_OVERLAP_PAIR_COUNT = 48
_MIN_OVERLAP_FRACTION = 0.8


def is_serially_dependent(features: FloatArray, targets: FloatArray) -> bool:
    """Return whether the rows are overlapping windows, or a feature is autocorrelated.

    Both arrays have shape (column_count, row_count). Importance is a mean of terms that depend on
    the features, so this inflates its variance even if the residuals are independent.
    """
    if features.shape[1] < MIN_TIME_STEP_COUNT:
        return False
    return has_overlapping_windows(features) or _has_autocorrelated_feature(features, targets)


def compute_autocorrelations(values: FloatArray) -> FloatArray:
    """Compute the circular lag-1 autocorrelation of each column."""
    return compute_neighbor_correlations(values, np.arange(-1, len(values) - 1))


def compute_centered_ranks(frame: pd.DataFrame) -> FloatArray:
    ranks = frame.astype(float).rank(pct=True).fillna(0.5).to_numpy()
    return np.asarray(ranks - ranks.mean(axis=0))


def build_trend_basis(positions: FloatArray) -> FloatArray:
    """Return polynomials that fit any smooth function of `positions`, which are in [-1, 1]."""
    degree = int(np.clip(len(positions) // 20, 3, 15))
    return np.asarray(np.polynomial.legendre.legvander(positions, degree))


def is_balanced(column: Array | pd.Series) -> bool:
    """A balanced column is a factor of a designed experiment, whose runs have no natural order."""
    counts = pd.Series(column).value_counts()
    return bool(counts.min() > 1 and counts.max() <= 1.25 * counts.min())


def flag_sorted_columns(values: FloatArray) -> BoolArray:
    """Flag the columns that are nearly monotonic, or that consist of at most three runs."""
    differences = np.diff(values, axis=0)
    increase_counts = (differences > 0).sum(axis=0)
    decrease_counts = (differences < 0).sum(axis=0)
    change_counts = increase_counts + decrease_counts
    reversal_counts = np.minimum(increase_counts, decrease_counts)
    is_monotonic = reversal_counts <= _MAX_REVERSAL_FRACTION * change_counts
    return np.asarray(is_monotonic | (change_counts <= 2))


def has_overlapping_windows(features: FloatArray) -> bool:
    """Test whether a row's values recur in the next row more than they do in a distant one."""
    rows = features.T
    indices = np.arange(0, len(rows) - 1, -(-len(rows) // _OVERLAP_PAIR_COUNT))
    partners = rows[np.stack([indices + 1, indices - len(rows) // 2])]
    own = np.broadcast_to(rows[indices], partners.shape)
    merged = np.sort(np.concatenate([own, partners], axis=2))
    # Equal values in one column result from sorting, and not from a shifted window.
    shifted_counts = (merged[..., 1:] == merged[..., :-1]).sum(2) - (own == partners).sum(2)
    return bool((shifted_counts[0] > shifted_counts[1]).mean() >= _MIN_OVERLAP_FRACTION)


def _has_autocorrelated_feature(features: FloatArray, targets: FloatArray) -> bool:
    column_count, row_count = features.shape
    z_score = -ndtri(_FALSE_POSITIVE_RATE / column_count)
    threshold = max(z_score / row_count**0.5, _MIN_AUTOCORRELATION)
    # Ranking would dominate the time of a small call, so the values are screened first. A missing
    # value or an overflow gives NaN, which passes the screen.
    with np.errstate(all="ignore"):
        centered = features - features.mean(axis=1, keepdims=True)
        lag_products = np.vecdot(centered[:, 1:], centered[:, :-1])
        if (lag_products <= threshold * np.vecdot(centered, centered)).all():
            return False
    ranks = compute_centered_ranks(pd.DataFrame(np.vstack([features, targets]).T))
    is_sorted = flag_sorted_columns(ranks)
    if len(targets) and is_sorted[column_count:].all():  # such an order is not chronological
        return False
    is_candidate = ~is_sorted & (compute_autocorrelations(ranks) > threshold)
    candidates = [
        index
        for index in np.flatnonzero(is_candidate[:column_count])
        if len(np.unique(ranks[:, index])) > MAX_DISCRETE_VALUE_COUNT
        and not is_balanced(ranks[:, index])
    ]
    residuals = _remove_trends(ranks[:, candidates], ranks[:, is_sorted & ranks.any(axis=0)])
    return bool((compute_autocorrelations(residuals) > threshold).any())


def _remove_trends(values: FloatArray, sort_keys: FloatArray) -> FloatArray:
    """Sorting by a column makes every smooth function of that column autocorrelated."""
    if not (values.size and sort_keys.size):
        return values
    basis = np.hstack([build_trend_basis(2 * key) for key in sort_keys.T[-_MAX_SORT_KEY_COUNT:]])
    return np.asarray(values - basis @ np.linalg.lstsq(basis, values)[0])
