"""Detection of unusable columns."""

import re
from enum import Enum

import pandas as pd

from weighin.data.conversion import is_text_column
from weighin.training.column_encoders import find_frequent_categories, is_frequently_missing

_IDENTIFIER_NAME_PATTERN = re.compile(r"(?i:(^|[\W_])(id|uuid)|^unnamed: \d+)$|[a-z](Id|ID)$")
_COUNTER_NAME_PATTERN = re.compile(r"(?i)#|(index|obs|no|nr|number|(row|run)[ _]?(no|number)?)\.?")
_MAX_NON_IDENTIFIER_VALUE_COUNT = 10
_MIN_DISTINCT_IDENTIFIER_FRACTION = 0.95


class ExclusionReason(Enum):
    """Why a column is not a feature. The value describes such a column."""

    EMPTY = "empty"
    CONSTANT = "constant"
    FREE_TEXT = "free-text"
    IDENTIFIER = "identifier"

    @property
    def note_code(self) -> str:
        return f"{self.name.lower()}_column"


def find_exclusion_reason(column: pd.Series, *, detect_identifiers: bool) -> ExclusionReason | None:
    """Return why `column` cannot be a feature. `detect_identifiers` covers free text too."""
    values = column.dropna()
    distinct_count = values.nunique()
    if not distinct_count:
        return ExclusionReason.EMPTY
    if distinct_count == 1 and len(values) == len(column):
        return ExclusionReason.CONSTANT
    if not detect_identifiers:
        return None
    if is_text_column(column):
        return _classify_text_column(column, values, distinct_count)
    return ExclusionReason.IDENTIFIER if _is_named_identifier(column, distinct_count) else None


def is_counter(column: pd.Series) -> bool:
    """Return whether `column` contains consecutive integers, once each and in any order."""
    return column.dtype.kind in "iuf" and bool(
        column.max() - column.min() == len(column) - 1
        and not (column % 1 != 0).any()
        and column.is_unique
    )


def _classify_text_column(
    column: pd.Series, values: pd.Series, distinct_count: int
) -> ExclusionReason | None:
    """Without a frequent category, the encoder would pool every row into one constant level."""
    if distinct_count <= _MAX_NON_IDENTIFIER_VALUE_COUNT:
        return None
    if is_frequently_missing(column) or find_frequent_categories(column):
        return None
    has_several_words = values.astype(str).str.contains(" ").mean() > 0.5
    return ExclusionReason.FREE_TEXT if has_several_words else ExclusionReason.IDENTIFIER


def _is_named_identifier(column: pd.Series, distinct_count: int) -> bool:
    """The header must declare an identifier, because a sweep of a setting has the same values."""
    name = str(column.name)
    if _COUNTER_NAME_PATTERN.fullmatch(name):
        return is_counter(column) and column.min() in (0, 1)
    return bool(
        _IDENTIFIER_NAME_PATTERN.search(name)
        and column.dtype.kind == "f"
        and not (column.dropna() % 1).any()
        and distinct_count >= _MIN_DISTINCT_IDENTIFIER_FRACTION * len(column)
    )
