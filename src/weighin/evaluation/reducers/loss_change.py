"""The change in a metric between unperturbed and perturbed predictions."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from weighin.core.arrays import DeviceArray, FloatArray, get_namespace, to_device, to_host
from weighin.data.row_batch import RowBatch
from weighin.evaluation.donors import PairWeights
from weighin.evaluation.reducers.base import PairReducer, repeat_rows
from weighin.evaluation.reducers.jackknife import JackknifeScoreChange
from weighin.evaluation.reducers.pair_summation import PairSummation, TermChange
from weighin.metrics.base import Metric, RowwiseMetric
from weighin.metrics.builtin import REGRESSION_METRICS, BuiltinMetric, MetricKind
from weighin.metrics.objective import Objective
from weighin.stats.accumulators import PairAccumulator, UnboundedLossAccumulator
from weighin.stats.intervals import STORED_UNIT_COUNT
from weighin.stats.robust_loss import bound_losses, compute_loss_scales

_SCALE_ROW_COUNT = 2048
_UNBOUNDED_KINDS = frozenset(
    {MetricKind.SQUARED_ERROR, MetricKind.ABSOLUTE_ERROR, MetricKind.POISSON_DEVIANCE}
)


def select_unbounded_loss(metric: Metric) -> RowwiseMetric | None:
    """Return the per-row loss behind `metric`, unless it has none that can have a heavy tail."""
    if not isinstance(metric, BuiltinMetric):
        is_loss = isinstance(metric, RowwiseMetric) and metric.is_row_mean
        return cast(RowwiseMetric, metric) if is_loss and not metric.is_discrete else None
    if metric.kind in (MetricKind.R2, MetricKind.RMSE):
        return REGRESSION_METRICS["neg_mean_squared_error"]
    return metric if metric.kind in _UNBOUNDED_KINDS else None


class LossChange(PairReducer[PairAccumulator]):
    """Sum how much worse the metric is for each pair. Positive always means worse."""

    def __init__(
        self,
        objective: Objective,
        batch: RowBatch,
        baseline_predictions: DeviceArray,
        segment_weights: Sequence[PairWeights],
        fold_count: int,
    ) -> None:
        metric, repeat_count = objective.metric, segment_weights[0].repeat_count
        self._requires_host = metric.requires_host
        if metric.requires_host:
            baseline_predictions = to_host(baseline_predictions)
        y_true = repeat_rows(to_device(batch.y_true, baseline_predictions), repeat_count)
        baseline = repeat_rows(baseline_predictions, repeat_count)
        summations = [
            PairSummation.create(batch, weights, fold_count, objective.is_by_class)
            for weights in segment_weights
        ]
        self._changes: Sequence[_RowwiseScoreChange | JackknifeScoreChange]
        if not isinstance(metric, RowwiseMetric):
            self._changes = [JackknifeScoreChange(metric, s, y_true, baseline) for s in summations]
        elif metric.is_row_mean:  # all segments share the terms
            self._changes = [_RowwiseScoreChange(metric, summations, y_true, baseline)]
        else:
            self._changes = [_RowwiseScoreChange(metric, [s], y_true, baseline) for s in summations]
        self.pair_weights = PairAccumulator.stack(
            [weights for change in self._changes for weights in change.pair_weights], axis=0
        )

    def reduce_pairs(self, predictions: DeviceArray, donors: DeviceArray) -> PairAccumulator:
        if self._requires_host:
            predictions, donors = to_host(predictions), to_host(donors)
        by_segment = [
            sums for change in self._changes for sums in change.sum_changes(predictions, donors)
        ]
        return PairAccumulator.stack(by_segment, axis=0)


class _RowwiseScoreChange:
    """Sums the changes in a metric's terms for one or several segments."""

    def __init__(
        self,
        metric: RowwiseMetric,
        summations: Sequence[PairSummation],
        y_true: DeviceArray,
        baseline_predictions: DeviceArray,
    ) -> None:
        self._metric, self._summations, self._y_true = metric, summations, y_true
        weights = summations[0].weights.by_pair
        # A metric cannot normalize weights that are all 0. The summation then zeroes its terms.
        self._weights = None
        if weights is not None and weights.any():
            self._weights = summations[0].load_array(weights, y_true)
        terms = self._compute_terms(metric, baseline_predictions)
        self._change = TermChange(terms, metric.loss_sign)
        self.pair_weights = [summation.sum_weights(terms.shape[0]) for summation in summations]
        self._loss = select_unbounded_loss(metric)
        if self._loss is not None:
            losses = self._compute_losses(baseline_predictions, terms)
            preview = losses[..., :: summations[0].weights.repeat_count][..., :_SCALE_ROW_COUNT]
            row_losses = to_host(preview)
            scales = to_device(compute_loss_scales(row_losses), losses)
            self._bounded_change = TermChange(
                bound_losses(losses, scales), self._loss.loss_sign, scales
            )
            self._test_summations = [s.with_pooled_units(STORED_UNIT_COUNT) for s in summations]

    def sum_changes(self, predictions: DeviceArray, donors: DeviceArray) -> list[PairAccumulator]:
        terms = self._compute_terms(self._metric, predictions)
        by_segment = [s.sum_terms(terms, donors, self._change) for s in self._summations]
        if self._loss is None:
            return by_segment
        losses = self._compute_losses(predictions, terms)
        bounded = (s.sum_terms(losses, donors, self._bounded_change) for s in self._test_summations)
        return [
            UnboundedLossAccumulator(**vars(sums), bounded=bounded_sums)
            for sums, bounded_sums in zip(by_segment, bounded, strict=True)
        ]

    def _compute_losses(self, predictions: DeviceArray, terms: DeviceArray) -> DeviceArray:
        if self._loss is None or self._loss is self._metric:
            return terms
        return self._compute_terms(self._loss, predictions)

    def _compute_terms(self, metric: RowwiseMetric, predictions: DeviceArray) -> DeviceArray:
        """Return the terms of each feature's predictions, as (term, feature, pair)."""
        xp, pair_count = get_namespace(predictions), self._y_true.shape[0]
        starts = range(0, predictions.shape[0], pair_count)
        parts = (predictions[start : start + pair_count] for start in starts)
        by_feature = [metric.compute_terms(self._y_true, part, self._weights).T for part in parts]
        return by_feature[0][:, None] if len(by_feature) == 1 else xp.stack(by_feature, axis=1)


def compute_donor_means(
    predictions: DeviceArray, baseline_predictions: DeviceArray, donor_weights: FloatArray | None
) -> DeviceArray:
    """Average over donors, returning exactly the baseline for a row that no donor changes.

    `donor_weights` has shape (row_count, repeat_count). A row whose donors all have weight 0 keeps
    its baseline.
    """
    xp, row_count = get_namespace(predictions), baseline_predictions.shape[0]
    repeat_count = predictions.shape[0] // row_count
    deltas = predictions - repeat_rows(baseline_predictions, repeat_count)
    if donor_weights is not None:
        mean_weights = donor_weights.mean(axis=1, keepdims=True)
        relative_weights = donor_weights / np.where(mean_weights > 0, mean_weights, 1)
        deltas = deltas * to_device(relative_weights.reshape(-1, 1), predictions)
    # A matrix product is several times faster than a mean along the short axis.
    averaging = to_device(np.full(repeat_count, 1 / repeat_count), predictions)
    mean_deltas = xp.reshape(deltas.T, (-1, repeat_count)) @ averaging
    return baseline_predictions + xp.reshape(mean_deltas, (-1, row_count)).T
