"""Detection of spatial autocorrelation, and partitioning of points into spatial blocks."""

import re
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from weighin.core.arrays import FloatArray, IntArray
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.stats.neighbors import compute_neighbor_correlations, find_nearest_neighbors
from weighin.stats.serial_dependence import MAX_DISCRETE_VALUE_COUNT
from weighin.workflows.study.dependence.ranked_data import (
    RankedData,
    is_autocorrelation_material,
)
from weighin.workflows.study.residuals import compute_linear_residuals

_EASTING_PATTERN = re.compile(
    r"(?i)(.*[\W_])?(lon|long|lng|longitude|east|easting|x)([\W_].*|coord.*)?"
)
_NORTHING_PATTERN = re.compile(r"(?i)(.*[\W_])?(lat|latitude|north|northing|y)([\W_].*|coord.*)?")
_MIN_ROW_COUNT = 40
_MAX_ROW_COUNT = 1000
_MAX_NAMED_PAIR_COUNT = 4
_MAX_UNNAMED_COLUMN_COUNT = 12
_MIN_SPATIAL_FEATURE_COUNT = 3
_MAX_CORRELOGRAM_FEATURE_COUNT = 30
_DISTANCE_CLASS_COUNT = 12
_MAX_PAIRS_PER_DISTANCE_CLASS = 20_000


class SpatialCoordinates(NamedTuple):
    column_names: tuple[str, str]
    effective_sample_size: float


def find_spatial_coordinates(
    frame: pd.DataFrame, data: RankedData, *, by_name: bool
) -> SpatialCoordinates | None:
    """Find two columns in which the features and the target are spatially autocorrelated.

    With `by_name`, the candidates are the columns that are named like coordinates. Otherwise they
    are all pairs of columns, which need stronger evidence.
    """
    rows = select_evenly_spaced_rows(len(data.target_ranks), _MAX_ROW_COUNT)
    if len(rows) < _MIN_ROW_COUNT:
        return None
    sample = frame.iloc[rows]
    ranks, targets = data.feature_ranks[rows], data.target_ranks[rows]
    for pair in _list_candidate_pairs(sample, by_name):
        points = _standardize_columns(sample[list(pair)].to_numpy(float))
        neighbors = find_nearest_neighbors(points)
        is_other = ~data.numeric_features.columns.isin(pair)
        features = ranks[:, data.is_high_cardinality & is_other]
        # Only linear terms: squares and products of smooth columns would fit any smooth target.
        residuals = compute_linear_residuals(targets, ranks[:, is_other][:, : len(rows) // 10])
        residual_correlation = compute_neighbor_correlations(residuals, neighbors).max()
        feature_correlation = (
            compute_neighbor_correlations(features, neighbors).max(initial=0) if by_name else 1
        )
        if not is_autocorrelation_material(residual_correlation, feature_correlation, len(rows)):
            continue
        if by_name or _has_spatial_features(features, points, neighbors):
            sample_size = _estimate_effective_sample_size(points, targets, features)
            return SpatialCoordinates(pair, sample_size)
    return None


def assign_spatial_blocks(points: FloatArray, block_count: int) -> IntArray:
    """Partition `points` into compact blocks of similar size, by recursive bisection."""
    points = _standardize_columns(points)
    block_codes, next_code = np.zeros(len(points), int), 0
    stack = [(np.arange(len(points)), block_count)]
    while stack:
        rows, part_count = stack.pop()
        if part_count == 1:
            block_codes[rows] = next_code
            next_code += 1
            continue
        longest_axis = points[rows].std(axis=0).argmax()
        rows = rows[np.argsort(points[rows, longest_axis], kind="stable")]
        left_count = part_count // 2
        split_index = len(rows) * left_count // part_count
        stack += [(rows[:split_index], left_count), (rows[split_index:], part_count - left_count)]
    return block_codes


def _list_candidate_pairs(frame: pd.DataFrame, by_name: bool) -> list[tuple[str, str]]:
    names = [
        name
        for name, column in frame.items()
        if column.dtype.kind in "iuf"
        and column.notna().all()
        and column.nunique() > MAX_DISCRETE_VALUE_COUNT
    ]
    if by_name:
        eastings = filter(_EASTING_PATTERN.fullmatch, names)
        northings = filter(_NORTHING_PATTERN.fullmatch, names)
        return list(product(eastings, northings))[:_MAX_NAMED_PAIR_COUNT]
    return list(combinations(names, 2)) if len(names) <= _MAX_UNNAMED_COLUMN_COUNT else []


def _standardize_columns(values: FloatArray) -> FloatArray:
    return np.asarray((values - values.mean(axis=0)) / values.std(axis=0))


def _has_spatial_features(features: FloatArray, points: FloatArray, neighbors: IntArray) -> bool:
    """Return whether several features are smooth in `points`, beyond a quadratic trend."""
    # Repeated measures have similar neighbors without being spatial.
    if len(np.unique(points, axis=0)) < 0.9 * len(points):
        return False
    trend_terms = np.polynomial.polynomial.polyvander2d(points[:, 0], points[:, 1], [2, 2])
    detrended = compute_linear_residuals(features, trend_terms)
    has_residual_variance = detrended.var(axis=0) > 0.15 * features.var(axis=0)
    is_smooth = compute_neighbor_correlations(detrended, neighbors) > 0.6
    return bool((has_residual_variance & is_smooth).sum() >= _MIN_SPATIAL_FEATURE_COUNT)


def _estimate_effective_sample_size(
    points: FloatArray, targets: FloatArray, features: FloatArray
) -> float:
    """Compute Clifford and Richardson's effective sample size, minimized over the features."""
    first_rows, second_rows = np.triu_indices(len(points), 1)
    pair_order = np.argsort(np.linalg.norm(points[first_rows] - points[second_rows], axis=1))
    bounds = np.geomspace(len(points), len(pair_order), _DISTANCE_CLASS_COUNT).astype(int)
    values = np.column_stack([targets[:, 0], features[:, :_MAX_CORRELOGRAM_FEATURE_COUNT]])
    values = _standardize_columns(values + 1e-12 * points[:, :1])  # no column may be constant
    variances = np.full(values.shape[1] - 1, 1 / len(points))
    for distance_class in np.split(pair_order, np.unique(bounds)[:-1]):
        positions = select_evenly_spaced_rows(len(distance_class), _MAX_PAIRS_PER_DISTANCE_CLASS)
        pairs = distance_class[positions]
        products = values[first_rows[pairs]] * values[second_rows[pairs]]
        correlations = np.maximum(products.mean(axis=0), 0)
        variances += len(distance_class) / len(pair_order) * correlations[0] * correlations[1:]
    return float(1 / variances.max())
