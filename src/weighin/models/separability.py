"""Determine by experiment which feature each column of a preprocessing output depends on.

Each feature's values are rotated across the rows by a different offset. An encoded column that
depends on a single feature is then rotated by that feature's offset. Every row takes part, so a
step that combines features in a single row is detected.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import Array, FloatArray, IntArray
from weighin.core.errors import WeighinError
from weighin.core.seeding import create_rng
from weighin.data.features import FeatureSet
from weighin.data.table import Table
from weighin.models.comparison import are_encodings_close, replace_non_finite
from weighin.models.preprocessing import UnusableEncodingError

type TableEncoder = Callable[[Table], Table]

_CHUNK_ELEMENT_COUNT = 2**22
_INDEPENDENCE_ROW_COUNT = 384
_MIN_ROW_COUNT_FOR_PREVIEW = 2048
_MAX_ROTATION_COUNT = 256
_COMPARED_COLUMN_COUNT = 256  # bounds the memory of one comparison


class SeparableEncoding(NamedTuple):
    column_to_feature: IntArray  # -1 for a constant column
    encoded: Table | None  # the whole table, if it fitted in one chunk


def find_separable_encoding(
    encode: TableEncoder, table: Table, features: FeatureSet
) -> SeparableEncoding | None:
    """Return `None` if an output column of `encode` depends on several features in any row."""
    try:
        return _analyze_chunks(encode, table, features)
    except UnusableEncodingError:
        return None


def _analyze_chunks(
    encode: TableEncoder, table: Table, features: FeatureSet
) -> SeparableEncoding | None:
    chunks = _split_rows(encode, table)
    kept_count = _INDEPENDENCE_ROW_COUNT // len(chunks) + 1
    mappings: list[IntArray] = []
    kept_values = []
    for row_indices in chunks:
        encoded = encode(table.take(row_indices))
        values = _to_numeric_array(encoded)
        if mappings and len(mappings[0]) != encoded.column_count:
            raise _build_row_dependence_error()
        kept_values.append(values[:kept_count].copy())
        mapping = _identify_features(encode, table.take(row_indices), values, features)
        if mapping is None:
            return None
        mappings.append(mapping)
    if len(chunks) == 1:
        return SeparableEncoding(mappings[0], encoded)
    kept_rows = np.concatenate([row_indices[:kept_count] for row_indices in chunks])
    _check_row_independence(
        np.concatenate(kept_values), _to_numeric_array(encode(table.take(kept_rows)))
    )
    by_chunk = np.array(mappings)
    column_to_feature = by_chunk.max(axis=0)  # a rare level's column is constant in some chunks
    is_consistent = ((by_chunk == column_to_feature) | (by_chunk < 0)).all()
    return SeparableEncoding(column_to_feature, None) if is_consistent else None


def _split_rows(encode: TableEncoder, table: Table) -> list[IntArray]:
    """Assign the rows to chunks at random, so that a sorted column varies within each chunk."""
    column_count = table.column_count
    if len(table) > _MIN_ROW_COUNT_FOR_PREVIEW:
        # A one-hot encoding may be far wider than the table. A single chunk is encoded only once,
        # which justifies twice the memory.
        column_count = max(column_count, encode(table.take(np.arange(2))).column_count // 2)
    chunk_count = -(-len(table) * column_count // _CHUNK_ELEMENT_COUNT)
    shuffled = create_rng(0, "chunks").permutation(len(table))
    return [np.sort(chunk) for chunk in np.array_split(shuffled, chunk_count)]


def _to_numeric_array(encoded: Table) -> Array:
    try:
        return encoded.to_numeric_array()
    except WeighinError:
        raise UnusableEncodingError from None


def _check_row_independence(expected: Array, actual: Array) -> None:
    if expected.shape != actual.shape or not all(
        are_encodings_close(expected[:, columns], actual[:, columns])
        for columns in _split_columns(actual.shape[1])
    ):
        raise _build_row_dependence_error()


def _build_row_dependence_error() -> WeighinError:
    return WeighinError(
        "The output of preprocess for a row depends on the other rows in the batch. Pass a "
        "transformer that is already fitted.",
        code="batch_dependent_preprocessing",
    )


def _split_columns(column_count: int) -> list[slice]:
    starts = range(0, column_count, _COMPARED_COLUMN_COUNT)
    return [slice(start, start + _COMPARED_COLUMN_COUNT) for start in starts]


def _identify_features(
    encode: TableEncoder, table: Table, encoded_values: Array, features: FeatureSet
) -> IntArray | None:
    """Return the feature index of each column of `encoded_values`, the encoding of `table`.

    Each round finds one base-256 digit of every column's feature index.
    """
    rotation_count = min(len(features), _MAX_ROTATION_COUNT)
    rows = create_rng(0, "encoding").permutation(max(len(table), 2 * rotation_count + 2))
    rows %= len(table)
    rotated_rows = [np.roll(rows, digit + 1) for digit in range(rotation_count)]
    column_to_feature = np.zeros(encoded_values.shape[1], int)
    digit_weight = 1
    while digit_weight == 1 or digit_weight < len(features):
        donors_by_column = {
            column_index: rotated_rows[feature_index // digit_weight % rotation_count]
            for column_index, feature_index in enumerate(features.column_to_feature)
        }
        rotated = _to_numeric_array(encode(table.take_with_donors(rows, donors_by_column)))
        if rotated.shape[1] != len(column_to_feature):
            return None
        for columns in _split_columns(rotated.shape[1]):
            original = encoded_values[rows, columns]
            digits = _find_rotations(original, rotated[:, columns], rotation_count)
            if digits is None:
                return None
            partial_indices = column_to_feature[columns] + digit_weight * digits
            column_to_feature[columns] = np.where(digits < 0, -1, partial_indices)
        digit_weight *= _MAX_ROTATION_COUNT
    return column_to_feature if (column_to_feature < len(features)).all() else None


def _find_rotations(original: Array, rotated: Array, rotation_count: int) -> IntArray | None:
    """Return each column's rotation offset minus 1, or -1 if the column is constant.

    Return `None` if a column of `rotated` is not a rotation of that column of `original`.
    """
    original, rotated = _to_finite_columns(original), _to_finite_columns(rotated)
    # A random projection identifies the most likely offset, which is then checked row by row.
    projection = create_rng(0, "rotation").standard_normal(len(original))
    projections = np.stack([np.roll(projection, -digit - 1) for digit in range(rotation_count)])
    digits = np.abs(projections @ original - projection @ rotated).argmin(axis=0)
    expected = np.empty_like(original)
    for column_index, offset in enumerate((digits + 1).tolist()):
        expected[offset:, column_index] = original[:-offset, column_index]
        expected[:offset, column_index] = original[-offset:, column_index]
    if not are_encodings_close(expected, rotated):
        return None
    return np.where((original == original[:1]).all(axis=0), -1, digits)


def _to_finite_columns(values: Array) -> FloatArray:
    return replace_non_finite(np.asfortranarray(values, np.float64))
