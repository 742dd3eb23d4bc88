"""The sampling design: row weights, groups, time blocks, independent units and donor rows."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from weighin.core.arrays import FloatArray, IntArray
from weighin.core.errors import WeighinError, wrap_errors
from weighin.core.option_names import format_option
from weighin.core.seeding import create_rng
from weighin.data.conversion import to_row_vector

# Influence is summed over at most this many random sets of rows or groups. Sums of independent
# terms are independent, so standard errors stay valid, and memory does not grow with the rows.
MAX_UNIT_COUNT = 1024  # a power of two
DEFAULT_TIME_BLOCK_COUNT = 20
_TIME_BLOCK_MULTIPLE = 5  # the default fold count


def draw_sampling_units(row_count: int, groups: IntArray | None, seed: int) -> IntArray:
    """Assign shuffled rows to units below `MAX_UNIT_COUNT`, keeping each group in one unit."""
    if groups is None:
        return np.arange(row_count, dtype=np.int32) & (MAX_UNIT_COUNT - 1)
    unit_by_group = create_rng(seed, "units").permutation(groups.max() + 1) % MAX_UNIT_COUNT
    return np.asarray(unit_by_group[groups], np.int32)


def encode_groups(groups: Any, row_count: int) -> IntArray:
    """Validate the group labels, and return an integer code for each row."""
    codes, labels = pd.factorize(to_row_vector("groups", groups, row_count))
    if missing_count := np.count_nonzero(codes < 0):
        raise WeighinError(
            f"{format_option('groups')} has missing values in {missing_count} rows.",
            code="missing_group_labels",
        )
    if len(labels) < 2:
        raise WeighinError(
            f"{format_option('groups')} assigns every row to the same group; expected at least "
            "two groups.",
            code="single_group",
        )
    return np.asarray(codes)


def assign_time_blocks(
    times: Any, row_count: int, block_count: int = DEFAULT_TIME_BLOCK_COUNT
) -> IntArray:
    """Return each row's contiguous time block. Rows with equal timestamps share a block."""
    timestamps = pd.Series(to_row_vector("time", times, row_count))
    if missing_count := timestamps.isna().sum():
        raise WeighinError(
            f"{format_option('time')} has missing values in {missing_count} rows.",
            code="missing_timestamps",
        )
    ranks = timestamps.rank(method="min").to_numpy(int) - 1
    return np.asarray(ranks * block_count // row_count)


def choose_time_block_count(residuals: FloatArray) -> int:
    """Return a number of time blocks that are long enough to be nearly independent.

    `residuals` has shape (timestamp_count, output_count), in chronological order.
    """
    centered = residuals - residuals.mean(axis=0)
    lag_products = (centered[1:] * centered[:-1]).sum(axis=0)
    autocorrelation = max((lag_products / ((centered**2).sum(axis=0) + 1e-300)).max(), 0)
    block_count = len(residuals) * (1 - autocorrelation) / (2 * (1 + autocorrelation))
    block_count = np.clip(block_count, _TIME_BLOCK_MULTIPLE, DEFAULT_TIME_BLOCK_COUNT)
    return _TIME_BLOCK_MULTIPLE * int(block_count // _TIME_BLOCK_MULTIPLE)


def draw_derangements(row_count: int, repeat_count: int, rng: np.random.Generator) -> IntArray:
    """Return donor indices of shape (row_count, repeat_count) for rows that are already shuffled.

    Each repeat is a cyclic shift by a different offset. So no row is its own donor, and no donor
    recurs for a row until all the others have been used.
    """
    offsets = np.resize(1 + rng.permutation(row_count - 1), repeat_count).astype(np.int32)
    tiled_indices = np.tile(np.arange(row_count, dtype=np.int32), 2)
    return np.ascontiguousarray(sliding_window_view(tiled_indices, row_count)[offsets].T)


def validate_sample_weight(sample_weight: Any, row_count: int) -> FloatArray | None:
    """Return `sample_weight` as a float64 array of shape (row_count,), or `None` if it is unset."""
    if sample_weight is None:
        return None
    with wrap_errors("sample_weight must be numeric", code="non_numeric_sample_weight"):
        weights = to_row_vector("sample_weight", sample_weight, row_count).astype(np.float64)
    if not np.isfinite(weights).all() or weights.min() < 0 or np.count_nonzero(weights) < 2:
        raise WeighinError(
            "sample_weight must be finite and non-negative, and positive in at least two rows.",
            code="invalid_sample_weight",
        )
    return weights
