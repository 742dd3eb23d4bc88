"""Alignment of a table's columns with the columns that a model was trained on."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from weighin.core.errors import WeighinError, format_list
from weighin.core.option_names import format_option
from weighin.data.conversion import to_frame, to_numpy


def get_column_names(X: object) -> list[str] | None:
    """Return the column names of a pandas frame, or `None` if `X` has only default labels."""
    if not isinstance(X, pd.DataFrame) or list(X.columns) == list(range(X.shape[1])):
        return None
    return list(map(str, X.columns))


def find_column_indices(expected: Iterable[object], actual: Iterable[object]) -> list[int] | None:
    """Return the index in `actual` of each `expected` name, or `None` if the name sets differ."""
    expected_names = list(map(str, expected))
    index_by_name = {str(name): index for index, name in enumerate(actual)}
    if sorted(expected_names) != sorted(index_by_name):
        return None
    return [index_by_name[name] for name in expected_names]


def convert_column_dict(X: Any) -> Any:
    """Convert a dict of 1-D columns of equal length to a frame. Any other `X` is unchanged."""
    if not isinstance(X, Mapping) or {np.ndim(column) for column in X.values()} != {1}:
        return X
    if len({len(column) for column in X.values()}) > 1:
        return X
    return pd.DataFrame({name: to_numpy(column) for name, column in X.items()})


def build_column_mismatch_error(
    expected: Sequence[str], actual: Sequence[str], allow_extra: bool = False
) -> WeighinError:
    """Return an error that lists the missing columns and, unless `allow_extra`, the extra ones."""
    missing_names = format_list(name for name in expected if name not in actual) or "none"
    message = (
        f"The model was trained on the columns {format_list(expected)}, but the table has "
        f"{format_list(actual)}. Missing columns: {missing_names}."
    )
    if not allow_extra:
        extra_names = format_list(name for name in actual if name not in expected) or "none"
        message += f" Unexpected columns: {extra_names}."
    return WeighinError(message, code="column_mismatch")


def reorder_columns(names: tuple[str, ...], X: Any) -> Any:
    """Return `X` as a frame whose columns are `names`, in that order."""
    frame = to_frame(X)
    if frame is None:
        check_column_count(X.shape[1], len(names), names)
        return pd.DataFrame(to_numpy(X), columns=names).infer_objects()
    if (indices := find_column_indices(names, frame.columns)) is not None:
        return X if indices == sorted(indices) else frame.iloc[:, indices]
    if get_column_names(frame) is None and frame.shape[1] == len(names):
        return frame.set_axis(names, axis=1)
    raise build_column_mismatch_error(names, list(map(str, frame.columns)))


def check_column_count(
    actual_count: int,
    expected_count: int,
    expected_names: Collection[object] | None = None,
    actual_names: Collection[object] | None = None,
) -> None:
    if actual_count == expected_count:
        return
    expected_suffix = f" ({format_list(expected_names)})" if expected_names else ""
    actual_suffix = f" ({format_list(actual_names)})" if actual_names else ""
    raise WeighinError(
        f"The model expects {expected_count} input columns{expected_suffix}, but the data has "
        f"{actual_count}{actual_suffix}. Pass the training columns in their original order, or "
        f"pass the fitted encoder as {format_option('preprocess=')}.",
        code="column_count_mismatch",
    )
