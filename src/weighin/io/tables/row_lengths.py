"""Detect rows whose cells are shifted by an extra or a missing delimiter."""

import numpy as np
import pandas as pd

from weighin.core.arrays import BoolArray, IntArray
from weighin.core.errors import WeighinError, format_list
from weighin.core.notes import Note
from weighin.io.tables.number_formats import is_missing_marker, parse_numbers_leniently

_MAX_CHECKED_ROW_COUNT = 200
_MAX_CHECKED_COLUMN_COUNT = 200
_MAX_REFERENCE_ROW_COUNT = 2000
# If short rows are more frequent than this, the file omits trailing empty cells by convention.
_MAX_MALFORMED_FRACTION = 0.03
_MAX_DISTANCE_IN_RANGES = 3


def check_long_rows(grid: pd.DataFrame, row_lengths: IntArray, source_name: str) -> None:
    """Raise if a row of `grid` has a non-empty cell beyond the length of the first row."""
    is_too_long = (grid.loc[:, grid.columns >= row_lengths[0]] != "").to_numpy(bool).any(axis=1)
    if is_too_long.any():
        raise WeighinError(
            f"Row {grid.index[is_too_long][0]} of {source_name} has {row_lengths[is_too_long][0]} "
            f"cells, but row {grid.index[0]} has {row_lengths[0]}. Quote the cells that contain "
            "the delimiter, and name every column.",
            code="row_too_long",
        )


def check_short_rows(body: pd.DataFrame, row_lengths: IntArray, source_name: str) -> list[Note]:
    """Raise if a short row of `body` appears shifted; otherwise return a note on its padding."""
    is_complete = row_lengths > body.columns[-1]
    is_short = ~is_complete & (row_lengths > max(2, body.shape[1] / 2))
    if not is_short.any() or is_short.all():
        return []
    complete_rows = body[is_complete].iloc[:_MAX_REFERENCE_ROW_COUNT]
    short_rows = body[is_short].iloc[:_MAX_CHECKED_ROW_COUNT]
    is_shifted = np.any(
        [
            _detect_shifted_cells(short_rows[column], complete_rows[column])
            for column in body.columns[:_MAX_CHECKED_COLUMN_COUNT]
        ],
        axis=0,
    )
    if is_shifted.any() and (is_short.mean() < _MAX_MALFORMED_FRACTION or len(short_rows) == 1):
        index = is_shifted.argmax()
        raise WeighinError(
            f"Row {short_rows.index[index]} of {source_name} has {row_lengths[is_short][index]} "
            f"cells; expected {row_lengths.max()}. Add the missing cells, or remove the row.",
            code="row_too_short",
        )
    return [
        Note(
            f"Rows with too few cells ({format_list(body.index[is_short], 5)}) are padded with "
            "missing values.",
            code="short_rows_padded",
        )
    ]


def _detect_shifted_cells(cells: pd.Series, reference_cells: pd.Series) -> BoolArray:
    """Return a mask of the `cells` whose type or magnitude differs from `reference_cells`."""
    values = parse_numbers_leniently(cells)
    reference_values = parse_numbers_leniently(
        reference_cells[~reference_cells.map(is_missing_marker).to_numpy(bool)]
    )
    if not len(reference_values):
        return np.zeros(len(cells), bool)
    if np.isnan(reference_values).any():
        is_text_column = np.isnan(reference_values).all()
        return np.asarray(~np.isnan(values) & is_text_column)
    is_text = np.isnan(values) & ~cells.map(is_missing_marker).to_numpy(bool)
    distances = np.abs(values - np.median(reference_values))
    is_outlier = distances > _MAX_DISTANCE_IN_RANGES * np.ptp(reference_values)
    is_integer_column = not (reference_values % 1).any()
    return np.asarray(is_text | is_outlier | ((values % 1 > 0) & is_integer_column))
