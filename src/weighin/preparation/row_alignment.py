"""Align `y` and the per-row options with `X`, if their pandas index is in another order."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, FloatArray, IntArray
from weighin.core.errors import WeighinError
from weighin.core.notes import Note
from weighin.data.conversion import is_text_column
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.preparation.argument_types import InputData, RowValues
from weighin.preparation.options import Options
from weighin.preparation.targets import to_target_matrix

_MAX_SAMPLE_ROW_COUNT = 2000
_MAX_CLASS_COUNT = 20
_MIN_Z_SCORE = 3
_MAX_CORRELATION = 0.999  # keeps Fisher's transformation finite

type RowPredictor = Callable[[IntArray], Array]  # from row indices to the model's outputs


class AlignedRows(NamedTuple):
    y: RowValues
    options: Options
    notes: tuple[Note, ...]


def find_index_permutation(X: InputData, values: RowValues) -> IntArray | None:
    """Return the position in `values` of each row of `X`, if their indexes differ only in order."""
    if not (isinstance(X, pd.DataFrame) and isinstance(values, pd.Series | pd.DataFrame)):
        return None
    expected, actual = X.index, values.index
    if (
        expected.equals(actual)
        or len(expected) != len(actual)
        or expected.nlevels != actual.nlevels
    ):
        return None
    if not (expected.is_unique and actual.is_unique):
        return None
    positions: IntArray = actual.get_indexer(expected)
    return positions if positions.min() >= 0 else None


def build_alignment_error(name: str) -> WeighinError:
    return WeighinError(
        f"{name} has the index of X in another order. To align the rows by label, pass "
        f"{name}.loc[X.index]; to align them by position, pass {name}.to_numpy().",
        code="ambiguous_row_alignment",
    )


def align_rows(predict: RowPredictor, X: InputData, y: RowValues, options: Options) -> AlignedRows:
    """Align by label or by position, whichever the predictions fit significantly better."""
    positions = find_index_permutation(X, y)
    is_by_label = positions is not None and _fits_better_by_label(
        predict, to_target_matrix(y, len(positions)), positions
    )
    reordered_arguments = {}
    for name, values in options.row_arguments.items():
        if find_index_permutation(X, values) is not None:
            if positions is None or not values.index.equals(y.index):
                raise build_alignment_error(name)
            reordered_arguments[name] = values.iloc[positions] if is_by_label else values
    if positions is None:
        return AlignedRows(y, options, ())
    note = Note(
        "y has the index of X in another order. The rows are aligned by "
        f"{'index label' if is_by_label else 'position'}, which fits the predictions.",
        code="rows_aligned_by_label" if is_by_label else "rows_aligned_by_position",
    )
    y = y.iloc[positions] if is_by_label else y
    return AlignedRows(y, replace(options, **reordered_arguments), (note,))


def _fits_better_by_label(predict: RowPredictor, y: Array, positions: IntArray) -> bool:
    rows = np.flatnonzero(positions != np.arange(len(positions)))
    if (y[positions[rows]] == y[rows]).all():
        return False
    rows = rows[select_evenly_spaced_rows(len(rows), _MAX_SAMPLE_ROW_COUNT)]
    outputs = predict(rows)
    position_correlation = _compute_max_rank_correlation(outputs, y[rows])
    label_correlation = _compute_max_rank_correlation(outputs, y[positions[rows]])
    # After Fisher's transformation, the standard error depends only on the row count.
    difference = np.arctanh(label_correlation) - np.arctanh(position_correlation)
    if abs(difference) * np.sqrt(max(len(rows) - 3, 0) / 2) < _MIN_Z_SCORE:
        raise build_alignment_error("y")
    return bool(difference > 0)


def _compute_max_rank_correlation(outputs: Array, y: Array) -> float:
    """Take the maximum over all outputs, and over all columns or classes of `y`."""
    target_columns = []
    for _, column in pd.DataFrame(y).infer_objects().items():
        is_categorical = is_text_column(column) or column.nunique() <= _MAX_CLASS_COUNT
        target_columns.append(pd.get_dummies(column) if is_categorical else column)
    output_ranks = _compute_standardized_ranks(pd.DataFrame(outputs))
    target_ranks = _compute_standardized_ranks(pd.concat(target_columns, axis=1))
    return float(min(np.abs(output_ranks.T @ target_ranks).max() / len(y), _MAX_CORRELATION))


def _compute_standardized_ranks(frame: pd.DataFrame) -> FloatArray:
    ranks = frame.rank().to_numpy(float)
    return np.asarray((ranks - ranks.mean(axis=0)) / (ranks.std(axis=0) + 1e-12))
