"""Infer whether each column of a table is numeric, temporal or categorical."""

from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from weighin.core.arrays import FloatArray, IntArray
from weighin.core.notes import Note
from weighin.io.tables.categories import detect_missing_labels, merge_spelling_variants
from weighin.io.tables.dates import are_iso_dates, parse_date_strings, parse_numeric_dates
from weighin.io.tables.missing_values import mask_missing_values
from weighin.io.tables.numeric_columns import check_no_infinity, parse_numeric_column
from weighin.io.tables.raw_table import RawTable

_MAX_EXACT_INTEGER = 2**53  # in float64
_MAX_LABEL_COUNT = 10  # so few distinct strings are categories, even in a short table


def infer_column_types(
    table: RawTable,
    names: Iterable[str],
    parse_dates: bool = True,
    label_names: Collection[str] = (),
) -> tuple[pd.DataFrame, list[Note]]:
    """Convert the columns `names` to their inferred types, with a note per uncertain inference.

    The columns in `label_names` are categorical, so their cells are not parsed as numbers.
    """
    notes: list[Note] = []
    columns = {}
    for name in names:
        markers = table.na_values.get(name, ())
        column = mask_missing_values(table.frame[name], markers)
        if name in label_names:
            column = _convert_label_column(column, table.is_typed, notes)
        elif table.is_typed:
            column = _convert_typed_column(column, parse_dates, notes)
        else:
            column = _convert_untyped_column(column, table.decimal_mark, parse_dates, notes)
        columns[name] = mask_missing_values(column, markers)  # also -200 written as "-200,0"
    return pd.DataFrame(columns, index=table.frame.index), notes


def _convert_label_column(column: pd.Series, is_typed: bool, notes: list[Note]) -> pd.Series:
    if column.dtype.kind in "iuf":
        return column.astype(object).map(
            lambda code: str(code).removesuffix(".0"), na_action="ignore"
        )
    if is_typed:
        return _keep_labels(column)
    cells, codes = _factorize_cells(column)
    labels = merge_spelling_variants(cells, np.bincount(codes), notes)
    return _broadcast_values(labels, codes, column)


def _convert_typed_column(column: pd.Series, parse_dates: bool, notes: list[Note]) -> pd.Series:
    """Keep the declared type and values. Text is parsed only if it cannot serve as categories."""
    content = pd.api.types.infer_dtype(column) if column.dtype.kind in "OUS" else None
    if content in ("categorical", "bytes"):
        return _keep_labels(column)
    if content != "string":  # numbers and dates, possibly as Python objects
        return _convert_column(column, ".", parse_dates, notes)
    cells = pd.Series(column.dropna().unique(), dtype="string[pyarrow]")
    is_mostly_distinct = len(cells) > max(_MAX_LABEL_COUNT, column.count() / 2)
    if not is_mostly_distinct and not are_iso_dates(cells[~detect_missing_labels(cells)]):
        return column
    parsing_notes: list[Note] = []
    converted = _convert_column(column, ".", parse_dates, parsing_notes)
    if converted.dtype.kind not in "fM" or converted.isna().all():
        return column
    content = "dates" if converted.dtype.kind == "M" else "numbers"
    text = f"The text in {column.name} is parsed as {content}."
    notes += [Note(text, code="text_parsed", column=column.name), *parsing_notes]
    return converted


def _keep_labels(column: pd.Series) -> pd.Series:
    """Convert to strings only the labels that are neither text nor numbers, such as intervals."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        is_binary = pd.api.types.infer_dtype(column) == "bytes"
        return column.map(lambda value: str(value)[2:-1], "ignore") if is_binary else column
    column = column.cat.remove_unused_categories()
    is_scalar = column.cat.categories.inferred_type in ("string", "integer", "floating", "boolean")
    return column if is_scalar else column.cat.rename_categories(str)


def _convert_untyped_column(
    column: pd.Series, decimal_mark: str | None, parse_dates: bool, notes: list[Note]
) -> pd.Series:
    converted = _convert_column(column, decimal_mark, parse_dates, notes)
    if converted.dtype.kind != "f" or not parse_dates:
        return converted
    dates = parse_numeric_dates(converted, notes)
    return converted if dates is None else dates


def _convert_column(
    column: pd.Series, decimal_mark: str | None, parse_dates: bool, notes: list[Note]
) -> pd.Series:
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if column.dtype.kind in "bM":
        return column
    if column.dtype.kind in "iuf":
        values = column.to_numpy(np.float64, na_value=np.nan)
        converted = pd.Series(values, column.index, name=column.name)
        check_no_infinity(converted)
    elif (plain_values := _parse_plain_numbers(column, decimal_mark)) is not None:
        converted = pd.Series(plain_values, column.index, name=column.name)
    else:
        converted = _convert_text_column(column, decimal_mark, parse_dates, notes)
    if converted.dtype.kind != "f":
        return converted
    identifiers = _restore_long_identifiers(converted, column)
    return converted if identifiers is None else identifiers


def _parse_plain_numbers(column: pd.Series, decimal_mark: str | None) -> FloatArray | None:
    """Parse unformatted finite numbers with Arrow, which is the fast path for most columns."""
    if decimal_mark != "." or not isinstance(column.dtype, pd.StringDtype):
        return None
    try:
        strings = pa.array(column)
        floats = pc.cast(pc.if_else(pc.equal(strings, ""), None, strings), pa.float64())
        values: FloatArray = floats.to_numpy(zero_copy_only=False)
    except ValueError:
        return None
    return None if np.isinf(values).any() else values


def _convert_text_column(
    column: pd.Series, decimal_mark: str | None, parse_dates: bool, notes: list[Note]
) -> pd.Series:
    """Convert each unique string once, then broadcast the results to the rows."""
    cells, codes = _factorize_cells(column)
    counts = np.bincount(codes, minlength=len(cells))
    values = parse_date_strings(cells, codes, notes) if parse_dates else None
    if values is None:
        values = parse_numeric_column(cells, counts, decimal_mark, notes)
    if values is None:
        values = merge_spelling_variants(cells, counts, notes)
    return _broadcast_values(values, codes, column)


def _factorize_cells(column: pd.Series) -> tuple[pd.Series, IntArray]:
    """Return the unique cells, indexed by the first row that has each, and each row's code."""
    codes, unique_strings = pd.factorize(column.astype("string[pyarrow]").fillna(""))
    cells = pd.Series(unique_strings, name=column.name).str.strip()
    cells.index = column.index[np.unique(codes, return_index=True)[1]]
    return cells, codes


def _broadcast_values(
    values: pd.Series | FloatArray, codes: IntArray, column: pd.Series
) -> pd.Series:
    return pd.Series(pd.Series(values).array.take(codes), column.index, name=column.name)


def _restore_long_identifiers(values: pd.Series, original: pd.Series) -> pd.Series | None:
    """Return `original` as strings if it contains distinct integers that collide in float64."""
    if original.dtype.kind == "f" or not values.abs().max() >= _MAX_EXACT_INTEGER:
        return None
    labels = original.astype(object).where(values.notna()).map(str, na_action="ignore")
    if labels.nunique() > values.nunique() and labels.dropna().str.fullmatch(r"\s*-?\d+\s*").all():
        return labels.str.strip()
    return None
