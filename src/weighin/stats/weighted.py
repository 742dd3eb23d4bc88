"""Weighted statistics along the first axis. `weights=None` gives NumPy's unweighted result."""

import numpy as np

from weighin.core.arrays import Array, FloatArray


def compute_weighted_mean(values: Array, weights: FloatArray | None) -> FloatArray:
    """Return the mean over rows. `weights` has shape (row_count,)."""
    if weights is None:
        return np.asarray(values.mean(axis=0))
    row_mask = weights > 0  # a non-finite value in a row without weight must not propagate
    return np.asarray(np.average(values[row_mask], axis=0, weights=weights[row_mask]))


def compute_weighted_std(values: Array, weights: FloatArray | None) -> FloatArray:
    """Return the population standard deviation over rows."""
    if weights is None:
        return np.asarray(values.std(axis=0))
    deviations = values - compute_weighted_mean(values, weights)
    return np.asarray(np.sqrt(compute_weighted_mean(deviations**2, weights)))
