"""Locate the header and the data rows of a table within a grid of cells."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, BoolArray, IntArray
from weighin.core.errors import WeighinError
from weighin.core.notes import Note
from weighin.io.tables.cell_grid import CellGrid
from weighin.io.tables.non_data_rows import (
    PREVIEW_ROW_COUNT,
    detect_numeric_columns,
    find_non_data_rows,
)
from weighin.io.tables.number_formats import (
    infer_decimal_mark,
    is_missing_marker,
    is_numeric_text,
    parse_numbers_leniently,
)
from weighin.io.tables.raw_table import RawTable, deduplicate_names
from weighin.io.tables.row_lengths import check_long_rows, check_short_rows

_DECIMAL_PREVIEW_CELL_COUNT = 20_000
_MIN_DECIMAL_PREVIEW_ROW_COUNT = 20
_MIN_HEADER_WIDTH_FRACTION = 0.6
_DECIMAL_OR_DATE_PREFIX = r"^[+-]?\d*[.,]\d|^\d+[-/]\d+[-/]\d"
_MIN_YEAR, _MAX_YEAR = 1800, 2200


def extract_table(grid: CellGrid, source_name: str) -> RawTable:
    """Return the table in `grid` without its titles, units, totals and footnotes."""
    cells, row_lengths = _crop_to_table(grid, source_name)
    if _is_numbered_above_header(cells):
        cells, row_lengths = cells.iloc[1:], row_lengths[1:]
    has_header = _has_header(cells)
    header_row_count = int(has_header)
    header = cells.iloc[0].tolist() if has_header else [""] * cells.shape[1]
    body = cells.iloc[header_row_count:]

    check_long_rows(cells, row_lengths, source_name)
    notes = [*grid.notes, *check_short_rows(body, row_lengths[header_row_count:], source_name)]
    if has_header:
        body = _drop_repeated_headers(body, header)
    if body.empty:
        raise _build_empty_table_error(source_name)
    names, renaming_notes = deduplicate_names(
        [" ".join(cell.split()) or f"column{number}" for number, cell in enumerate(header, 1)]
    )
    body = body.set_axis(names, axis=1)
    notes += renaming_notes

    preview_row_count = _DECIMAL_PREVIEW_CELL_COUNT // len(names) + _MIN_DECIMAL_PREVIEW_ROW_COUNT
    decimal_mark = infer_decimal_mark(body.iloc[:preview_row_count]) or grid.decimal_mark
    non_data_rows = find_non_data_rows(body, decimal_mark)
    body = _drop_rows(body, list(non_data_rows))
    notes += [
        Note(f"Row {number} is excluded because it contains {content}.", code="non_data_row")
        for number, content in non_data_rows.items()
    ]

    row_label_column = None
    if not has_header:
        text = f"The file has no header, so its columns are named column1 to {names[-1]}."
        notes.append(Note(text, code="no_header"))
    elif not header[0] and len(header) > 1 and _is_row_label_column(body.iloc[:, 0]):
        row_label_column = names[0]
        text = "The first column is unnamed and contains row labels, so it is not a feature."
        notes.append(Note(text, code="row_label_column"))
    return RawTable(body, decimal_mark, has_header, tuple(notes), row_label_column)


def _build_empty_table_error(source_name: str) -> WeighinError:
    return WeighinError(f"{source_name} contains no data rows.", code="empty_table")


def _crop_to_table(grid: CellGrid, source_name: str) -> tuple[pd.DataFrame, IntArray]:
    """Return the cells and row lengths without title rows, empty rows and empty columns."""
    cells = grid.cells
    column_masks = [_detect_non_empty_cells(column) for _, column in cells.items()]
    is_non_empty = np.array(column_masks, bool).T.reshape(cells.shape)
    is_table_row = is_non_empty.any(axis=1)
    if is_table_row.sum() < 2:
        raise _build_empty_table_error(source_name)
    first_row_index = _find_first_table_row(cells, is_non_empty)
    is_table_row[:first_row_index] = False
    row_lengths = grid.row_lengths[is_table_row]
    if not is_table_row.all():
        cells = cells[is_table_row]
    if _is_row_label_header_omitted(cells, row_lengths):
        cells = _shift_header_right(cells)
        row_lengths[0] += 1
    return cells.loc[:, is_non_empty[first_row_index:].any(axis=0)], row_lengths


def _detect_non_empty_cells(column: pd.Series) -> BoolArray:
    return np.asarray((column != "").to_numpy(bool))


def _find_first_table_row(cells: pd.DataFrame, is_non_empty: BoolArray) -> int:
    """Return the index of the first row that has about the typical width and is not a comment."""
    widths = is_non_empty.sum(axis=1)
    preview_widths = widths[:PREVIEW_ROW_COUNT]
    typical_width = (
        np.quantile(preview_widths[preview_widths > 0], 0.75) if preview_widths.any() else 1
    )
    width_threshold = (
        min(_MIN_HEADER_WIDTH_FRACTION * typical_width, typical_width - 0.5)
        if typical_width > 1
        else 0
    )
    for index in map(int, np.flatnonzero(widths > width_threshold)):
        has_typical_width = preview_widths[min(index, len(preview_widths) - 1)] >= typical_width
        if has_typical_width or not cells.iloc[index, 0].startswith("#"):
            return index
    return 0


def _is_row_label_header_omitted(cells: pd.DataFrame, row_lengths: IntArray) -> bool:
    """Detect the output of R's `write.table`, whose header has no cell for the row labels."""
    header_length = row_lengths[0]
    return bool(
        len(row_lengths) > 1
        and (row_lengths[1:] == header_length + 1).all()
        and _detect_non_empty_cells(cells.iloc[1:, header_length]).any()
        and _is_row_label_column(cells.iloc[1:, 0])
    )


