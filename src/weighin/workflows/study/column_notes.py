"""Notes on the columns that a study excludes, and on how it encodes the others."""

from collections.abc import Iterator, Mapping

import pandas as pd

from weighin.core.errors import format_list
from weighin.core.notes import Note
from weighin.data.conversion import is_datetime_column, is_text_column
from weighin.training.column_encoders import find_frequent_categories
from weighin.workflows.study.screening import ExclusionReason


def describe_exclusions(reasons: Mapping[str, ExclusionReason]) -> Iterator[Note]:
    for reason in dict.fromkeys(reasons.values()):
        names = [name for name in reasons if reasons[name] is reason]
        subject = f"{reason.value} columns are" if len(names) > 1 else f"{reason.value} column is"
        text = f"The following {subject} excluded: {format_list(names)}."
        yield Note(text, code=reason.note_code)


def describe_encoding(X: pd.DataFrame) -> Iterator[Note]:
    categorical = [name for name in X if is_text_column(X[name])]
    if names := [name for name in X if name not in categorical and X[name].isna().any()]:
        yield Note(
            f"Missing values in {format_list(names)} are replaced by the median of the training "
            "rows, and marked by an indicator variable.",
            code="missing_values_imputed",
        )
    if names := [name for name in categorical if X[name].isna().any()]:
        yield Note(
            f"Missing values in {format_list(names)} are treated as a separate category.",
            code="missing_category",
        )
    if names := [name for name in categorical if _has_rare_categories(X[name])]:
        yield Note(
            f"Rare categories of {format_list(names)} are pooled.", code="rare_categories_pooled"
        )
    if names := [name for name in X if is_datetime_column(X[name])]:
        yield Note(
            f"The dates in {format_list(names)} are encoded as trend, season, weekday and hour, "
            "which count as one feature.",
            code="dates_encoded",
        )


def _has_rare_categories(column: pd.Series) -> bool:
    return bool(len(find_frequent_categories(column)) < column.nunique())
