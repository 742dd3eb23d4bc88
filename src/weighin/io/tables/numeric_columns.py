"""Parse a column of strings as numbers, or determine that it is not numeric."""

import numpy as np
import pandas as pd

from weighin.core.arrays import BoolArray, FloatArray, IntArray
from weighin.core.errors import WeighinError, format_list
from weighin.core.notes import Note
from weighin.io.tables.number_formats import (
    CURRENCY_SYMBOL,
    DECIMAL_MARKS,
    MISSING_NUMBER_MARKERS,
    MISSING_TEXT_MARKERS,
    check_single_format,
    is_numeric_text,
    parse_numbers,
    strip_number_formatting,
)

_NUMBER_WITH_UNIT = r"^(.*\d)\s+([^\d\s]{1,6})$"
_NUMBER_WITH_ANY_UNIT = r"^[+-]?[\d.,]+\s+([^\d\s]{1,6})$"
_MAX_UNIT_COUNT = 3

# A column such as "<25", "25-40", ">40" has too few plain numbers to be a censored measurement.
_MIN_UNCENSORED_COUNT = 3
_CENSORING_PREVIEW_COUNT = 1000

_MAX_TYPO_COUNT = 2
_MAX_TYPO_FRACTION = 0.02
_MAX_CATEGORY_CODE_COUNT = 10
_MAX_UNIQUE_TYPO_COUNT = 3
_MIN_NON_INTEGER_FRACTION = 0.3


def parse_numeric_column(
    cells: pd.Series, counts: IntArray, decimal_mark: str | None, notes: list[Note]
) -> FloatArray | None:
    """Parse the unique `cells` of a column as floats, or return `None` if it is not numeric.

    `counts` is the number of rows with each cell, and the index of `cells` is the first such row.
    """
    lowercase_cells = cells.str.lower()
    is_missing = lowercase_cells.isin(MISSING_NUMBER_MARKERS).to_numpy(bool)
    if is_missing.all():
        is_empty_column = cells.isin(MISSING_TEXT_MARKERS).all()
        return np.full(len(cells), np.nan) if is_empty_column else None
    if not cells.str.contains("[0-9０-９]").any():
        return None
    _check_single_unit(cells[~is_missing], counts[~is_missing])
    unformatted = strip_number_formatting(_strip_common_unit(cells, is_missing))
    censored_values = _parse_censored_values(unformatted, counts, decimal_mark, notes)
    if censored_values is not None:
        return censored_values

    candidates = {mark: parse_numbers(unformatted, mark) for mark in DECIMAL_MARKS}
    parsed_counts = {mark: counts[~np.isnan(values)].sum() for mark, values in candidates.items()}
    if not max(parsed_counts.values()):
        return None
    if parsed_counts["."] == parsed_counts[","]:
        if decimal_mark is None:
            _check_unambiguous_decimal_mark(cells, candidates)
        values = candidates[decimal_mark or "."]
    else:
        values = candidates[max(DECIMAL_MARKS, key=parsed_counts.__getitem__)]

    is_text = np.isnan(values) & ~is_missing
    if not is_text.any():
        _check_single_scale(cells[np.nan_to_num(values) != 0])
        check_no_infinity(pd.Series(values, cells.index, name=cells.name))
        return values
    if counts[is_text].sum() <= counts[~is_missing].sum() / 2:
        _report_mixed_types(cells[is_text], _has_typos(values, is_text, counts, is_missing), notes)
    return None


def check_no_infinity(column: pd.Series) -> None:
    is_infinite = np.isinf(column)
    if is_infinite.any():
        raise WeighinError(
            f"Column {column.name!r} is infinite in row {is_infinite.idxmax()}. Correct or clear "
            "that cell.",
            code="infinite_cell",
        )


def _check_single_unit(cells: pd.Series, counts: IntArray) -> None:
    """Raise if measurements have several units. Repeated cells such as "1 year" are categories."""
    if len(cells) <= counts.sum() / 2 or not cells.str.fullmatch(_NUMBER_WITH_ANY_UNIT).all():
        return
    units = cells.str.extract(_NUMBER_WITH_ANY_UNIT)[0]
    if units.nunique() <= _MAX_UNIT_COUNT:
        check_single_format(cells, units, "the same unit")