def _shift_header_right(cells: pd.DataFrame) -> pd.DataFrame:
    header = cells.iloc[:1].shift(1, axis=1, fill_value="")
    return pd.concat([header, cells.iloc[1:]]).astype(cells.dtypes)


def _is_row_label_column(column: pd.Series) -> bool:
    preview = column.iloc[:PREVIEW_ROW_COUNT]
    is_measurement = preview.str.contains(_DECIMAL_OR_DATE_PREFIX).mean() > 0.5
    return bool(column.is_unique and not is_measurement)


def _is_numbered_above_header(cells: pd.DataFrame) -> bool:
    """Return whether the first row numbers the columns, and the second row names them."""
    numbers = [cell for cell in cells.iloc[0] if cell]
    numberings = (list(map(str, range(start, start + len(numbers)))) for start in (0, 1))
    if len(cells) < 3 or len(numbers) < 2 or numbers not in numberings:
        return False
    names = cells.iloc[1].to_numpy(object)[detect_numeric_columns(cells.iloc[2:])]
    return len(set(names)) == len(names) > 0 and not any(
        is_numeric_text(name) or is_missing_marker(name) for name in names
    )


def _has_header(cells: pd.DataFrame) -> bool:
    first_row, body = cells.iloc[0].to_numpy(object), cells.iloc[1:]
    is_numeric = detect_numeric_columns(body)
    if not all(is_numeric_text(cell) or is_missing_marker(cell) for cell in first_row[is_numeric]):
        return True
    labels = [cell for cell in first_row if cell]
    if len(first_row) > 2 and labels == list(map(str, range(len(labels)))):
        return True  # the default column names of pandas
    if _is_coordinate_sequence(first_row[is_numeric]) and not _is_coordinate_sequence(
        body.iloc[0].to_numpy(object)[is_numeric]
    ):
        return True
    # A first-row value that recurs in a categorical column is an observation.
    text_columns = [
        (first_row[index], body.iloc[:, index]) for index in np.flatnonzero(~is_numeric)
    ]
    is_recurring = [
        (column == cell).any()
        for cell, column in text_columns
        if column.nunique() < len(column) / 2
    ]
    return not any(is_recurring) if is_recurring else not is_numeric.any()


def _is_coordinate_sequence(cells: Array) -> bool:
    """Return whether `cells` are monotonic years, or evenly spaced values such as wavelengths."""
    values = parse_numbers_leniently(pd.Series(cells))
    steps = np.diff(values)
    if len(values) < 2 or not steps.all():
        return False
    is_year = (values >= _MIN_YEAR) & (values <= _MAX_YEAR) & (values % 1 == 0)
    is_monotonic = abs(np.sign(steps).sum()) == len(steps)
    is_evenly_spaced = len(values) > 3 and np.allclose(steps, steps.mean(), rtol=0.2, atol=0)
    return bool((is_year.all() and is_monotonic) or is_evenly_spaced)


def _drop_repeated_headers(body: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Drop the copies of `header` that result from concatenating files."""
    candidates = body[(body.iloc[:, -1] == header[-1]).to_numpy(bool)]
    is_header = (candidates.to_numpy(object) == np.array(header, object)).all(axis=1)
    return _drop_rows(body, candidates.index[is_header])


def _drop_rows(body: pd.DataFrame, row_numbers: Collection[int]) -> pd.DataFrame:
    return body.drop(index=row_numbers) if len(row_numbers) else body  # `drop` always copies
