"""The order in which each feature's donors are stratified."""

from collections.abc import Sequence

import numpy as np

from weighin.backends.lazy_property import lazy_property
from weighin.core.arrays import (
    Array,
    DeviceArray,
    FloatArray,
    IntArray,
    get_namespace,
    to_device,
    to_host,
)
from weighin.data.conversion import has_numeric_dtype, to_float_array
from weighin.data.features import FeatureSet
from weighin.data.table import Table
from weighin.evaluation.perturbations import FeatureReplacement, RowPairs
from weighin.execution.jobs import LoadedBatch
from weighin.methods.perturbation.stages import RowCost

_TRANSPOSED_ROW_COUNT = 512


def flag_ordered_features(table: Table, features: FeatureSet) -> list[bool]:
    """Flag the features that are one numeric column. Ordering any other costs one repeat."""
    is_numeric = table.is_numeric
    return [
        len(columns) == 1
        and columns[0] not in features.category_code_columns
        and (is_numeric or has_numeric_dtype(table.get_column(columns[0])))
        for columns in features.columns
    ]


def compute_feature_row_cost(is_ordered: list[bool], feature_indices: IntArray) -> RowCost:
    ordered_count = int(np.count_nonzero(np.take(is_ordered, feature_indices)))
    return RowCost(len(feature_indices) - ordered_count, len(feature_indices))


def project_predictions(predictions: FloatArray) -> FloatArray:
    """Return the output that varies most."""
    return np.ascontiguousarray(predictions[:, predictions.var(axis=0).argmax()])


class SortKeys:
    """Orders a numeric column by value, and other features by their effect on a typical row."""

    def __init__(self, batch: LoadedBatch, features: FeatureSet, is_ordered: list[bool]) -> None:
        self._batch, self._columns, self._is_ordered = batch, features.columns, is_ordered

    def compute_keys(self, feature_indices: Sequence[int]) -> DeviceArray:
        """Return float64 keys of shape (feature, row), on the device of the predictions."""
        evaluator = self._batch.evaluator
        if evaluator.raw_rows is not None and all(self._is_ordered[i] for i in feature_indices):
            columns = [self._columns[index][0] for index in feature_indices]
            xp = get_namespace(evaluator.raw_rows)
            return xp.astype(evaluator.raw_rows.T[columns], xp.float64)
        keys = np.empty((len(feature_indices), len(self._batch.rows)))
        for feature_keys, index in zip(keys, feature_indices, strict=True):
            feature_keys[:] = self._compute_feature_keys(index)
        return to_device(keys, evaluator.baseline_predictions)

    def _compute_feature_keys(self, feature_index: int) -> Array:
        if not self._is_ordered[feature_index]:
            replacement = FeatureReplacement(feature_index, self._reference_pairs)
            predictions = self._batch.evaluator.predict_perturbed(replacement)
            return project_predictions(to_host(predictions))
        column_index = self._columns[feature_index][0]
        if self._dense_columns is None:
            return to_float_array(self._table.get_column(column_index))
        return np.asarray(self._dense_columns[column_index])

    @lazy_property
    def _table(self) -> Table:
        return self._batch.rows.table.subset(self._batch.rows.row_indices)

    @lazy_property
    def _dense_columns(self) -> Array | None:
        if self._table.is_sparse or not self._table.is_numeric:
            return None
        values = self._table.to_numeric_array()
        columns = np.empty(values.shape[::-1], values.dtype)
        for start in range(0, len(values), _TRANSPOSED_ROW_COUNT):  # in blocks that fit the cache
            rows = slice(start, start + _TRANSPOSED_ROW_COUNT)
            columns[:, rows] = values[rows].T
        return columns

    @lazy_property
    def _reference_pairs(self) -> RowPairs:
        """Pair the row whose prediction is nearest to the mean with every donor."""
        predictions = to_host(self._batch.evaluator.baseline_predictions)
        distances = np.square(predictions - predictions.mean(axis=0)).sum(axis=1)
        return RowPairs(distances.argmin(keepdims=True), np.arange(len(predictions))[None])
