"""A numeric view of any table, for checks that need only the order and equality of values."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, BoolArray, FloatArray, IntArray
from weighin.data.conversion import is_datetime_column, is_text_column, to_float_array, to_numpy
from weighin.data.table import Table


def encode_column(column: pd.Series) -> FloatArray:
    """Return numeric values, ranks of dates or category codes, with NaN for missing values."""
    if is_datetime_column(column):
        return to_float_array(column.rank())
    if not is_text_column(column):
        return to_float_array(column)
    # The cells of an object column may be unhashable.
    codes = pd.factorize(column.astype(str) if column.dtype == object else column)[0]
    return np.where(column.isna(), np.nan, codes)


def encode_block(table: Table, row_indices: IntArray, columns: slice) -> FloatArray:
    """Return part of `table` as encoded by `encode_column`, of shape (column_count, row_count)."""
    if table.is_frame:
        block = table.with_values(table.values.iloc[:, columns].take(row_indices))
    else:
        block = Table(table.get_block(row_indices, columns), table.inputs)
    if block.is_numeric:
        return np.ascontiguousarray(to_numpy(block.values).T, np.float64)
    return np.array([encode_column(block.get_column(j)) for j in range(block.column_count)])


def flag_text_columns(table: Table) -> BoolArray:
    if table.is_numeric:
        return np.zeros(table.column_count, bool)
    return np.array([is_text_column(table.get_column(j)) for j in range(table.column_count)])


def iter_columns(table: Table) -> Iterator[Array]:
    """Yield each column as a numeric array. Unlike floats, integers keep every digit."""
    for column in map(table.get_column, range(table.column_count)):
        has_numpy_numbers = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
        yield column.to_numpy() if has_numpy_numbers else encode_column(column)