def _check_single_scale(cells: pd.Series) -> None:
    """Raise if 40% is beside 0.35, which may be 35% or 0.35%, or if currencies differ."""
    check_single_format(cells, cells.str.contains("%", regex=False), "a percent sign, or none")
    amounts = cells[cells.str.contains(CURRENCY_SYMBOL)]
    currencies = amounts.str.extract(f"({CURRENCY_SYMBOL})")[0]
    check_single_format(amounts, currencies, "the same currency")


def _strip_common_unit(cells: pd.Series, is_missing: BoolArray) -> pd.Series:
    if not cells[~is_missing].str.fullmatch(_NUMBER_WITH_UNIT).all():
        return cells
    fields = cells.str.extract(_NUMBER_WITH_UNIT)
    return fields[0].fillna("") if fields[1].nunique() == 1 else cells


def _parse_censored_values(
    cells: pd.Series, counts: IntArray, decimal_mark: str | None, notes: list[Note]
) -> FloatArray | None:
    """Parse measurements with detection limits such as "<0.05"; `None` if there are none."""
    is_left_censored = cells.str.match(r"[<≤]=?\s*[\d.,]").to_numpy(bool)
    is_right_censored = cells.str.match(r"[>≥]=?\s*[\d.,]").to_numpy(bool)
    if not (is_left_censored | is_right_censored).any():
        return None
    if sum(map(is_numeric_text, cells.iloc[:_CENSORING_PREVIEW_COUNT])) < _MIN_UNCENSORED_COUNT:
        return None
    without_operators = cells.str.replace(r"^[<≤>≥]=?\s*", "", regex=True)
    values = parse_numeric_column(without_operators, counts, decimal_mark, notes=[])
    if values is None:
        return None
    substitutions = {"half the limit": is_left_censored, "the limit": is_right_censored}
    descriptions = (
        f"{counts[mask].sum():,} such as {cells[mask].iloc[0]!r} by {substitute}"
        for substitute, mask in substitutions.items()
        if mask.any()
    )
    notes.append(
        Note(
            f"Values beyond a detection limit in {cells.name} are replaced: "
            f"{format_list(descriptions)}.",
            code="detection_limits_substituted",
            column=cells.name,
        )
    )
    return np.where(is_left_censored, values / 2, values)


def _check_unambiguous_decimal_mark(cells: pd.Series, candidates: dict[str, FloatArray]) -> None:
    ambiguous_cells = cells[np.nan_to_num(candidates["."]) != np.nan_to_num(candidates[","])]
    if len(ambiguous_cells):
        raise WeighinError(
            f"Column {cells.name!r} has {ambiguous_cells.iloc[0]!r} in row "
            f"{ambiguous_cells.index[0]}, which may contain either a decimal mark or a thousands "
            "separator. Save the file without thousands separators, or as .xlsx.",
            code="ambiguous_decimal_mark",
        )


def _has_typos(
    values: FloatArray, is_text: BoolArray, counts: IntArray, is_missing: BoolArray
) -> bool:
    """Return whether the text cells are entry errors, rather than evidence of category codes."""
    max_typo_count = max(_MAX_TYPO_COUNT, _MAX_TYPO_FRACTION * counts[~is_missing].sum())
    if counts[is_text].sum() <= max_typo_count:
        return True
    numeric_values = values[~np.isnan(values)]
    return len(numeric_values) > _MAX_CATEGORY_CODE_COUNT and bool(
        is_text.sum() <= _MAX_UNIQUE_TYPO_COUNT
        or (numeric_values % 1 != 0).mean() > _MIN_NON_INTEGER_FRACTION
    )


def _report_mixed_types(text_cells: pd.Series, has_typos: bool, notes: list[Note]) -> None:
    name, row_number, text = text_cells.name, text_cells.index[0], text_cells.iloc[0][:40]
    if has_typos:
        raise WeighinError(
            f"Column {name!r} is numeric, but row {row_number} has {text!r}. Correct or clear the "
            "non-numeric cells, or drop the column.",
            code="non_numeric_cell",
        )
    notes.append(
        Note(
            f"{name} contains both numbers and text ({text!r} in row {row_number}), so it is "
            "treated as categorical.",
            code="mixed_type_column",
            column=name,
        )
    )
