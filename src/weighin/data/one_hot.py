"""Detection of columns that are already one-hot encoded, and must be perturbed jointly."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from math import lgamma, log

import numpy as np

from weighin.core.arrays import Array, BoolArray, IntArray
from weighin.data.conversion import has_numeric_dtype
from weighin.data.table import SparseTable, Table

_PREVIEW_ROW_COUNT = 32
_CHUNK_ELEMENT_COUNT = 2**23
_MAX_FALSE_MERGE_PROBABILITY = 1e-3  # for a whole table of independent indicators
_SEPARATOR_PATTERN = re.compile(r"[_=.:\[ -]+")

# Maps each column with at most two distinct values to the rows that have its larger value.
type ActiveRows = dict[int, IntArray]


def find_one_hot_blocks(
    table: Table, names: Sequence[str], excluded_columns: set[int], reserved_names: set[str]
) -> dict[str, list[int]]:
    """Return the column indices of each one-hot block, keyed by a name outside `reserved_names`.

    A block consists of mutually exclusive indicators that share a name prefix, or of adjacent
    indicators of which exactly one is active in every row. It is checked on all rows, and counts
    only if independent indicators would be very unlikely to exclude each other.
    """
    indicators = (
        _find_sparse_indicators(table)
        if isinstance(table, SparseTable)
        else _find_dense_indicators(table)
    )
    active_rows = {
        column: rows for column, rows in indicators.items() if column not in excluded_columns
    }
    # Bonferroni's correction: each indicator starts at most about one candidate block.
    max_log_probability = log(_MAX_FALSE_MERGE_PROBABILITY / max(len(active_rows), 1))

    def is_block(columns: list[int]) -> bool:
        row_sets = [active_rows[column] for column in columns]
        return (
            len(columns) > 1
            and _are_mutually_exclusive(row_sets)
            and _compute_log_exclusion_probability(row_sets, len(table)) < max_log_probability
        )

    blocks: list[tuple[str, list[int]]] = []
    for prefix, candidates in _group_by_prefix(names, active_rows):
        if is_block(columns := [column for column in candidates if column in active_rows]):
            blocks.append((prefix, columns))
            for column in columns:
                del active_rows[column]
    for columns in filter(is_block, _find_exhaustive_runs(active_rows, len(table))):
        blocks.append((f"{names[columns[0]]}..{names[columns[-1]]}", columns))
    return {
        f"{name} (one-hot)" if name in reserved_names else name: columns for name, columns in blocks
    }


def flag_two_valued_columns(values: Array) -> BoolArray:
    """Return a mask of the columns of `values` that have at most two distinct values."""
    extreme_mask = (values == values.min(axis=0)) | (values == values.max(axis=0))
    return np.asarray(extreme_mask.all(axis=0))


def _are_mutually_exclusive(row_sets: list[IntArray]) -> bool:
    return bool(np.bincount(np.concatenate(row_sets), minlength=1).max() == 1)


def _compute_log_exclusion_probability(row_sets: list[IntArray], row_count: int) -> float:
    """Return the log probability that random row sets of these sizes are pairwise disjoint."""
    log_probability, free_count = 0.0, row_count
    for size in map(len, row_sets):
        log_probability += lgamma(free_count + 1) - lgamma(free_count - size + 1)
        log_probability -= lgamma(row_count + 1) - lgamma(row_count - size + 1)
        free_count -= size
    return log_probability


def _find_sparse_indicators(table: SparseTable) -> ActiveRows:
    matrix = table.csc_values
    active_rows = {}
    for column, (start, stop) in enumerate(pairwise(matrix.indptr.tolist())):
        values = matrix.data[start:stop]
        if len(set(values.tolist()) - {0}) < 2 and (values >= 0).all():
            rows = matrix.indices[start:stop][values > 0]
            is_constant = len(rows) == len(table)
            active_rows[column] = rows[:0] if is_constant else rows
    return active_rows


def _find_dense_indicators(table: Table) -> ActiveRows:
    candidates = _preview_indicator_columns(table)
    if len(candidates) < 2:
        return {}
    active_rows = {}
    chunk_count = -(-len(candidates) * len(table) // _CHUNK_ELEMENT_COUNT)
    for columns in np.array_split(candidates, min(chunk_count, len(candidates))):
        values = _select_numeric_columns(table, columns)
        active_masks = np.ascontiguousarray((values > values.min(axis=0)).T)
        for index in np.flatnonzero(flag_two_valued_columns(values)):
            active_rows[int(columns[index])] = np.flatnonzero(active_masks[index])
    return active_rows


def _preview_indicator_columns(table: Table) -> IntArray:
    """Return the numeric columns that have at most two distinct values in the first rows."""
    preview = table.take(np.arange(min(len(table), _PREVIEW_ROW_COUNT)))
    if table.is_numeric:
        return np.flatnonzero(flag_two_valued_columns(preview.to_numeric_array()))
    columns = map(table.get_column, range(table.column_count))
    indices = np.flatnonzero([has_numeric_dtype(column) for column in columns])
    if len(indices) < 2:
        return indices
    return indices[flag_two_valued_columns(_select_numeric_columns(preview, indices))]


def _select_numeric_columns(table: Table, column_indices: IntArray) -> Array:
    values = table.get_columns(column_indices).T
    return values if has_numeric_dtype(values) else Table(values, ()).to_float_matrix()


def _group_by_prefix(names: Sequence[str], columns: Iterable[int]) -> list[tuple[str, list[int]]]:
    """Return (prefix, columns) pairs, by descending column count and then prefix length."""
    columns_by_prefix = defaultdict(list)
    for column in columns:
        for separator in _SEPARATOR_PATTERN.finditer(names[column], 1):
            columns_by_prefix[names[column][: separator.start()]].append(column)
    return sorted(columns_by_prefix.items(), key=lambda item: (-len(item[1]), -len(item[0])))


def _find_exhaustive_runs(active_rows: Mapping[int, IntArray], row_count: int) -> list[list[int]]:
    """Return the runs of adjacent columns in which every row has exactly one active column."""
    runs: list[list[int]] = []
    last_active_column = np.full(row_count, -1)
    run_start = covered_row_count = 0
    for column, rows in active_rows.items():
        if column - 1 not in active_rows:
            run_start, covered_row_count = column, 0
        last_overlapping_column = last_active_column[rows].max(initial=-1)
        while run_start < column and (
            run_start <= last_overlapping_column or not len(active_rows[run_start])
        ):
            covered_row_count -= len(active_rows[run_start])
            run_start += 1
        last_active_column[rows] = column
        covered_row_count += len(rows)
        if covered_row_count == row_count:
            runs.append(list(range(run_start, column + 1)))
            run_start, covered_row_count = column + 1, 0
    return runs
