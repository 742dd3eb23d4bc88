"""A uniform 2-D view of any model input, which converts back to the original container."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod
from typing import Any, Self

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, FloatArray, IntArray
from weighin.core.errors import WeighinError, format_list
from weighin.core.option_names import format_option
from weighin.data.columns import get_column_names
from weighin.data.conversion import (
    convert_numeric_objects,
    frame_to_numpy,
    has_numeric_dtype,
    to_float_array,
    to_numpy,
)


@dataclass(frozen=True)
class InputSpec:
    """The layout of one input of a model."""

    key: str | int | None  # key in a dict of inputs, index in a list, or None for a single input
    shape: tuple[int, ...]  # shape of one row
    dtype: np.dtype[Any] | None = None
    # Converts back to the original container: a tensor, sparse matrix or data frame.
    restore: Callable[[Any], Any] | None = None
    names: tuple[str, ...] | None = None  # column names, if the input is one of several frames

    @property
    def column_count(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True, eq=False)
class Table:
    """A matrix of model inputs. Sequences are flattened, and multiple inputs are concatenated."""

    values: Any  # a 2-D array or a pandas frame; read-only by convention
    inputs: tuple[InputSpec, ...]

    def __len__(self) -> int:
        return len(self.values)

    @property
    def column_count(self) -> int:
        return int(self.values.shape[1])

    @property
    def is_frame(self) -> bool:
        return isinstance(self.values, pd.DataFrame)

    @property
    def is_sparse(self) -> bool:
        return False

    @property
    def tensor(self) -> Any:
        """The values, if they are on an accelerator."""
        return None

    @property
    def column_names(self) -> Any:
        return get_column_names(self.values) if self.is_frame else None

    @property
    def is_numeric(self) -> bool:
        dtypes = set(self.values.dtypes) if self.is_frame else [self.values.dtype]
        return all(dtype.kind in "biuf" for dtype in dtypes)

    @property
    def input_slices(self) -> list[slice]:
        """The range of columns of each input."""
        bounds = accumulate((spec.column_count for spec in self.inputs), initial=0)
        return [slice(start, stop) for start, stop in pairwise(bounds)]

    def get_column(self, column_index: int) -> pd.Series:
        """Return a column. Numbers that are stored as objects get a numeric dtype."""
        if self.is_frame:
            column = self.values.iloc[:, column_index]
        else:
            column = pd.Series(self.values[:, column_index], copy=False).infer_objects()
        if column.dtype != object:
            return column
        if column_index not in self._object_columns:
            self._object_columns[column_index] = convert_numeric_objects(column)
        return self._object_columns[column_index]

    @cached_property
    def _object_columns(self) -> dict[int, pd.Series]:
        """The converted object columns, because a conversion reads every row."""
        return {}

    def get_columns(self, column_indices: IntArray) -> Array:
        """Return a dense array of shape (len(column_indices), row_count)."""
        if self.is_frame:
            return frame_to_numpy(self.values.iloc[:, column_indices]).T
        return np.asarray(self.values[:, column_indices].T)

    def get_block(self, row_indices: IntArray, columns: slice) -> Array:
        """Return a dense part of a table that is not a frame."""
        return to_numpy(self.values[row_indices, columns])

    def with_values(self, values: Any) -> Self:
        return replace(self, values=values)

    def take(self, row_indices: IntArray) -> Table:
        """Return a dense copy of the rows, which a model may safely mutate."""
        if self.is_frame:
            return self.with_values(self.values.take(row_indices).reset_index(drop=True))
        # `ndarray.take` is several times faster, but first copies a non-contiguous array.
        if self.values.flags.c_contiguous:
            return self.with_values(self.values.take(row_indices, axis=0))
        return self.with_values(self.values[row_indices])

    def subset(self, row_indices: IntArray) -> Table:
        """Return a copy of the rows in the same storage format, dense or sparse."""
        return self.take(row_indices)

    def concatenate(self, other: Table) -> Table:
        """Return the rows of this table followed by the rows of `other`."""
        if self.is_frame:
            combined = pd.concat([self.values, other.values], ignore_index=True)
            return self.with_values(combined[self.values.columns])
        return self.with_values(np.concatenate([self.values, other.values]))

    def take_with_donors(
        self, row_indices: IntArray, donors_by_column: Mapping[int, IntArray]
    ) -> Table:
        """Copy the rows, taking each column in `donors_by_column` from its donor rows."""
        return self.copy_donor_values(self.take(row_indices), donors_by_column)

    def copy_donor_values(
        self, destination: Table, donors_by_column: Mapping[int, IntArray]
    ) -> Table:
        """Overwrite columns of `destination`, a result of `take`, with this table's donor rows."""
        for column_index, donors in donors_by_column.items():
            if self.is_frame:
                donor_values = self.values.iloc[:, column_index].array.take(donors)
                destination.values.isetitem(column_index, donor_values)
            else:
                destination.values[:, column_index] = self.values[donors, column_index]
        destination._object_columns.clear()
        return destination

    def with_float_values(self, points: FloatArray) -> Table:
        """Return a copy set to `points`, in which only the changed columns become floats.

        `points` has the table's shape, with NaN in non-numeric columns.
        """
        copy = self.take(np.arange(len(self)))
        change_mask = (points != self.to_float_matrix()) & ~np.isnan(points)
        changed_columns = np.flatnonzero(change_mask.any(axis=0))
        if self.is_frame:
            for column_index in changed_columns.tolist():
                copy.values.isetitem(column_index, points[:, column_index])
            return copy
        values = copy.values
        if len(changed_columns) and values.dtype.kind in "biu":
            values = values.astype(np.float64)
        values[:, changed_columns] = points[:, changed_columns]
        inputs = tuple(
            _promote_to_float(spec, values[:, columns])
            for spec, columns in zip(self.inputs, self.input_slices, strict=True)
        )
        return Table(values, inputs)

    def to_dense(self) -> Table:
        """Return this table if it is dense, or else a dense copy."""
        return self

    def to_array_table(self) -> Table:
        """Return the same data as a plain NumPy array, for a model that rejects frames."""
        inputs = tuple(replace(spec, restore=None) for spec in self.inputs)
        return Table(frame_to_numpy(self.values) if self.is_frame else self.values, inputs)

    def to_numeric_array(self) -> Array:
        """Return the values as a numeric array, or raise an error that lists the other columns."""
        values: Array = self.to_array_table().values
        if has_numeric_dtype(values):
            return values
        names = self.values.columns if self.is_frame else range(self.column_count)
        non_numeric_names = [
            name
            for index, name in enumerate(names)
            if not has_numeric_dtype(self.get_column(index))
        ]
        if non_numeric_names:
            raise WeighinError(
                "The model expects numeric input, but these columns contain text or dates: "
                f"{format_list(non_numeric_names)}. Pass the encoder that was used in training "
                f"as {format_option('preprocess=')}.",
                code="non_numeric_input",
            )
        return values.astype(np.float64)

    def to_float_matrix(self) -> FloatArray:
        """Return the values as a new float64 array, with NaN in non-numeric columns."""
        if self.is_numeric:
            return self.to_numeric_array().astype(np.float64)
        nan_column = np.full(len(self), np.nan)
        columns = map(self.get_column, range(self.column_count))
        return np.column_stack(
            [
                to_float_array(column) if has_numeric_dtype(column) else nan_column
                for column in columns
            ]
        )

    def to_model_input(self) -> Any:
        """Return the rows in the caller's container: a frame, an array, or a list or dict."""
        model_inputs = []
        for spec, columns in zip(self.inputs, self.input_slices, strict=True):
            values = self.values
            if not self.is_frame:
                values = values[:, columns].reshape(len(self), *spec.shape)
                if spec.dtype is not None:
                    values = values.astype(spec.dtype, copy=False)
            model_inputs.append(spec.restore(values) if spec.restore else values)
        keys = [spec.key for spec in self.inputs]
        if keys == [None]:
            return model_inputs[0]
        return model_inputs if keys[0] == 0 else dict(zip(keys, model_inputs, strict=True))


