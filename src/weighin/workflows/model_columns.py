"""Give the columns of a table the types and spellings that a saved model was trained on."""

from collections.abc import Iterable, Mapping, Sequence
from inspect import isfunction

import numpy as np
import pandas as pd

from weighin.core.notes import Note
from weighin.data.conversion import is_text_column
from weighin.io.tables.categories import detect_missing_labels
from weighin.io.tables.column_types import infer_column_types
from weighin.io.tables.missing_values import mask_missing_values
from weighin.io.tables.number_formats import MISSING_TEXT_MARKERS, is_missing_marker
from weighin.io.tables.raw_table import RawTable
from weighin.models.base import ModelAdapter

_MAX_EXACT_INTEGER = 2**53
_PLAIN_NUMBER = r"[+-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?"

type _Spellings = dict[str, str]  # from a cell, which has no outer whitespace, to its category


def convert_model_columns(
    table: RawTable, adapter: ModelAdapter, input_names: Sequence[str], target_names: Sequence[str]
) -> tuple[pd.DataFrame, list[Note]]:
    """Typed columns are unchanged. Other cells are parsed only if the model expects numbers."""
    columns = {
        name: mask_missing_values(table.frame[name], table.na_values.get(name, ()))
        for name in (*input_names, *target_names)
    }
    if table.is_typed:
        return pd.DataFrame(columns), []
    spellings = _assign_categories(
        {name: columns[name] for name in input_names}, adapter.preprocessing.categories
    ) | _assign_categories(
        {name: columns[name] for name in target_names}, [adapter.outputs.classes or ()]
    )
    # A function may parse "36 months" or "$12" itself, and does not declare its categories.
    has_function = any(map(isfunction, adapter.preprocessing.steps[:1]))
    notes: list[Note] = []
    for name, column in columns.items():
        if name in spellings:
            columns[name] = _restore_categories(column, spellings[name])
        elif has_function and name in input_names and _has_non_numeric_cells(column):
            columns[name] = _keep_text(column)
        else:
            columns[name] = _parse_column(table, column, notes)
    return pd.DataFrame(columns), notes


def _assign_categories(
    columns: Mapping[str, pd.Series], category_sets: Iterable[Iterable[object]]
) -> dict[str, _Spellings]:
    """Match each set of text categories with the columns that have the most similar cells."""
    candidates = [
        spellings
        for categories in category_sets
        if (spellings := {item.strip(): str(item) for item in categories if isinstance(item, str)})
    ]
    if not candidates or not columns:
        return {}
    cell_sets = [set(map(str, column.dropna().unique())) - {""} for column in columns.values()]
    similarities = np.array(
        [[_compute_similarity(cells, set(keys)) for keys in candidates] for cells in cell_sets]
    )  # (column_count, set_count)
    similarities[similarities < similarities.max(axis=0)] = 0
    return {
        name: candidates[row.argmax()]
        for name, row in zip(columns, similarities, strict=True)
        if row.any()
    }


def _compute_similarity(cells: set[str], categories: set[str]) -> float:
    """Return the Jaccard index, or 0 if most of `cells` are not categories."""
    common_count = len(cells & categories)
    is_covered = 2 * common_count >= len(cells - MISSING_TEXT_MARKERS)
    return is_covered * common_count / len(cells | categories)


def _restore_categories(column: pd.Series, spellings: _Spellings) -> pd.Series:
    cells = column.astype("str")
    values = {
        cell: spellings.get(cell, np.nan if is_missing_marker(cell) else cell)
        for cell in cells.dropna().unique()
    }
    return cells.map(values).astype(object)


def _has_non_numeric_cells(column: pd.Series) -> bool:
    cells = pd.Series(column.dropna().unique(), dtype="str")
    return not (cells.str.fullmatch(_PLAIN_NUMBER) | cells.isin(MISSING_TEXT_MARKERS)).all()


def _parse_column(table: RawTable, column: pd.Series, notes: list[Note]) -> pd.Series:
    frame, type_notes = infer_column_types(table, [str(column.name)], parse_dates=False)
    parsed = frame.iloc[:, 0]
    if is_text_column(parsed):
        return _keep_text(column)
    notes += type_notes
    if parsed.dtype.kind == "f" and ((parsed % 1 == 0) & (parsed.abs() < _MAX_EXACT_INTEGER)).all():
        return parsed.astype(np.int64)
    return parsed


def _keep_text(column: pd.Series) -> pd.Series:
    """Return the cells as written, with the Booleans and missing values that pandas would read."""
    cells = column.astype("str")
    lowercase_cells = cells.str.lower()
    if lowercase_cells.isin(("true", "false")).all():
        return lowercase_cells == "true"
    return cells.mask(detect_missing_labels(cells) & (cells != "?")).astype(object)
