"""Weighted sums of per-row arrays, by segment and by sampling unit."""

import numpy as np

from weighin.core.arrays import FloatArray, IntArray, sum_by_index
from weighin.data.row_batch import RowBatch
from weighin.stats.accumulators import MeanAccumulator
from weighin.stats.intervals import STORED_UNIT_COUNT


def accumulate_means(batch: RowBatch, values: FloatArray) -> MeanAccumulator:
    """Accumulate `values`, of shape (len(batch), ...), by segment and pooled sampling unit.

    A batch of gradients has few rows and many columns. So unlike `MeanAccumulator.from_rows`, this
    pools the units as a result stores them, or the sums would be larger than the batch.
    """
    selections: list[IntArray | slice] = [slice(None), *map(np.flatnonzero, batch.segment_masks)]
    segments = [_accumulate_segment(batch, values, selection) for selection in selections]
    return MeanAccumulator.stack(segments, axis=0)


def compute_mean_influence(batch: RowBatch, values: FloatArray) -> FloatArray:
    """Compute the influence on the weighted column means, of shape (column_count, unit_count)."""
    return compute_influence(_accumulate_segment(batch, values, slice(None)))


def compute_influence(accumulator: MeanAccumulator) -> FloatArray:
    """Return the influence for one segment, or zeros if the jackknife has only one unit."""
    if np.count_nonzero(accumulator.unit_weights) < 2:
        return np.zeros((*accumulator.unit_sums.shape[1:], STORED_UNIT_COUNT))
    return accumulator.influence


def sum_by_segment(batch: RowBatch, values: FloatArray) -> FloatArray:
    """Compute the weighted sums of `values` over rows, of shape (1 + segment_count, ...)."""
    masks = np.array([np.ones(len(batch), bool), *batch.segment_masks])
    return np.asarray(np.einsum("si,i...->s...", masks * batch.effective_weights, values))


def _accumulate_segment(
    batch: RowBatch, values: FloatArray, selection: IntArray | slice
) -> MeanAccumulator:
    units = batch.sampling_units[selection] % STORED_UNIT_COUNT
    weights, values = batch.effective_weights[selection], values[selection]
    if batch.weights is not None:
        values = values * weights.reshape(-1, *[1] * (values.ndim - 1))
    unit_weights = np.bincount(units, weights, STORED_UNIT_COUNT).astype(float)
    return MeanAccumulator(len(units), unit_weights, _sum_by_unit(units, values))


def _sum_by_unit(units: IntArray, values: FloatArray) -> FloatArray:
    """Without groups, consecutive rows cycle through the units, which avoids a scatter-add."""
    if not len(units) or (np.diff(units) % STORED_UNIT_COUNT != 1).any():
        return np.asarray(sum_by_index(units, values, STORED_UNIT_COUNT))
    sums = np.zeros((STORED_UNIT_COUNT, *values.shape[1:]))
    for start in range(0, len(values), STORED_UNIT_COUNT):
        cycle = values[start : start + STORED_UNIT_COUNT]
        sums[: len(cycle)] += cycle
    return np.roll(sums, units[0], axis=0)
