"""The encoded rows on which a traced network is compared with its model."""

from collections.abc import Iterator

import numpy as np

from weighin.core.arrays import Array, IntArray
from weighin.core.seeding import create_rng
from weighin.data.conversion import to_numpy
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.data.table import Table
from weighin.models.bound_model import BoundModel

MIN_PERTURBED_ROW_COUNT = 128
_MAX_PERTURBED_ROW_COUNT = 4096
_ROWS_PER_PERTURBED_ROW = 8
_EXTREME_ROW_COUNT = 16  # for the column maxima, and as many for the minima
_MAX_SCANNED_ELEMENT_COUNT = 2**22
_REDUCTION_ROW_LENGTH = 1024


def iter_row_chunks(start: int, stop: int, max_chunk_size: int) -> Iterator[IntArray]:
    """Yield the indices from `start` to `stop`, in chunks of one size, which is compiled once.

    Chunks interleave, so that each has the output scale of the whole table even if that is sorted.
    """
    row_count = stop - start
    chunk_count = -(-row_count // max_chunk_size)
    for chunk_index in range(chunk_count):
        indices = start + chunk_index + chunk_count * np.arange(-(-row_count // chunk_count))
        indices[-1] = min(indices[-1], stop - 1)
        yield indices


def create_perturbed_rows(model: BoundModel, table: Table, max_row_count: int) -> Table:
    """Return random rows in which each feature comes from a donor row with probability 1/2."""
    row_count = max(len(table) // _ROWS_PER_PERTURBED_ROW, MIN_PERTURBED_ROW_COUNT)
    row_count = min(row_count, _MAX_PERTURBED_ROW_COUNT, max_row_count)
    rng = create_rng(0, "verification")
    encoded = model.encode(table, rng.integers(len(table), size=row_count))
    # The last column serves the encoded columns that belong to no feature, whose index is -1.
    is_replaced = rng.random((row_count, len(model.features) + 1)) < 0.5
    rows = np.arange(row_count)
    donors = np.where(is_replaced[:, model.column_to_feature], rows[:, None] - 1, rows[:, None])
    if encoded.is_frame:
        return encoded.take_with_donors(rows, dict(enumerate(donors.T)))
    return encoded.with_values(np.take_along_axis(encoded.values, donors, axis=0))


def append_extreme_rows(model: BoundModel, table: Table, encoded: Table) -> Table:
    """Append rows that have the minima or maxima of some columns, as a permutation might."""
    values = encoded.to_numeric_array()
    model.check_finite(~np.isfinite(values))
    column_count = values.shape[1]
    extremes = _compute_column_extremes(_get_encoded_values(model, table, column_count))
    model.check_finite(~np.isfinite(extremes))
    row_count = min(column_count, _EXTREME_ROW_COUNT)
    is_extreme = np.arange(column_count) % row_count == np.arange(row_count)[:, None]
    rows = [np.where(is_extreme, extreme, values[:row_count]) for extreme in extremes]
    return encoded.with_values(np.vstack([values, *rows]).astype(values.dtype))


def _get_encoded_values(model: BoundModel, table: Table, column_count: int) -> Array:
    """Return all encoded rows if that takes no large copy, and otherwise evenly spaced rows."""
    cache = model.encoding.cache
    if cache is not None or not model.precomputed_steps:
        encoded = table if cache is None else cache.encoded
        if encoded.tensor is not None:  # the extremes alone suffice
            return np.array(list(map(to_numpy, encoded.tensor.aminmax(dim=0))))
        requires_copy = encoded.is_frame or encoded.is_sparse
        if not requires_copy or len(encoded) * encoded.column_count <= _MAX_SCANNED_ELEMENT_COUNT:
            return encoded.to_numeric_array()
    max_row_count = _MAX_SCANNED_ELEMENT_COUNT // column_count + 1
    row_indices = select_evenly_spaced_rows(len(table), max_row_count)
    return model.encode(table, row_indices).to_numeric_array()


def _compute_column_extremes(values: Array) -> Array:
    """Return the minimum and the maximum of each column, with shape (2, column_count)."""
    # NumPy reduces long rows several times faster, so concatenate consecutive rows first.
    group_size = 1
    if values.flags.c_contiguous:
        group_size = max(1, min(_REDUCTION_ROW_LENGTH // values.shape[1], len(values)))
    group_count = len(values) // group_size
    grouped = values[: group_count * group_size].reshape(group_count, -1)
    remainder = values[group_count * group_size :]
    extremes = []
    for reduce in (np.min, np.max):
        partial_extremes = reduce(grouped, axis=0).reshape(group_size, -1)
        extremes.append(reduce(np.vstack([partial_extremes, remainder]), axis=0))
    return np.array(extremes)
