"""A subset of a table's rows, with every per-row array."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, BoolArray, FloatArray, IntArray
from weighin.data.table import Table


@dataclass(frozen=True, eq=False)
class RowBatch:
    """Rows of `table`. Every array has one element, or one row, per element of `row_indices`."""

    table: Table
    row_indices: IntArray
    sampling_units: IntArray  # rows in different units are independent
    y_true: Array  # (row_count, output_count); no columns without targets
    weights: FloatArray | None = None
    groups: IntArray | None = None
    folds: IntArray | None = None  # index of the model for which the row is held out
    segments: IntArray | None = None  # segment index, or -1
    segment_count: int = 0
    batch_index: int = 0  # position among the batches that `split` returned

    @classmethod
    def from_rows(cls, table: Table, row_indices: IntArray) -> RowBatch:
        """Create a batch for prediction only, without targets or sampling units."""
        row_count = len(row_indices)
        return cls(table, row_indices, np.zeros(row_count, np.int32), np.empty((row_count, 0)))

    def __len__(self) -> int:
        return len(self.row_indices)

    @property
    def row_arrays(self) -> dict[str, Array]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @property
    def effective_weights(self) -> FloatArray:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def segment_masks(self) -> list[BoolArray]:
        return [np.asarray(self.segments == index) for index in range(self.segment_count)]

    def take(self, positions: Array | slice, batch_index: int = 0) -> RowBatch:
        """Select rows by their positions in this batch."""
        arrays = {name: values[positions] for name, values in self.row_arrays.items()}
        return RowBatch(
            self.table, segment_count=self.segment_count, batch_index=batch_index, **arrays
        )

    def head(self, max_row_count: int) -> RowBatch:
        return self.take(slice(max_row_count))

    def drop_zero_weights(self) -> RowBatch:
        return self if self.weights is None else self.take(self.weights > 0)

    def with_row_arrays(self, batches: Sequence[Mapping[str, Array]]) -> RowBatch:
        """Replace the rows by the concatenated `row_arrays` of several batches."""
        arrays = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        return RowBatch(self.table, segment_count=self.segment_count, batch_index=0, **arrays)

    def with_donors(self, donor_indices: IntArray) -> RowBatch:
        """Return a prediction-only batch, followed by table rows that only supply values."""
        folds = None if self.folds is None else np.pad(self.folds, (0, len(donor_indices)))
        row_indices = np.concatenate([self.row_indices, donor_indices])
        return replace(RowBatch.from_rows(self.table, row_indices), folds=folds)

    def split(self, max_row_count: int) -> list[RowBatch]:
        """Split into batches whose sizes differ by at most 1."""
        batch_count = count_batches(len(self), max_row_count)
        size, remainder = divmod(len(self), batch_count)
        bounds = [index * size + min(index, remainder) for index in range(batch_count + 1)]
        return [self.take(slice(*ends), index) for index, ends in enumerate(pairwise(bounds))]

    def to_table(self) -> Table:
        """Copy the rows into a new table."""
        return self.table.take(self.row_indices)

    def get_column(self, column_index: int) -> pd.Series:
        return self.table.get_column(column_index).take(self.row_indices).reset_index(drop=True)

    def get_float_column(self, column_index: int) -> FloatArray:
        """Return a numeric column as float64, with NaN for missing values."""
        # Unlike indexing, `take` would first copy the whole of a strided column.
        values = self.table.get_column(column_index).array[self.row_indices]
        return np.asarray(values.to_numpy(np.float64, na_value=np.nan))


def count_batches(row_count: int, max_row_count: int) -> int:
    """Return 1, or an even number of batches, which balances two threads."""
    batch_count = -(-row_count // max_row_count)
    return batch_count + batch_count % 2 if batch_count > 1 else 1
