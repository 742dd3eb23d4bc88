"""Conversion of tensors, sparse matrices and data frames to NumPy arrays and pandas frames."""

from typing import Any

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, FloatArray
from weighin.core.errors import WeighinError, wrap_errors

_NUMERIC_DTYPE_KINDS = "biuf"
_FLOAT32_BYTE_COUNT = 4
# The results of `pandas.api.types.infer_dtype` for objects that are all numbers or missing.
_NUMERIC_OBJECT_TYPES = ("integer", "floating", "mixed-integer-float", "decimal")


def to_frame(X: Any) -> pd.DataFrame | None:
    """Return `X` as a pandas frame if it is a pandas, Polars or Arrow table, or else `None`."""
    if isinstance(X, pd.DataFrame):
        return X
    return X.to_pandas() if hasattr(X, "to_pandas") and hasattr(X, "columns") else None


def is_dask_collection(X: object) -> bool:
    return hasattr(X, "__dask_graph__")


def has_numeric_dtype(values: Array | pd.Series) -> bool:
    """Return whether the dtype of `values` is Boolean, integer or floating point."""
    return values.dtype.kind in _NUMERIC_DTYPE_KINDS


def is_datetime_column(column: pd.Series) -> bool:
    return bool(column.dtype.kind == "M")


def is_text_column(column: pd.Series) -> bool:
    """Return whether the dtype of `column` is neither numeric nor datetime."""
    return not has_numeric_dtype(column) and not is_datetime_column(column)


def to_numpy(values: Any) -> Array:
    """Convert a tensor, sparse matrix, frame or list to an array, ignoring any pandas index."""
    if isinstance(values, np.ma.MaskedArray):
        return np.asarray(np.ma.filled(values.astype(float), np.nan))
    if isinstance(values, np.ndarray):
        return np.asarray(values)
    if hasattr(values, "detach"):
        return _tensor_to_numpy(values)
    if hasattr(values, "toarray"):
        return np.asarray(values.toarray())
    if (frame := to_frame(values)) is not None:
        return frame_to_numpy(frame)
    if isinstance(values, pd.Series):
        return frame_to_numpy(values.to_frame())[:, 0]
    prefix = f"A value of type {type(values).__name__} cannot be converted to an array"
    with wrap_errors(prefix, code="array_conversion_failed"):
        return np.asarray(values)


def to_row_vector(name: str, values: Any, row_count: int) -> Array:
    """Convert the argument `name` to an array of shape (row_count,)."""
    array = to_numpy(values)
    if array.shape not in ((row_count,), (row_count, 1)):
        raise WeighinError(
            f"{name} has shape {array.shape}, but X has {row_count} rows. Pass one value per row.",
            code="row_count_mismatch",
        )
    return array.ravel()


def frame_to_numpy(frame: pd.DataFrame) -> Array:
    """Convert `frame` to an array. Mixed or nullable numeric dtypes become float64."""
    dtypes = set(frame.dtypes)
    has_single_dtype = len(dtypes) == 1 and all(isinstance(dtype, np.dtype) for dtype in dtypes)
    if not has_single_dtype and all(dtype.kind in _NUMERIC_DTYPE_KINDS for dtype in dtypes):
        return np.asarray(frame.to_numpy(dtype=np.float64, na_value=np.nan))
    return np.asarray(frame.to_numpy())


def to_float_array(column: pd.Series) -> FloatArray:
    """Convert a numeric column to float64, with NaN for missing values."""
    return np.asarray(column.to_numpy(np.float64, na_value=np.nan))


def convert_numeric_objects(column: pd.Series) -> pd.Series:
    """Give an object column a numeric dtype if its elements are numbers. Text is never parsed."""
    if pd.api.types.infer_dtype(column) not in _NUMERIC_OBJECT_TYPES:
        return column
    return pd.to_numeric(column)


def infer_array_dtype(values: Array) -> Array:
    """Convert a 2-D object array to a numeric dtype if all its elements are numbers."""
    if values.dtype != object:
        return values
    return frame_to_numpy(pd.DataFrame(values).infer_objects())


def _tensor_to_numpy(tensor: Any) -> Array:
    tensor = tensor.detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() < _FLOAT32_BYTE_COUNT:
        tensor = tensor.float()  # NumPy has no bfloat16
    return np.asarray(tensor.numpy())
