"""The cells of a file as strings, before the header and the data rows are located."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from weighin.core.arrays import IntArray
from weighin.core.notes import Note
from weighin.io.tables.limits import check_table_shape


@dataclass(frozen=True, eq=False)
class CellGrid:
    cells: pd.DataFrame  # stripped strings, indexed by the 1-based row number in the file
    row_lengths: IntArray  # (row_count,), the number of cells in each row before padding
    decimal_mark: str | None = "."  # None if the file format does not determine it
    notes: tuple[Note, ...] = ()

    @classmethod
    def from_rows(cls, rows: list[list[str]], notes: tuple[Note, ...] = ()) -> Self:
        """Build a grid from `rows`, padding short rows with empty strings."""
        row_lengths = np.array([len(row) for row in rows], int)
        column_count = row_lengths.max(initial=0)
        check_table_shape(len(rows), column_count)
        padded_rows = [row + [""] * (column_count - len(row)) for row in rows]
        cells = pd.DataFrame(padded_rows, range(1, len(rows) + 1), dtype="string[pyarrow]")
        return cls(cells.apply(lambda column: column.str.strip()), row_lengths, notes=notes)
