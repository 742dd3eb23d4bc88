"""Skip the pairs whose donor has the row's own value, or one that the row has already received."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from weighin.backends.base import BatchPredictor
from weighin.backends.lazy_property import lazy_property
from weighin.core.arrays import Array, BoolArray, FloatArray, IntArray
from weighin.core.compilation import compile_kernel
from weighin.evaluation.perturbations import FeatureReplacement, FeatureSelection, RowPairs
from weighin.models.bound_model import BoundModel

_PREVIEW_ROW_COUNT = 256
_ROWS_PER_TIE = 64  # with fewer ties between adjacent rows, deduplication costs more than it saves


class UniquePairs(NamedTuple):
    """The pairs that give a row a new value, each listed once."""

    rows: IntArray
    donors: IntArray
    # For every original pair, an index into the unperturbed rows followed by the unique pairs.
    inverse_indices: IntArray


class DeduplicatingPredictor(BatchPredictor):
    """Evaluates only the unique pairs of a feature that has few distinct values."""

    model: BoundModel
    baseline_predictions: FloatArray

    def predict_perturbed(self, perturbation: FeatureReplacement) -> FloatArray:
        features, pairs = perturbation.features, perturbation.pairs
        if not self._should_deduplicate(self.model.get_columns(features)):
            return self._predict_all_pairs(features, pairs)
        unique = find_unique_pairs(pairs, self._compute_level_codes(features))
        predictions = self.baseline_predictions.T
        if len(unique.rows):
            perturbed = self._predict_pairs(features, unique.rows, unique.donors)
            predictions = np.concatenate([predictions, perturbed.T], axis=1)
        return predictions.take(unique.inverse_indices, axis=1, mode="clip").T

    @abstractmethod
    def _predict_pairs(
        self, features: FeatureSelection, rows: IntArray, donors: IntArray
    ) -> FloatArray: ...

    @abstractmethod
    def _get_comparable_values(self, columns: IntArray, max_row_count: int | None = None) -> Array:
        """Return numbers that are equal where the columns' values are, as (column, row)."""

    def _predict_all_pairs(self, features: FeatureSelection, pairs: RowPairs) -> FloatArray:
        return self._predict_pairs(features, *pairs.flattened)

    def _compute_level_codes(self, features: FeatureSelection) -> IntArray:
        return compute_level_codes(self._get_comparable_values(self.model.get_columns(features)))

    def _should_deduplicate(self, columns: IntArray) -> bool:
        return bool(self._has_ties[columns].all())

    @lazy_property
    def _has_ties(self) -> BoolArray:
        columns = np.arange(self.model.encoded_column_count)
        preview = self._get_comparable_values(columns, _PREVIEW_ROW_COUNT)
        tie_counts = (preview[:, 1:] == preview[:, :-1]).sum(axis=1)
        return np.asarray(tie_counts >= preview.shape[1] // _ROWS_PER_TIE)


def compute_level_codes(values: Array) -> IntArray:
    """Label each row of `values`, of shape (column, row), with the first row that equals it."""
    row_count = values.shape[1]
    words = np.ascontiguousarray(values, np.float64).view(np.int64)
    hash_table = np.full(4 << row_count.bit_length(), -1, np.int32)
    codes = np.empty(row_count, np.int32)
    _fill_level_codes(words, np.zeros(row_count, np.int64), hash_table, codes)
    return codes


def find_unique_pairs(pairs: RowPairs, level_codes: IntArray) -> UniquePairs:
    rows, donors = pairs.flattened
    unique_rows, unique_donors = np.empty((2, len(rows) + 1), np.int32)
    inverse_indices = np.empty(len(rows), np.intp)
    last_uses = np.full((len(level_codes), 2), -1, np.int32)
    count = _fill_unique_pairs(
        rows, donors, level_codes, last_uses, unique_rows, unique_donors, inverse_indices
    )
    return UniquePairs(unique_rows[:count], unique_donors[:count], inverse_indices)


@compile_kernel
def _fill_level_codes(
    words: IntArray, hashes: IntArray, hash_table: IntArray, codes: IntArray
) -> None:
    """Rows with the same 64-bit hash count as equal."""
    for column in range(len(words)):
        for row in range(len(hashes)):
            state = hashes[row] ^ words[column, row]
            state = (state ^ (state >> 32 & 0xFFFFFFFF)) * 0x5851F42D4C957F2D
            hashes[row] = (state ^ (state >> 29 & 0x7FFFFFFFF)) * 0x2545F4914F6CDD1D + 1
    for row in range(len(hashes)):
        slot = (hashes[row] >> 32) & (len(hash_table) - 1)
        while hash_table[slot] >= 0 and hashes[hash_table[slot]] != hashes[row]:
            slot = (slot + 1) & (len(hash_table) - 1)
        if hash_table[slot] < 0:
            hash_table[slot] = row
        codes[row] = hash_table[slot]


@compile_kernel
def _fill_unique_pairs(
    rows: IntArray,
    donors: IntArray,
    level_codes: IntArray,
    last_uses: IntArray,
    unique_rows: IntArray,
    unique_donors: IntArray,
    inverse_indices: IntArray,
) -> int:
    """`last_uses` holds, for each level, the last row that received it and that pair's index."""
    count = 0
    for pair in range(len(rows)):
        row, code = rows[pair], level_codes[donors[pair]]
        # The loop has no branches, which would be mispredicted half of the time.
        is_unchanged = code == level_codes[row]
        is_new = (last_uses[code, 0] != row) & (not is_unchanged)
        index = last_uses[code, 1] + is_new * (len(level_codes) + count - last_uses[code, 1])
        index += is_unchanged * (row - index)
        unique_rows[count], unique_donors[count] = row, donors[pair]
        last_uses[code, 0], last_uses[code, 1] = row, index
        inverse_indices[pair] = index
        count += is_new
    return count
