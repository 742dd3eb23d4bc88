"""Parse formatted numbers (1,234.5 and 1.234,5, $12, 40%, (3)) and missing-value markers."""

import re

import numpy as np
import pandas as pd

from weighin.core.arrays import FloatArray
from weighin.core.errors import WeighinError

DECIMAL_MARKS = (".", ",")
CURRENCY_SYMBOL = "[$€£¥₹]"

_SPREADSHEET_ERRORS = {
    "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!",
    "#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#UNKNOWN!", "#PYTHON!", "#GETTING_DATA",
    "#ERROR!",
}  # fmt: skip
# Among categories the letter case matters, because "Na" and "Nat" are ordinary labels.
MISSING_TEXT_MARKERS = _SPREADSHEET_ERRORS | {
    "", "NA", "N/A", "n/a", "?", "NaN", "nan", "NULL", "null", "<NA>", "NaT", "\\N",
}  # fmt: skip
# These denote a missing value only among numbers: "None" or "-" can be a category.
MISSING_NUMBER_MARKERS = {"none", "-", "--", "–", "—", ".", "..", "n.a.", "n.a", "missing"}
MISSING_NUMBER_MARKERS |= {marker.lower() for marker in MISSING_TEXT_MARKERS}

_EXPONENT = r"([eE][+-]?\d+)?"
_DECIMAL_POINT_NUMBER = r"[+-]?(([1-9]\d{0,2}((,\d{3})+|(,\d\d)+,\d{3})|\d+)(\.\d*)?|\.\d+)"
_DECIMAL_COMMA_NUMBER = r"[+-]?(([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d*)?|,\d+)"
_NUMBER_PATTERNS = {
    ".": (_DECIMAL_POINT_NUMBER + _EXPONENT).replace(r"\d", "[0-9]"),
    ",": (_DECIMAL_COMMA_NUMBER + _EXPONENT).replace(r"\d", "[0-9]"),
}
_ANY_NUMBER_PATTERN = re.compile("|".join(_NUMBER_PATTERNS.values()), re.ASCII)

_ASCII_TRANSLATION = str.maketrans("０１２３４５６７８９．，－−", "0123456789.,--")
_GROUP_SEPARATOR = "[ \u00a0\u202f\u2009'’]"
_FORMATTING_SUBSTITUTIONS = (
    (rf"\s*({CURRENCY_SYMBOL}|%)\s*", ""),
    (r"^\((.*)\)$", r"-\1"),  # accounting notation
    (r"^([\d.,]+)-$", r"-\1"),
    # Adjacent matches overlap by one digit, so each pass removes only alternate separators.
    (rf"(\d){_GROUP_SEPARATOR}(\d\d\d)", r"\1\2"),
    (rf"(\d){_GROUP_SEPARATOR}(\d\d\d)", r"\1\2"),
)
_MIN_DECIMAL_MARK_RATIO = 10


def is_missing_marker(cell: str) -> bool:
    return cell.casefold() in MISSING_NUMBER_MARKERS


def is_numeric_text(cell: str) -> bool:
    return bool(
        _ANY_NUMBER_PATTERN.fullmatch(cell)
        or _ANY_NUMBER_PATTERN.fullmatch(_strip_cell_formatting(cell))
    )


def check_single_format(cells: pd.Series, formats: pd.Series, requirement: str) -> None:
    """Raise if `formats`, which has a key for each of `cells`, contains more than one key."""
    examples = cells[~formats.duplicated().to_numpy()]
    if len(examples) > 1:
        first, second = (f"{cell[:40]!r} in row {row}" for row, cell in examples.iloc[:2].items())
        raise WeighinError(
            f"Column {cells.name!r} has {first} and {second}, so its scale is ambiguous. Write "
            f"every cell with {requirement}, or drop the column.",
            code="ambiguous_cell_format",
        )


def strip_number_formatting(cells: pd.Series) -> pd.Series:
    """Remove currency symbols, percent signs and digit-group spaces, and normalize minus signs."""
    is_formatted = ~cells.str.fullmatch(r"[+-]?[0-9.,]+")
    if not is_formatted.any():
        return cells
    return cells.mask(is_formatted, cells[is_formatted].map(_strip_cell_formatting))


def _strip_cell_formatting(cell: str) -> str:
    cell = cell.translate(_ASCII_TRANSLATION)
    for pattern, replacement in _FORMATTING_SUBSTITUTIONS:
        cell = re.sub(pattern, replacement, cell)
    return cell


def parse_numbers(cells: pd.Series, decimal_mark: str) -> FloatArray:
    """Parse unformatted `cells` as floats, with NaN where one is invalid for `decimal_mark`."""
    thousands_separator = "," if decimal_mark == "." else "."
    normalized = (
        cells.where(cells.str.fullmatch(_NUMBER_PATTERNS[decimal_mark]))
        .str.replace(thousands_separator, "", regex=False)
        .str.replace(",", ".", regex=False)
        .str.removeprefix("+")
    )
    return np.asarray(normalized.astype("double[pyarrow]").to_numpy(np.float64, na_value=np.nan))


def parse_numbers_leniently(cells: pd.Series, decimal_mark: str | None = None) -> FloatArray:
    """Strip the formatting from `cells` and parse them. The default `decimal_mark` is a point."""
    unformatted = strip_number_formatting(cells.astype("string[pyarrow]"))
    return parse_numbers(unformatted, decimal_mark or ".")


def infer_decimal_mark(cells: pd.DataFrame) -> str | None:
    """Return the decimal mark that nearly all unambiguous numbers in `cells` use, if any."""
    unique_cells = pd.Series(pd.unique(cells.to_numpy(object).ravel()), dtype="string[pyarrow]")
    unformatted = strip_number_formatting(unique_cells)
    matches_point = unformatted.str.fullmatch(_NUMBER_PATTERNS["."])
    matches_comma = unformatted.str.fullmatch(_NUMBER_PATTERNS[","])
    point_count = (matches_point & ~matches_comma).sum()
    comma_count = (matches_comma & ~matches_point).sum()
    if point_count > _MIN_DECIMAL_MARK_RATIO * comma_count:
        return "."
    if comma_count > _MIN_DECIMAL_MARK_RATIO * point_count:
        return ","
    return None
