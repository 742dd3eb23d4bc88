"""Report the values that may be missing-value codes. Only `na_values` makes them missing."""

from collections import defaultdict

import pandas as pd

from weighin.core.errors import WeighinError, format_list
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.target_types import TargetType
from weighin.data.conversion import is_text_column
from weighin.io.tables.raw_table import RawTable
from weighin.training.sentinels import find_sentinel


def describe_feature_codes(X: pd.DataFrame) -> list[Note]:
    names_by_code = defaultdict(list)
    for name, column in X.items():
        if (code := _find_numeric_code(column)) is not None:
            names_by_code[code].append(name)
    return [
        Note(
            f"The value {code:.0f} in {format_list(names, 5)} is far from the others, so it is "
            f"marked by an indicator variable. If it denotes a missing value, pass "
            f"{format_option(f'na_values={code:.0f}')}.",
            code="missing_value_code",
        )
        for code, names in names_by_code.items()
    ]


def check_target_codes(table: RawTable, targets: pd.DataFrame, target_type: TargetType) -> None:
    """Raise if a target has a suspected code: either reading of it would change every result."""
    for name, column in targets.items():
        if name in table.na_values:
            continue
        code: str | float | None = None
        if is_text_column(column):
            code = "NA" if not table.is_typed and (column == "NA").any() else None
        elif not target_type.is_classification:
            code = _find_numeric_code(column)
        if code is not None:
            literal = repr(code) if isinstance(code, str) else f"{code:.0f}"
            raise WeighinError(
                f"The target {name!r} is {literal} in {(column == code).sum():,} rows, which may "
                f"denote a missing value. Pass {format_option(f'na_values={literal}')} to exclude "
                f"those rows, or {format_option('na_values=[]')} if the value is real.",
                code="ambiguous_missing_value",
            )


def _find_numeric_code(column: pd.Series) -> float | None:
    sentinel = find_sentinel(column.dropna().to_numpy()) if column.dtype.kind == "f" else None
    return None if sentinel is None else sentinel.value
