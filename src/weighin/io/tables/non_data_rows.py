"""Detect the rows of a table that are not observations: units, totals and footnotes."""

import re
from collections.abc import Iterator
from enum import StrEnum

import numpy as np
import pandas as pd

from weighin.core.arrays import BoolArray
from weighin.core.errors import WeighinError
from weighin.io.tables.number_formats import (
    is_missing_marker,
    is_numeric_text,
    parse_numbers_leniently,
)

PREVIEW_ROW_COUNT = 200
_MIN_PREVIEW_ROW_COUNT = 20
_PREVIEW_CELL_COUNT = 10_000
_MIN_NUMERIC_FRACTION = 0.6
_MIN_DATA_ROW_COUNT = 3
_MAX_SUMMED_COLUMN_COUNT = 30
_MAX_SUBTOTAL_FRACTION = 0.25

_SUMMARY_LABEL = re.compile(r"(?i)(grand |sub-?)?totals?|sum|mean|average|overall|all|gesamt|summe")
_POSSIBLE_SUBTOTAL_LABEL = r"(?i)(grand |sub-?)?total:?( .*)?"
_EXPLICIT_SUBTOTAL_LABEL = re.compile(r"(?i)(grand |sub-?)total|total:?$")


class RowContent(StrEnum):
    """The content of a non-data row. The values appear in notes."""

    UNITS = "units"
    FOOTNOTE = "a footnote"
    TOTALS = "totals"


def find_non_data_rows(body: pd.DataFrame, decimal_mark: str | None) -> dict[int, RowContent]:
    """Map the row number of each non-data row in `body` to its content."""
    if len(body) <= _MIN_DATA_ROW_COUNT:
        return {}
    is_numeric = detect_numeric_columns(body)
    contents = {}
    if _has_units_row(body, is_numeric):
        contents[body.index[0]] = RowContent.UNITS
    stop = len(body)
    while stop > _MIN_DATA_ROW_COUNT and _is_footnote(body.iloc[stop - 1]):
        stop -= 1
        contents[body.index[stop]] = RowContent.FOOTNOTE
    while stop > _MIN_DATA_ROW_COUNT and _has_summary_row(
        body.iloc[:stop], is_numeric, decimal_mark
    ):
        stop -= 1
        contents[body.index[stop]] = RowContent.TOTALS
    return contents | dict.fromkeys(_find_subtotal_rows(body.iloc[:stop]), RowContent.TOTALS)


def detect_numeric_columns(body: pd.DataFrame) -> BoolArray:
    """Return a mask of the columns whose first non-missing cells are mostly numbers."""
    row_count = _MIN_PREVIEW_ROW_COUNT + _PREVIEW_CELL_COUNT // body.shape[1]
    preview = body.iloc[: min(PREVIEW_ROW_COUNT, row_count)].to_numpy(object)
    numeric_counts = np.vectorize(is_numeric_text, [bool])(preview).sum(axis=0)
    non_missing_counts = (~np.vectorize(is_missing_marker, [bool])(preview)).sum(axis=0)
    return np.asarray(numeric_counts > _MIN_NUMERIC_FRACTION * non_missing_counts)


def _has_units_row(body: pd.DataFrame, is_numeric: BoolArray) -> bool:
    """Return whether the first row has text in numeric columns, and no value that recurs."""
    first_row = body.iloc[0]
    unit_cells = first_row[is_numeric]
    if any(map(is_numeric_text, unit_cells)) or (unit_cells != "").sum() < 2:
        return False
    text_cells = first_row[~is_numeric & ~first_row.map(is_missing_marker).to_numpy(bool)]
    return not any((body[name].iloc[1:] == cell).any() for name, cell in text_cells.items())


def _is_footnote(row: pd.Series) -> bool:
    has_only_first_cell = len(row) > 2 and (row != "").sum() == 1 and row.iloc[0] != ""
    return bool(has_only_first_cell) and not is_numeric_text(row.iloc[0])


def _has_summary_row(body: pd.DataFrame, is_numeric: BoolArray, decimal_mark: str | None) -> bool:
    """Return whether the last row has a summary label, or contains the column sums."""
    last_row, preceding_rows = body.iloc[-1], body.iloc[:-1]
    for name, cell in last_row[last_row != ""].iloc[:2].items():
        if _SUMMARY_LABEL.fullmatch(cell.rstrip(":")) and not (preceding_rows[name] == cell).any():
            return True
    numeric_cells = last_row[is_numeric & last_row.map(is_numeric_text).to_numpy(bool)]
    match_count = sum(
        _is_column_sum(cell, preceding_rows[name], decimal_mark)
        for name, cell in numeric_cells.iloc[:_MAX_SUMMED_COLUMN_COUNT].items()
    )
    return match_count >= (2 if is_numeric.sum() > 1 else 1)


def _is_column_sum(cell: str, column: pd.Series, decimal_mark: str | None) -> bool:
    value = parse_numbers_leniently(pd.Series([cell]), decimal_mark)[0]
    preview = parse_numbers_leniently(column.iloc[:PREVIEW_ROW_COUNT], decimal_mark)
    if not abs(value) > np.nanmax(np.abs(preview), initial=0):
        return False
    column_sum = np.nansum(parse_numbers_leniently(column, decimal_mark))
    return bool(np.isclose(column_sum, value, rtol=1e-3))


def _find_subtotal_rows(body: pd.DataFrame) -> Iterator[int]:
    has_label = body.iloc[:, 0].str.fullmatch(_POSSIBLE_SUBTOTAL_LABEL)
    if has_label.mean() >= _MAX_SUBTOTAL_FRACTION:
        return
    for row_number in body.index[has_label]:
        row = body.loc[row_number]
        if row.iloc[0] != body.iloc[0, 0] and (row == "").any():
            yield row_number
        elif _EXPLICIT_SUBTOTAL_LABEL.match(row.iloc[0]):
            raise WeighinError(
                f"Row {row_number} is labeled {row.iloc[0][:40]!r} and may contain totals. Remove "
                "the row, or rename its first cell if it is an observation.",
                code="ambiguous_totals_row",
            )
