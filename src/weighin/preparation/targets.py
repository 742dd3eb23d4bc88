"""Convert any supported form of `y` to one matrix with named parts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, IntArray
from weighin.core.errors import WeighinError
from weighin.data.conversion import infer_array_dtype, to_frame, to_numpy
from weighin.data.table_builder import to_table
from weighin.preparation.argument_types import RowValues

type TargetParts = dict[str, IntArray]  # column indices in the target matrix, by name


def to_target_matrix(y: RowValues, row_count: int) -> Array:
    """Return `y` with shape (row_count, column_count)."""
    y = _convert_parts_to_dict(y, row_count)
    targets = to_table(y).values if isinstance(y, Mapping) else to_numpy(y)
    if targets.shape[:1] != (row_count,):
        raise WeighinError(
            f"X has {row_count} rows, but y has shape {targets.shape}. Pass one target per row.",
            code="row_count_mismatch",
        )
    targets = infer_array_dtype(targets.reshape(row_count, -1))
    missing_mask = ~np.isfinite(targets) if targets.dtype.kind == "f" else pd.isna(targets)
    if missing_mask.any():
        raise WeighinError(
            f"y is missing or infinite in {missing_mask.any(axis=1).sum()} of {row_count} rows. "
            "Drop those rows.",
            code="non_finite_target",
        )
    return targets


def find_target_parts(y: RowValues, row_count: int) -> TargetParts | None:
    """Find the columns of each dict key, list index or frame column. An array has no parts."""
    y = _convert_parts_to_dict(y, row_count)
    if isinstance(y, Mapping):
        table = to_table(y)
        return {
            str(spec.key): np.arange(columns.start, columns.stop)
            for spec, columns in zip(table.inputs, table.input_slices, strict=True)
        }
    names = get_target_names(y)
    return None if names is None else {name: np.array([index]) for index, name in enumerate(names)}


def get_target_names(y: RowValues) -> tuple[str, ...] | None:
    frame = y.to_frame() if isinstance(y, pd.Series) and y.name is not None else to_frame(y)
    return None if frame is None else tuple(map(str, frame.columns))


def find_target_categories(y: RowValues, row_count: int) -> dict[int, tuple[Any, ...]]:
    """Return the categories, in their order, of each Categorical column of the target matrix."""
    y = _convert_parts_to_dict(y, row_count)
    if isinstance(y, Mapping):
        starts = (columns.start for columns in to_table(y).input_slices)
        return {
            start + index: categories
            for start, part in zip(starts, y.values(), strict=True)
            for index, categories in find_target_categories(part, row_count).items()
        }
    frame = to_frame(y.to_frame() if hasattr(y, "to_frame") else y)
    dtypes = [getattr(y, "dtype", None)] if frame is None else frame.dtypes
    return {
        index: tuple(dtype.categories.tolist())
        for index, dtype in enumerate(dtypes)
        if isinstance(dtype, pd.CategoricalDtype)
    }


def _convert_parts_to_dict(y: RowValues, row_count: int) -> RowValues:
    """Convert a structured array, such as (event, time), or a list of arrays."""
    if field_names := getattr(getattr(y, "dtype", None), "names", None):
        return {name: y[name] for name in field_names}
    if isinstance(y, list | tuple) and len(y) != row_count and all(np.ndim(part) for part in y):
        return dict(enumerate(y))
    return y
