"""Recover the order of shuffled overlapping windows from the values that they share."""

import numpy as np

from weighin.core.arrays import FloatArray, IntArray
from weighin.data.numeric_view import encode_block
from weighin.data.table import Table

_SCREENED_ROW_COUNT = 32
_CHUNK_ROW_COUNT = 4096
_MAX_COLUMN_COUNT = 512
_MIN_DISTINCT_FRACTION = 0.9
_MIN_LINKED_FRACTION = 0.5


def recover_window_order(table: Table, row_indices: IntArray) -> IntArray | None:
    """Return positions in `row_indices` such that each window is followed by one that overlaps it.

    A window's successor is the one whose first value occurs earliest among its other values.
    """
    if all(len(spec.shape) < 2 for spec in table.inputs) or table.column_count < 3:
        return None
    first_values = encode_block(table, row_indices, slice(0, 1))[0]
    keys, key_positions = np.unique(first_values, return_index=True)
    if len(keys) < _MIN_DISTINCT_FRACTION * len(row_indices):
        return None

    def find_successors(rows: IntArray) -> IntArray:
        values = encode_block(table, rows, slice(1, _MAX_COLUMN_COUNT))
        return _match_earliest_key(values, keys, key_positions)

    if (find_successors(row_indices[:_SCREENED_ROW_COUNT]) >= 0).mean() < _MIN_LINKED_FRACTION:
        return None
    chunks = np.array_split(row_indices, len(row_indices) // _CHUNK_ROW_COUNT + 1)
    return _concatenate_chains(np.concatenate([find_successors(chunk) for chunk in chunks]))


def _match_earliest_key(values: FloatArray, keys: FloatArray, key_positions: IntArray) -> IntArray:
    """For each column of `values`, return the position of its first element in `keys`, or -1."""
    indices = np.searchsorted(keys, values).clip(max=len(keys) - 1)
    is_match = keys[indices] == values
    earliest = indices[is_match.argmax(axis=0), np.arange(values.shape[1])]
    return np.where(is_match.any(axis=0), key_positions[earliest], -1)


def _concatenate_chains(successors: IntArray) -> IntArray:
    has_predecessor = np.isin(np.arange(len(successors)), successors)
    next_positions = successors.tolist()
    order: dict[int, None] = {}
    for position in np.argsort(has_predecessor, kind="stable").tolist():
        while position >= 0 and position not in order:
            order[position] = None
            position = next_positions[position]
    return np.array(list(order))
