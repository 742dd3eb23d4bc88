"""Statistics of the unperturbed rows of a batch."""

import numpy as np

from weighin.core.arrays import FloatArray, IntArray
from weighin.data.row_batch import RowBatch
from weighin.data.sampling_units import MAX_UNIT_COUNT
from weighin.metrics.objective import Objective
from weighin.stats.accumulators import BaselineAccumulator

_NO_CLASSES: IntArray = np.zeros(0, int)


def summarize_baseline(
    objective: Objective, batch: RowBatch, predictions: FloatArray, constant_prediction: FloatArray
) -> BaselineAccumulator:
    """Score the model and the constant baseline on all rows of `batch`, and on each segment."""

    def summarize(rows: RowBatch, row_predictions: FloatArray) -> BaselineAccumulator:
        weights = objective.get_row_weights(rows)
        return BaselineAccumulator(
            total_weight=len(rows) if weights is None else float(weights.sum()),
            weighted_score=objective.compute_weighted_score(rows, row_predictions),
            weighted_constant_score=objective.compute_weighted_score(rows, constant_prediction),
            row_count=len(rows),
            unit_weights=_sum_unit_weights(rows),
            true_class_counts=objective.count_classes(rows.y_true),
            predicted_class_counts=objective.count_classes(row_predictions),
        )

    segments = (summarize(batch.take(mask), predictions[mask]) for mask in batch.segment_masks)
    return BaselineAccumulator.stack([summarize(batch, predictions), *segments], axis=0)


def summarize_rows(batch: RowBatch) -> BaselineAccumulator:
    """Count the rows and weights of `batch`, for methods that have no targets to score."""

    def summarize(rows: RowBatch) -> BaselineAccumulator:
        unit_weights = _sum_unit_weights(rows)
        return BaselineAccumulator(
            unit_weights.sum(), 0.0, 0.0, len(rows), unit_weights, _NO_CLASSES, _NO_CLASSES
        )

    segments = (summarize(batch.take(mask)) for mask in batch.segment_masks)
    return BaselineAccumulator.stack([summarize(batch), *segments], axis=0)


def _sum_unit_weights(rows: RowBatch) -> FloatArray:
    return np.bincount(rows.sampling_units, rows.weights, MAX_UNIT_COUNT)
