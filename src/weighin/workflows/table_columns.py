"""Resolve the arguments that name columns of a raw table."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from weighin.core.errors import WeighinError
from weighin.data.conversion import is_text_column, to_row_vector
from weighin.io.tables.column_types import infer_column_types
from weighin.io.tables.raw_table import RawTable
from weighin.preparation.argument_types import RowValues

type TargetColumns = str | int | Sequence[str | int]

_LABEL_OPTIONS = ("groups", "by")


def find_target_columns(table: RawTable, target: TargetColumns) -> list[str]:
    """Return the distinct column names. A string may be a comma-separated list."""
    keys: list[object] = []
    for item in target if isinstance(target, list | tuple) else [target]:
        keys += item.split(",") if isinstance(item, str) and not table.has_column(item) else [item]
    return list(dict.fromkeys(table.find_column(key, "target") for key in keys))


def resolve_row_values(table: RawTable, source: RowValues, option_name: str) -> pd.Series:
    """Return one value per row of `table`. `source` is a column name or an array-like."""
    if not isinstance(source, str):
        return pd.Series(to_row_vector(option_name, source, len(table.frame)))
    name = table.find_column(source, f"{option_name} column")
    if option_name not in _LABEL_OPTIONS and is_text_column(table.frame[name]):
        table = replace(table, is_typed=False)  # the option declares that the text is not labels
    try:
        column = infer_column_types(table, [name])[0][name]
    except WeighinError:
        if option_name not in _LABEL_OPTIONS:
            raise
        column = table.frame[name]  # labels may mix numbers and text
    if option_name == "time" and is_text_column(column):
        raise WeighinError(
            f"The time column {name!r} contains text; expected dates or numbers.",
            code="invalid_time_column",
        )
    return column.reset_index(drop=True)
