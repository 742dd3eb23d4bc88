"""Maps a model's inputs, which may be several and include category codes, to one matrix."""

from dataclasses import dataclass
from math import prod

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, FloatArray, IntArray
from weighin.core.errors import WeighinError
from weighin.data.columns import find_column_indices
from weighin.data.conversion import to_float_array
from weighin.data.table import Table
from weighin.data.table_builder import to_table

type Category = str | int


@dataclass(frozen=True, eq=False)
class Lookup:
    """The embedding or one-hot encoding of one input column."""

    column: int
    # (level_count, width). With a vocabulary, an extra last row serves all other values.
    table: FloatArray
    vocabulary: tuple[Category, ...] | None = None  # if `None`, values are row indices of `table`
    negative_rows: FloatArray | None = None  # for the codes -len(negative_rows) to -1
    default_row: FloatArray | None = None  # for all other codes; if `None`, those are an error

    @property
    def level_vectors(self) -> FloatArray:
        return self.table if self.vocabulary is None else self.table[:-1]

    def transform(self, values: pd.Series) -> FloatArray:
        """Return the row of `table` for each of `values`."""
        if self.vocabulary is not None:
            codes, categories = pd.factorize(values, use_na_sentinel=False)
            if isinstance(self.vocabulary[-1], str):
                categories = categories.astype(str)
            return np.asarray(self.table[pd.Index(self.vocabulary).get_indexer(categories)[codes]])
        return self.take_rows(to_float_array(values))

    def take_rows(self, codes: FloatArray) -> FloatArray:
        """Return the row for each of `codes`, which are truncated to integers."""
        is_in_table = (codes > -1) & (codes < len(self.table))
        if is_in_table.all():
            return self.table.take(codes.astype(np.intp), axis=0)
        negative_rows = self.table[:0] if self.negative_rows is None else self.negative_rows
        is_valid = (codes > -1 - len(negative_rows)) & (codes < len(self.table))
        is_accepted = is_valid if self.default_row is None else np.isfinite(codes)
        if not is_accepted.all():
            raise WeighinError(
                f"X contains category code {codes[~is_accepted][0]:g} in input column "
                f"{self.column}; the model expects 0 to {len(self.table) - 1}.",
                code="category_code_out_of_range",
            )
        rows = np.vstack([self.table, negative_rows])[np.where(is_valid, codes, 0).astype(np.intp)]
        if self.default_row is not None:
            rows[~is_valid] = self.default_row
        return rows


@dataclass(frozen=True, eq=False)
class InputMapping:
    """Builds a network's input. Column indices refer to the model's concatenated inputs."""

    names: tuple[str, ...] | None  # of the inputs, if they may be passed by name
    shapes: tuple[tuple[int, ...], ...]  # of one row of each input
    numeric_columns: IntArray  # passed through unchanged, before the outputs of `lookups`
    lookups: tuple[Lookup, ...]

    @property
    def column_count(self) -> int:
        return sum(map(prod, self.shapes))

    def find_table_columns(self, table: Table) -> IntArray:
        """Return the index in `table` of each of the model's columns."""
        keys = table.values.columns if table.is_frame else [spec.key for spec in table.inputs]
        order = find_column_indices(self.names or (), keys)
        columns = np.arange(table.column_count)
        if not order:
            return columns
        if table.is_frame:
            return columns[order] if len(order) == self.column_count else columns
        return np.concatenate([columns[table.input_slices[index]] for index in order])

    def find_source_columns(self, table: Table) -> IntArray:
        """Return the column of `table` from which each of the network's inputs is derived."""
        lookup_columns = (np.full(lookup.table.shape[1], lookup.column) for lookup in self.lookups)
        model_columns = np.concatenate([self.numeric_columns, *lookup_columns])
        return np.asarray(self.find_table_columns(table)[model_columns])

    def transform(self, X: object) -> Array:
        """Return the network's input matrix for the model input `X`."""
        table = to_table(X)
        table_columns = self.find_table_columns(table)
        indexer = table.values.iloc if table.is_frame else table.values
        numeric_table = Table(indexer[:, table_columns[self.numeric_columns]], ())
        vectors = [
            lookup.transform(table.get_column(table_columns[lookup.column]))
            for lookup in self.lookups
        ]
        return np.hstack([numeric_table.to_numeric_array(), *vectors])
