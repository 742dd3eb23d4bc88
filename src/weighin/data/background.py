"""Conversion of explained rows and their background to one layout, with names matched by name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from weighin.core.errors import WeighinError, format_list
from weighin.data.columns import convert_column_dict, find_column_indices, get_column_names
from weighin.data.conversion import to_frame, to_numpy
from weighin.data.table import Table
from weighin.data.table_builder import to_table


def align_background(
    X: Any, background: Any, model_names: Sequence[str] | None
) -> tuple[Table, Table]:
    """Return `X` and `background` as tables that can be concatenated.

    Either may be a single row without its first axis. Unnamed columns have the order of
    `model_names`. Without those, the order of `X` is the model's, as it is without a background,
    unless `X` is such a row.
    """
    if to_frame(X) is not None or to_frame(background) is not None:
        X, background = convert_column_dict(X), convert_column_dict(background)
    is_single_row = _is_single_row(X, background)
    if is_single_row:
        X = _add_row_axis(X, background)
    if _is_single_row(background, X):
        background = _add_row_axis(background, X)
    X, background = (
        _name_columns(X, background, model_names),
        _name_columns(background, X, model_names),
    )
    if is_single_row or model_names is not None:
        return _unify_tables(to_table(_reorder_like(X, background)), to_table(background))
    return _unify_tables(to_table(X), to_table(_reorder_like(background, X)))


def _is_single_row(rows: Any, other: Any) -> bool:
    """Return whether `rows` lacks the row axis, in comparison with `other`."""
    if isinstance(rows, Mapping):
        if not isinstance(other, Mapping):
            return all(np.ndim(value) == 0 for value in rows.values())
        return all(np.ndim(value) < np.ndim(other.get(key, 0)) for key, value in rows.items())
    if to_frame(rows) is not None or hasattr(rows, "toarray"):
        return False
    if isinstance(rows, list | tuple) and any(np.ndim(item) > 1 for item in rows):
        return False  # several inputs
    return np.ndim(rows) == 1 or (np.ndim(rows) == 2 and getattr(other, "ndim", None) == 3)


def _add_row_axis(row: Any, other: Any) -> Any:
    if isinstance(row, pd.Series):
        return row.to_frame().T.infer_objects()
    if not isinstance(row, Mapping):
        return np.array([row], object) if to_frame(other) is not None else to_numpy(row)[None]
    if isinstance(other, Mapping):
        return {key: to_numpy(value)[None] for key, value in row.items()}
    return pd.DataFrame([row])


def _name_columns(rows: Any, other: Any, model_names: Sequence[str] | None) -> Any:
    """Make `rows` a frame with column names, if `other` is a frame of the same width."""
    other_frame, frame = to_frame(other), to_frame(rows)
    if other_frame is None or get_column_names(frame) is not None:
        return rows
    if frame is None:
        table = to_table(rows)
        if table.is_sparse or [spec.shape for spec in table.inputs] != [other_frame.shape[1:]]:
            return rows
        frame = pd.DataFrame(table.values).infer_objects()
    if frame.shape[1] != other_frame.shape[1]:
        return rows
    order = None if model_names is None else find_column_indices(model_names, other_frame.columns)
    return frame.set_axis(
        other_frame.columns if order is None else other_frame.columns[order], axis=1
    )


def _reorder_like(rows: Any, reference: Any) -> Any:
    """Put the keys of a dict and the columns of every frame in the order of `reference`."""
    if isinstance(rows, Mapping) and isinstance(reference, Mapping):
        values = list(rows.values())
        items = zip(reference.items(), _match_names(list(reference), list(rows)), strict=True)
        return {key: _reorder_like(values[index], part) for (key, part), index in items}
    are_lists = isinstance(rows, list | tuple) and isinstance(reference, list | tuple)
    if are_lists and len(rows) == len(reference):
        return list(map(_reorder_like, rows, reference))
    frame, reference_frame = to_frame(rows), to_frame(reference)
    if frame is None or reference_frame is None:
        return rows
    indices = _match_names(list(reference_frame.columns), list(frame.columns))
    if list(frame.columns) == list(reference_frame.columns):
        return rows
    return frame.iloc[:, indices].set_axis(reference_frame.columns, axis=1)


def _match_names(expected: list[Any], actual: list[Any]) -> list[int]:
    indices = find_column_indices(expected, actual)
    if indices is None:
        unmatched_names = sorted(set(map(str, expected)) ^ set(map(str, actual)))
        raise WeighinError(
            "X and background must have the same columns or inputs, but only one of them has "
            f"{format_list(unmatched_names)}.",
            code="column_mismatch",
        )
    return indices


def _unify_tables(table: Table, background: Table) -> tuple[Table, Table]:
    """Give both tables one container type, and dtypes that represent the values of both."""
    actual, expected = ([(i.key, i.shape) for i in part.inputs] for part in (table, background))
    if actual != expected:
        raise WeighinError(
            f"A row of X has shape {format_list(shape for _, shape in actual)}, but a row of "
            f"background has shape {format_list(shape for _, shape in expected)}.",
            code="background_shape_mismatch",
        )
    if table.is_sparse or background.is_sparse:
        raise WeighinError(
            "X or background is too large to convert to a dense array. Pass fewer rows.",
            code="sparse_input_too_large",
        )
    inputs = tuple(
        replace(
            spec,
            dtype=None if spec.dtype is None else np.result_type(spec.dtype, other.dtype),
            restore=spec.restore or other.restore,
        )
        for spec, other in zip(background.inputs, table.inputs, strict=True)
    )
    return Table(table.values, inputs), Table(background.values, inputs)
