"""Unwrap the arrays that `scipy.io.loadmat` returns for structs, cell arrays and strings."""

import numpy as np
from numpy.typing import ArrayLike

from weighin.core.arrays import Array

type Struct = dict[str, Array]


def get_struct_fields(value: Array) -> Struct:
    """Return the fields of a struct or object, or an empty dict for any other `value`."""
    names = getattr(getattr(value, "dtype", None), "names", None)
    if not names or not value.size:
        return {}
    record = np.asarray(value).ravel()[0]
    return {name: record[name] for name in names}


def get_non_empty_cells(cell_array: ArrayLike) -> list[Array]:
    return [cell for cell in np.ravel(cell_array) if np.size(cell)]


def decode_string(characters: Array) -> str:
    return "".join(np.ravel(characters).tolist())
