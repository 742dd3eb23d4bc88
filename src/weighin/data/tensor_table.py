"""A table whose values are on an accelerator, from which only the requested parts are copied."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, IntArray, to_device
from weighin.data.conversion import to_numpy
from weighin.data.table import InputSpec, Table


class TensorTable(Table):
    """Reading `values` copies the whole table to the host, so any other operation still works."""

    def __init__(self, tensor: Any, inputs: tuple[InputSpec, ...]) -> None:
        vars(self).update(_tensor=tensor.detach(), inputs=inputs)

    def __len__(self) -> int:
        return len(self.tensor)

    @cached_property
    def values(self) -> Array:
        return to_numpy(self.tensor)

    @property
    def tensor(self) -> Any:
        return vars(self)["_tensor"]

    @property
    def column_count(self) -> int:
        return int(self.tensor.shape[1])

    @property
    def is_frame(self) -> bool:
        return False

    @property
    def is_numeric(self) -> bool:
        return True

    def get_column(self, column_index: int) -> pd.Series:
        return pd.Series(to_numpy(self.tensor[:, column_index]), copy=False)

    def get_columns(self, column_indices: IntArray) -> Array:
        return to_numpy(self.tensor.T[to_device(column_indices, self.tensor)])

    def get_block(self, row_indices: IntArray, columns: slice) -> Array:
        return to_numpy(self.tensor[to_device(np.asarray(row_indices), self.tensor), columns])

    def with_values(self, values: Any) -> Any:
        return Table(values, self.inputs)

    def take(self, row_indices: IntArray) -> Table:
        return Table(self.get_block(row_indices, slice(None)), self.inputs)
