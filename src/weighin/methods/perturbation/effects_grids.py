"""The values of a feature at which its effect is evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from weighin.core.arrays import BoolArray, FloatArray, IntArray
from weighin.data.conversion import has_numeric_dtype, is_datetime_column, to_float_array
from weighin.data.row_batch import RowBatch
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.methods.feature_threads import map_features
from weighin.preparation.category_codes import detect_category_codes
from weighin.preparation.context import AnalysisContext
from weighin.results.records.effects import flag_rare_values

_MAX_COMBINATION_COUNT = 60  # of the values of a feature with several columns
_MAX_SORTED_ROW_COUNT = 200_000
_REFERENCE_GRID_SIZE = 20
_RUG_ROW_COUNT = 5000
_RUG_MARK_COUNT = 60


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureGrid:
    """Each point is represented by a row with that value, so no new value needs encoding."""

    feature_index: int
    row_indices: IntArray  # in the sample's table
    points: tuple[Any, ...]
    is_rare: BoolArray  # whether so few rows have a point's value that it may identify them
    column_index: int | None = None  # of a numeric feature
    level_fractions: FloatArray | None = None  # of a categorical feature

    def __len__(self) -> int:
        return len(self.row_indices)


def build_grids(
    context: AnalysisContext, feature_indices: Sequence[int], max_size: int
) -> list[FeatureGrid | None]:
    context.get_cached(detect_category_codes)  # before the threads, which would each compute it
    build_feature_grid = partial(build_grid, context, max_size=max_size)
    return map_features(
        build_feature_grid, feature_indices, len(context.sample), context.options.n_jobs
    )


def build_grid(context: AnalysisContext, feature_index: int, max_size: int) -> FeatureGrid | None:
    """Return the feature's quantiles or most frequent levels, or `None` if it has no such grid."""
    sample, column_indices = context.sample, context.features.columns[feature_index]
    # The sample consists of the first rows of its table.
    columns = [sample.table.get_column(index).iloc[: len(sample)] for index in column_indices]
    frequencies = context.get_cached(_compute_table_frequencies)
    code_columns = context.get_cached(detect_category_codes).category_code_columns
    is_numeric = columns[0].dtype.kind in "iuf" and column_indices[0] not in code_columns
    if len(columns) > 1 or not is_numeric:
        return _build_categorical_grid(feature_index, columns, frequencies, max_size)
    values = np.ascontiguousarray(to_float_array(columns[0]))
    rows = _select_quantile_rows(values, frequencies, max_size)
    points, positions = np.unique(values[rows], return_index=True)
    if len(points) < 2:
        return None
    point_indices = np.searchsorted(points[:-1], values)
    row_counts = np.bincount(point_indices[points[point_indices] == values], minlength=len(points))
    return FeatureGrid(
        feature_index=feature_index,
        row_indices=rows[positions],
        points=tuple(points.tolist()),
        is_rare=flag_rare_values(row_counts, len(values)),
        column_index=column_indices[0],
    )


def merge_empty_intervals(grid: FeatureGrid, rows: RowBatch) -> FeatureGrid:
    """Remove the upper end of each interval without `rows`, whose local effect would be unknown."""
    if grid.column_index is None:
        return grid
    values = rows.get_float_column(grid.column_index)
    upper_ends = np.searchsorted(grid.points, values[np.isfinite(values)]).clip(1, len(grid) - 1)
    kept_indices = np.union1d([0], upper_ends if len(upper_ends) else [len(grid) - 1])
    return replace(
        grid,
        row_indices=grid.row_indices[kept_indices],
        points=tuple(grid.points[index] for index in kept_indices),
        is_rare=grid.is_rare[kept_indices],
    )


def format_level(value: Any) -> str:
    """Format a category level, without a decimal point if it is an integer-valued float."""
    if pd.isna(value) is True:
        return "(missing)"
    return str(int(value) if isinstance(value, float | np.floating) and value % 1 == 0 else value)


def select_reference_rows(
    context: AnalysisContext, feature_index: int, quantiles: FloatArray
) -> IntArray:
    """Return a row at each quantile of a numeric feature, or with the most frequent level."""
    grid = build_grid(context, feature_index, _REFERENCE_GRID_SIZE)
    if grid is not None and grid.level_fractions is not None:
        return np.full(len(quantiles), grid.row_indices[grid.level_fractions.argmax()])
    sample = context.sample.drop_zero_weights()
    column = sample.get_column(context.features.columns[feature_index][0])
    order = column.sort_values().index[: max(column.count(), 1)].to_numpy()
    frequencies = to_frequencies(sample.effective_weights)[order]
    ranks = np.rint(quantiles * (frequencies.sum() - 1))
    return np.asarray(sample.row_indices[order[_locate_ranks(frequencies, ranks)]])


def compute_rug(sample: RowBatch, grid: FeatureGrid) -> FloatArray | None:
    """Return quantiles of a numeric feature, which show its distribution below the curve."""
    if grid.column_index is None:
        return None
    rows = sample.head(_RUG_ROW_COUNT).drop_zero_weights()
    values = rows.get_float_column(grid.column_index)
    order = np.argsort(values)
    order = order[np.isfinite(values[order])]
    frequencies = None if rows.weights is None else to_frequencies(rows.weights)
    return np.unique(values[_select_evenly_ranked(order, frequencies, _RUG_MARK_COUNT)])