class SparseTable(Table):
    """A matrix that is too large to densify. `values` is in CSR format."""

    def __len__(self) -> int:
        return int(self.values.shape[0])

    @property
    def is_sparse(self) -> bool:
        return True

    @cached_property
    def csc_values(self) -> Any:
        return self.values.tocsc()

    def get_column(self, column_index: int) -> pd.Series:
        return pd.Series(self.get_columns(np.array([column_index]))[0], copy=False)

    def get_columns(self, column_indices: IntArray) -> Array:
        matrix = self.csc_values
        columns = np.zeros((len(column_indices), len(self)), self.values.dtype)
        for column, column_index in zip(columns, column_indices.tolist(), strict=True):
            entries = slice(*matrix.indptr[column_index : column_index + 2])
            column[matrix.indices[entries]] = matrix.data[entries]
        return columns

    def take(self, row_indices: IntArray) -> Table:
        return Table(self.values[row_indices].toarray(), self.inputs)

    def subset(self, row_indices: IntArray) -> Table:
        return self.with_values(self.values[row_indices])

    def copy_donor_values(
        self, destination: Table, donors_by_column: Mapping[int, IntArray]
    ) -> Table:
        for column_index, donors in donors_by_column.items():
            destination.values[:, column_index] = self.get_column(column_index).to_numpy()[donors]
        return destination

    def to_dense(self) -> Table:
        return Table(self.values.toarray(), self.inputs)

    def to_array_table(self) -> Table:
        return self.to_dense().to_array_table()

    def to_model_input(self) -> Any:
        restore = self.inputs[0].restore or type(self.values)
        return restore(self.values)


def _promote_to_float(spec: InputSpec, values: Array) -> InputSpec:
    """Change an integer input's dtype to float64 if `values` has fractional parts."""
    is_integer_input = spec.dtype is not None and np.dtype(spec.dtype).kind in "iu"
    if is_integer_input and (values % 1).any():
        return replace(spec, dtype=np.dtype(np.float64))
    return spec
