"""Weighted means of predictions, or of their differences, in the bins of a feature's grid."""

from dataclasses import dataclass

import numpy as np

from weighin.core.arrays import (
    DeviceArray,
    FloatArray,
    IntArray,
    get_namespace,
    sum_by_index,
    to_device,
    to_host,
)
from weighin.data.row_batch import RowBatch
from weighin.evaluation.reducers.base import PredictionReducer
from weighin.stats.accumulators import Accumulator


@dataclass(frozen=True, eq=False)
class BinnedAccumulator(Accumulator):
    """Sums for each bin and each replicate, a disjoint subset of the rows for error estimation."""

    weights: FloatArray  # (segment, replicate, bin)
    sums: FloatArray  # (segment, replicate, bin, output)


class BinnedMean(PredictionReducer[BinnedAccumulator]):
    """Sum the predictions when every row has one donor per bin, in the order of the bins."""

    def __init__(self, batch: RowBatch, replicates: IntArray, replicate_count: int) -> None:
        is_member = np.arange(replicate_count)[:, None] == replicates
        self._row_weights = is_member * batch.effective_weights  # (replicate, row)
        self._segment_rows = [np.flatnonzero(mask) for mask in batch.segment_masks]

    def reduce_predictions(self, predictions: DeviceArray) -> BinnedAccumulator:
        shape = (predictions.shape[1], self._row_weights.shape[1], -1)
        by_row = get_namespace(predictions).reshape(predictions.T, shape)
        segments = [
            _sum_weighted_rows(self._row_weights[:, rows], by_row[:, to_device(rows, by_row)])
            for rows in self._segment_rows
        ]
        overall = _sum_weighted_rows(self._row_weights, by_row)
        return BinnedAccumulator.stack([overall, *segments], axis=0)


def _sum_weighted_rows(row_weights: FloatArray, by_row: DeviceArray) -> BinnedAccumulator:
    """Sum `by_row`, of shape (output, row, bin), with weights of shape (replicate, row)."""
    sums = to_host(to_device(row_weights, by_row) @ by_row)
    weights = row_weights.sum(axis=1, keepdims=True) * np.ones(by_row.shape[2])
    return BinnedAccumulator(weights, np.moveaxis(sums, 0, -1))


@dataclass(frozen=True, eq=False, kw_only=True)
class BinnedDifference(PredictionReducer[BinnedAccumulator]):
    """Sum `f(upper) - f(lower)` when every row has two donors, at the edges of its own bin."""

    batch: RowBatch  # the perturbed rows
    bins: IntArray
    bin_count: int
    replicates: IntArray
    replicate_count: int

    def reduce_predictions(self, predictions: DeviceArray) -> BinnedAccumulator:
        differences = predictions.T[:, 1::2] - predictions.T[:, ::2]
        weights = self.batch.effective_weights
        if self.batch.weights is not None:
            differences = differences * to_device(weights, differences)
        shape = (1, self.replicate_count, self.bin_count)
        indices = self.replicates.astype(np.intp) * self.bin_count + self.bins
        overall = _sum_by_flat_index(indices, weights, differences, shape)
        if self.batch.segments is None:
            return overall
        # Index 0 of the segment axis first receives the rows without a segment, whose code is -1.
        indices = (self.batch.segments.astype(np.intp) + 1) * overall.weights.size + indices
        shape = (1 + self.batch.segment_count, *shape[1:])
        segments = _sum_by_flat_index(indices, weights, differences, shape)
        segments.weights[0], segments.sums[0] = overall.weights[0], overall.sums[0]
        return segments


def _sum_by_flat_index(
    indices: IntArray, weights: FloatArray, by_output: DeviceArray, shape: tuple[int, ...]
) -> BinnedAccumulator:
    size, device_indices = int(np.prod(shape)), to_device(indices, by_output)
    sums = [to_host(sum_by_index(device_indices, values, size)) for values in by_output]
    return BinnedAccumulator(
        sum_by_index(indices, weights, size).reshape(shape),
        np.column_stack(sums).reshape(*shape, -1),
    )
