"""Precompute each level of a multi-column feature, so that its column count adds no cost."""

from collections.abc import Mapping, Sequence

import numpy as np

from weighin.backends.deduplication import compute_level_codes
from weighin.backends.numba.layout import LevelTable
from weighin.backends.numba.packed_network import PackedNetwork
from weighin.core.arrays import FloatArray, IntArray

_MIN_COLUMN_COUNT = 3
_MAX_TABLE_ELEMENT_COUNT = 2**24


def compute_feature_level_codes(
    inputs: FloatArray, feature_columns: Sequence[IntArray]
) -> dict[int, IntArray]:
    """Compute the level codes of every wide feature. `inputs` has shape (column, row).

    A group of numeric columns qualifies too, with one level per row.
    """
    return {
        feature: compute_level_codes(inputs[columns])
        for feature, columns in enumerate(feature_columns)
        if len(columns) >= _MIN_COLUMN_COUNT
    }


def build_level_table(
    packed: PackedNetwork,
    inputs: FloatArray,
    feature_columns: Sequence[IntArray],
    level_codes: Mapping[int, IntArray],
) -> LevelTable:
    """Tabulate the features of `level_codes`, as far as the table's size limit permits."""
    max_level_count = _MAX_TABLE_ELEMENT_COUNT // packed.cached_unit_count
    feature_slots = np.full(len(feature_columns), -1)
    contributions: list[list[FloatArray]] = []  # by slot, then by layer
    level_indices, level_count = [np.empty(0, np.int32)], 0
    for feature, codes in level_codes.items():
        is_first_occurrence = codes == np.arange(len(codes))
        feature_level_count = int(is_first_occurrence.sum())
        if level_count + feature_level_count > max_level_count:
            continue
        feature_slots[feature] = len(contributions)
        ranks = np.cumsum(is_first_occurrence, dtype=np.int32) - 1
        level_indices.append((level_count + ranks)[codes])
        columns = feature_columns[feature]
        levels = inputs[columns][:, is_first_occurrence].T
        contributions.append([levels @ weights[columns] for weights, _ in packed.input_projections])
        level_count += feature_level_count
    table = packed.allocate_cache(max(level_count, 1))
    by_layer = zip(*contributions, strict=True)
    for layer_table, layer_contributions in zip(table.by_layer, by_layer, strict=False):
        np.concatenate(layer_contributions, out=layer_table)
    return LevelTable(feature_slots, np.concatenate(level_indices), table.flattened, level_count)
