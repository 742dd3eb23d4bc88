"""Apply `na_values`, the values that the user declares as missing."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd

from weighin.core.errors import WeighinError
from weighin.core.option_names import format_option
from weighin.data.conversion import to_float_array
from weighin.io.tables.number_formats import parse_numbers_leniently
from weighin.io.tables.raw_table import RawTable

type _Values = str | float | Iterable[str | float]
type MissingValues = _Values | Mapping[str | None, _Values]


def declare_missing_values(table: RawTable, na_values: MissingValues | None) -> RawTable:
    """Attach `na_values` to `table`. In a mapping, the key `None` denotes every column."""
    if na_values is None:
        return table
    markers_by_column: dict[str, tuple[str, ...]] = {}
    for key, values in na_values.items() if isinstance(na_values, Mapping) else [(None, na_values)]:
        markers = _format_markers(values)
        names = table.column_names if key is None else [table.find_column(key)]
        for name in names:
            markers_by_column[name] = markers_by_column.get(name, ()) + markers
    return replace(table, na_values=markers_by_column)


def mask_missing_values(column: pd.Series, markers: Collection[str]) -> pd.Series:
    """Replace by NaN the cells that equal one of `markers`, as text or as a number."""
    if not markers or column.dtype.kind in "bmM":
        return column
    parsed = parse_numbers_leniently(pd.Series(list(markers)))
    numbers = parsed[~np.isnan(parsed)].tolist()
    if column.dtype.kind in "iuf":
        is_missing = np.isin(to_float_array(column), numbers)
    elif isinstance(column.dtype, pd.StringDtype):
        is_missing = column.isin(markers).to_numpy()
    else:
        is_missing = column.astype(object).isin([*markers, *numbers]).to_numpy()
    return column.mask(is_missing) if is_missing.any() else column


def _format_markers(values: object) -> tuple[str, ...]:
    items = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
    for item in items:
        if not isinstance(item, str | Real):
            raise WeighinError(
                f"{format_option('na_values')} must contain strings or numbers; got {item!r}.",
                code="invalid_na_values",
            )
    return tuple(item if isinstance(item, str) else str(item).removesuffix(".0") for item in items)
