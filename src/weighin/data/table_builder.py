"""Construction of a `Table` from any supported value of `X`."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from weighin.core.arrays import Array
from weighin.core.errors import WeighinError, format_list
from weighin.data.columns import get_column_names
from weighin.data.conversion import is_dask_collection, to_frame, to_numpy
from weighin.data.table import InputSpec, SparseTable, Table
from weighin.data.tensor_table import TensorTable

MAX_DENSE_ELEMENT_COUNT = 2**25
_FLOAT64_EXACT_INTEGER_LIMIT = 2**53


def to_table(X: Any) -> Table:
    """Convert an array, frame, tensor, sparse matrix, or a list or dict of them to a table."""
    if isinstance(X, Table):
        return X
    if is_dask_collection(X):
        raise WeighinError(
            "X is a Dask collection, but training requires in-memory data. Pass X.compute(), or "
            "a sample of it.",
            code="unsupported_dask_input",
        )
    if isinstance(X, Mapping):
        return _concatenate_inputs({str(key): value for key, value in X.items()})
    if isinstance(X, list | tuple) and _is_input_list(X):
        return _concatenate_inputs(dict(enumerate(X)))
    if (frame := to_frame(X)) is not None:
        return _build_frame_table(frame, type(X))
    if hasattr(X, "tocsr") and X.ndim == 2 and prod(X.shape) > MAX_DENSE_ELEMENT_COUNT:
        matrix = X.tocsr(copy=True)
        matrix.sum_duplicates()
        return SparseTable(matrix, (InputSpec(None, X.shape[1:], restore=type(X)),))
    return _build_array_table(X)


def _build_frame_table(frame: pd.DataFrame, original_type: type) -> Table:
    if not frame.columns.is_unique:
        duplicate_names = frame.columns[frame.columns.duplicated()]
        raise WeighinError(
            f"X has duplicate column names: {format_list(duplicate_names)}. Make them unique.",
            code="duplicate_column_names",
        )
    is_polars = original_type.__module__.partition(".")[0] == "polars"
    spec = InputSpec(None, (frame.shape[1],), restore=original_type if is_polars else None)
    return Table(frame, (spec,))


def _build_array_table(X: Any) -> Table:
    is_on_accelerator = hasattr(X, "detach") and X.device.type != "cpu"
    array = X if is_on_accelerator else to_numpy(X)
    if array.ndim not in (2, 3):
        raise WeighinError(
            f"X has shape {tuple(array.shape)}; expected (rows, features) or (rows, steps, "
            "variables). For a single feature, pass X.reshape(-1, 1).",
            code="invalid_input_shape",
        )
    restore = type(X) if hasattr(X, "toarray") else getattr(X, "new_tensor", None)
    spec = InputSpec(None, tuple(array.shape[1:]), restore=restore)
    return (TensorTable if is_on_accelerator else Table)(
        array.reshape(len(array), spec.column_count), (spec,)
    )


def _is_input_list(items: Sequence[object]) -> bool:
    """Return whether `items` contains multiple model inputs rather than the rows of one input."""
    shapes = [getattr(item, "shape", ()) for item in items]
    return bool(shapes) and all(shapes) and any(len(shape) > 1 for shape in shapes)


def _concatenate_inputs(inputs: Mapping[Any, Any]) -> Table:
    arrays = {key: to_numpy(value) for key, value in inputs.items()}
    row_counts = {array.shape[:1] for array in arrays.values()}
    if len(row_counts) != 1 or not all(1 <= array.ndim <= 3 for array in arrays.values()):
        shapes = format_list(f"{key}: {array.shape}" for key, array in arrays.items())
        raise WeighinError(
            f"The inputs in X must have equal row counts and 1 to 3 dimensions; got {shapes}.",
            code="incompatible_input_shapes",
        )
    specs = tuple(_build_input_spec(key, inputs[key], array) for key, array in arrays.items())
    matrices = [
        array.reshape(len(array), spec.column_count)
        for array, spec in zip(arrays.values(), specs, strict=True)
    ]
    dtype = None if all(map(_is_exact_as_float, matrices)) else object
    return Table(np.concatenate(matrices, axis=1, dtype=dtype), specs)


def _build_input_spec(key: str | int, model_input: Any, array: Array) -> InputSpec:
    if isinstance(model_input, pd.DataFrame):
        names = tuple(get_column_names(model_input) or ()) or None
        restore = partial(_restore_frame, model_input.dtypes)
        return InputSpec(key, array.shape[1:], array.dtype, restore, names)
    return InputSpec(key, array.shape[1:], array.dtype, getattr(model_input, "new_tensor", None))


def _restore_frame(dtypes: pd.Series, values: Array) -> pd.DataFrame:
    """Restore `dtypes`, except for integer columns that finite differences made fractional."""
    frame = pd.DataFrame(values, columns=dtypes.index).infer_objects()
    fractional_names = [
        name for name in frame if dtypes[name].kind in "biu" and (frame[name] % 1).any()
    ]
    return frame.astype(dtypes.drop(fractional_names).to_dict())


def _is_exact_as_float(array: Array) -> bool:
    if array.dtype.kind in "iu":
        return bool(np.abs(array).max(initial=0) < _FLOAT64_EXACT_INTEGER_LIMIT)
    return array.dtype.kind in "bf"