def find_nearest_points(context: AnalysisContext, grid: FeatureGrid) -> IntArray:
    """Return each sample row's grid point, or -1 for a missing value or an omitted level."""
    sample = context.sample
    if grid.column_index is not None:
        values, points = sample.get_float_column(grid.column_index), np.array(grid.points)
        nearest = np.searchsorted((points[1:] + points[:-1]) / 2, values)
        return np.where(np.isnan(values), -1, nearest)
    column_indices = context.features.columns[grid.feature_index]
    frame = pd.concat([sample.table.get_column(index) for index in column_indices], axis=1)
    hashes = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    return np.asarray(pd.Index(hashes[grid.row_indices]).get_indexer(hashes[sample.row_indices]))


def to_frequencies(weights: FloatArray) -> FloatArray:
    """Rescale `weights` so that no positive weight is below 1. Integer weights are unchanged."""
    return np.asarray(weights / weights[weights > 0].min(initial=1.0))


def _compute_table_frequencies(context: AnalysisContext) -> FloatArray | None:
    """Return the sample's weights as frequencies, in the row order of its table."""
    sample = context.sample
    if sample.weights is None:
        return None
    return to_frequencies(sample.weights)[np.argsort(sample.row_indices)]


def _select_quantile_rows(
    values: FloatArray, frequencies: FloatArray | None, max_count: int
) -> IntArray:
    """Return a row for each distinct value, or for `max_count` quantiles if there are more."""
    rows = select_evenly_spaced_rows(len(values), _MAX_SORTED_ROW_COUNT)
    if frequencies is not None:
        rows = np.flatnonzero(frequencies)
        rows = rows[select_evenly_spaced_rows(len(rows), _MAX_SORTED_ROW_COUNT)]
    rows = rows[np.isfinite(values[rows])]
    order = rows[np.argsort(values[rows])]  # any row of a tie represents its value
    distinct_rows = order[np.flatnonzero(np.diff(values[order], prepend=np.nan))]
    if len(distinct_rows) <= max_count:
        return np.asarray(distinct_rows)
    return _select_evenly_ranked(order, frequencies, max_count)


def _select_evenly_ranked(
    order: IntArray, frequencies: FloatArray | None, max_count: int
) -> IntArray:
    """Select evenly spaced elements of `order`, as if each were repeated by its frequency."""
    if frequencies is None or not len(order):
        return order[select_evenly_spaced_rows(len(order), max_count)]
    frequencies = frequencies[order]
    ranks = np.floor(np.linspace(0, frequencies.sum() - 1, max_count))
    ranks[-1] = np.inf  # the maximum, also if the frequencies are not integers
    return order[_locate_ranks(frequencies, ranks)]


def _locate_ranks(frequencies: FloatArray, ranks: FloatArray) -> IntArray:
    positions = np.searchsorted(np.cumsum(frequencies), ranks, side="right")
    return np.asarray(np.minimum(positions, len(frequencies) - 1))


def _build_categorical_grid(
    feature_index: int, columns: list[pd.Series], frequencies: FloatArray | None, max_size: int
) -> FeatureGrid | None:
    frame = pd.concat(columns, axis=1, keys=range(len(columns)))
    codes = frame.groupby(list(frame), dropna=False, observed=True).ngroup().to_numpy()
    _, rows = np.unique(codes, return_index=True)
    counts = np.bincount(codes, frequencies)
    rows, counts = rows[counts > 0], counts[counts > 0]
    max_combination_count = min(_MAX_COMBINATION_COUNT, len(frame) / 2)
    is_continuous = len(columns) > 1 and len(rows) > max_combination_count
    if len(rows) < 2 or is_continuous or is_datetime_column(columns[0]):
        return None
    selected = np.sort(np.argsort(-counts, kind="stable")[:max_size])
    return FeatureGrid(
        feature_index=feature_index,
        row_indices=rows[selected],
        points=_format_levels(frame, columns, rows[selected]),
        is_rare=flag_rare_values(np.bincount(codes)[codes[rows[selected]]], len(codes)),
        level_fractions=counts[selected] / counts[selected].sum(),
    )


def _format_levels(
    frame: pd.DataFrame, columns: list[pd.Series], rows: IntArray
) -> tuple[str, ...]:
    """Label one-hot levels with the names of their active columns, and others with their values."""
    is_one_hot = len(columns) > 1 and all(
        has_numeric_dtype(column) and column.nunique() <= 2 for column in columns
    )
    if not is_one_hot:
        return tuple(", ".join(map(format_level, frame.iloc[row])) for row in rows)
    names = np.array(
        [str(index if column.name is None else column.name) for index, column in enumerate(columns)]
    )
    is_active = np.array(
        [(column.iloc[rows] > column.min()).to_numpy(bool, na_value=False) for column in columns]
    )
    return tuple(", ".join(names[mask]) or "(none)" for mask in is_active.T)
