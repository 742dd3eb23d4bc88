"""Deterministic subsampling of rows."""

import numpy as np

from weighin.core.arrays import IntArray


def select_evenly_spaced_rows(row_count: int, max_count: int = 255) -> IntArray:
    """Return at most `max_count` evenly spaced row indices, from the first row to the last."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.linspace(0, row_count - 1, max_count).astype(int)
