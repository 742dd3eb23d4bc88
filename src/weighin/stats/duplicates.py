"""Detection of rows that are copies of each other, as after oversampling or a faulty join."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, IntArray
from weighin.core.notes import Note
from weighin.core.seeding import create_rng

_MIN_DUPLICATE_RATIO = 3  # of the observed to the expected number of duplicate rows
_MIN_DISTINCT_ROW_COUNT = 10  # fewer are the levels of a discrete distribution
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def find_duplicate_groups(iter_columns: Callable[[], Iterable[Array]]) -> IntArray | None:
    """Return a code per distinct row, if independent columns would give far fewer duplicates.

    The codes are in order of first appearance. Columns are read only as far as necessary, which
    is usually to the first continuous one.
    """
    hashes = _hash_rows(iter_columns(), _MIN_DUPLICATE_RATIO + 1)
    if hashes is None:
        return None
    duplicate_count = _count_duplicates(hashes)
    if len(hashes) - duplicate_count < _MIN_DISTINCT_ROW_COUNT:
        return None
    independent_columns = _permute_columns(iter_columns(), len(hashes))
    # One more duplicate than were counted is expected, because a count of 0 proves little.
    if _hash_rows(independent_columns, duplicate_count / _MIN_DUPLICATE_RATIO - 1) is not None:
        return None
    return np.asarray(pd.factorize(hashes)[0])


def note_duplicate_rows(duplicate_groups: IntArray, consequence: str) -> Note:
    duplicate_count = len(duplicate_groups) - 1 - duplicate_groups.max()
    text = f"{duplicate_count:,} rows are duplicates of earlier rows. {consequence}"
    return Note(text, code="duplicate_rows")


def _hash_rows(columns: Iterable[Array], min_duplicate_count: float) -> Array | None:
    """Return a 64-bit hash per row, or `None` if fewer rows than the minimum are duplicates."""
    hashes: Array = np.zeros(1, np.uint64)
    for column_count, column in enumerate(columns, 1):
        hashes = hashes * _HASH_MULTIPLIER + pd.util.hash_array(column, categorize=False)
        # Counting requires a sort, so it is repeated only when the column count has doubled.
        if column_count.bit_count() == 1 and _count_duplicates(hashes) < min_duplicate_count:
            return None
    return hashes if _count_duplicates(hashes) >= min_duplicate_count else None


def _permute_columns(columns: Iterable[Array], row_count: int) -> Iterator[Array]:
    rng = create_rng(0, "copies")
    order = rng.permutation(row_count)
    for column in columns:  # rotating one permutation is much faster than drawing another
        yield np.roll(column[order], rng.integers(row_count))


def _count_duplicates(hashes: Array) -> int:
    sorted_hashes = np.sort(hashes)
    return int(np.count_nonzero(sorted_hashes[1:] == sorted_hashes[:-1]))
