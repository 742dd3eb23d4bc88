"""Metrics that are composed of others: rescaled, over several heads, or over sequence steps."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from weighin.core.arrays import Array, DeviceArray, FloatArray, get_namespace, to_device
from weighin.metrics.base import Metric, OpaqueMetric, RowwiseMetric, ScoreFunction


@dataclass(frozen=True, eq=False, kw_only=True)
class _CompositeMetric(RowwiseMetric):
    components: tuple[RowwiseMetric, ...]

    @property
    def is_row_mean(self) -> bool:
        return all(metric.is_row_mean for metric in self.components)

    @property
    def requires_host(self) -> bool:
        return any(metric.requires_host for metric in self.components)


@dataclass(frozen=True, eq=False, kw_only=True)
class RescaledMetric(_CompositeMetric):
    scales: FloatArray  # one factor per term

    def compute_terms(
        self, y_true: DeviceArray, predictions: DeviceArray, weights: DeviceArray | None
    ) -> DeviceArray:
        terms = self.components[0].compute_terms(y_true, predictions, weights)
        return terms * to_device(self.scales, terms)


@dataclass(frozen=True, eq=False, kw_only=True)
class MultiHeadMetric(_CompositeMetric):
    """Has one component and one term per head."""

    column_ranges: tuple[tuple[int, int], ...]

    def compute_terms(
        self, y_true: DeviceArray, predictions: DeviceArray, weights: DeviceArray | None
    ) -> DeviceArray:
        xp, head_terms = get_namespace(predictions), []
        for metric, (start, stop) in zip(self.components, self.column_ranges, strict=True):
            terms = metric.compute_terms(y_true[:, start:stop], predictions[:, start:stop], weights)
            head_terms.append(xp.mean(terms, axis=1))
        return xp.stack(head_terms).T


@dataclass(frozen=True, eq=False, kw_only=True)
class SequenceMetric(_CompositeMetric):
    """Averages over the steps of a sequence, except padded steps, where `y_true` is NaN."""

    step_count: int
    unpadded_fraction: float  # of all steps

    def compute_terms(
        self, y_true: DeviceArray, predictions: DeviceArray, weights: DeviceArray | None
    ) -> DeviceArray:
        xp = get_namespace(y_true)
        steps = _split_steps(y_true, predictions, weights, self.step_count)
        terms = self.components[0].compute_terms(*steps) * (steps.weights > 0)[:, None]
        terms = xp.reshape(terms, (y_true.shape[0], self.step_count, -1))
        return xp.mean(terms, axis=1) / self.unpadded_fraction


@dataclass(frozen=True, eq=False)
class _SequenceScoreFunction:
    """Calls `score_function` with one row for each unpadded step."""

    score_function: ScoreFunction
    step_count: int

    def __call__(
        self, y_true: FloatArray, predictions: FloatArray, weights: FloatArray | None
    ) -> float | Array:
        steps = _split_steps(y_true, predictions, weights, self.step_count)
        is_scored = steps.weights > 0
        step_weights = None if weights is None else steps.weights[is_scored]
        return self.score_function(
            steps.y_true[is_scored], steps.predictions[is_scored], step_weights
        )


def rescale_metric(metric: RowwiseMetric, name: str, scales: FloatArray) -> RowwiseMetric:
    rescaled = RescaledMetric(components=(metric,), scales=scales, **_get_shared_fields(metric))
    return replace(rescaled, name=name)


def combine_head_metrics(metrics: Sequence[RowwiseMetric], widths: Sequence[int]) -> RowwiseMetric:
    """Combine one metric per head. `widths` counts the columns of each head in `y_true`."""
    return MultiHeadMetric(
        components=tuple(metrics),
        column_ranges=tuple(pairwise(accumulate(widths, initial=0))),
        **_get_shared_fields(metrics[0]),
    )


def average_over_steps(metric: Metric, step_count: int, unpadded_fraction: float) -> Metric:
    if isinstance(metric, OpaqueMetric):
        score_function = _SequenceScoreFunction(metric.score_function, step_count)
        return replace(metric, score_function=score_function)
    assert isinstance(metric, RowwiseMetric)
    return SequenceMetric(
        components=(metric,),
        step_count=step_count,
        unpadded_fraction=unpadded_fraction,
        **_get_shared_fields(metric),
    )


def _get_shared_fields(metric: Metric) -> dict[str, Any]:
    return {field.name: getattr(metric, field.name) for field in fields(Metric)}


class _StepRows(NamedTuple):
    y_true: DeviceArray
    predictions: DeviceArray
    weights: DeviceArray  # 0 at padded steps


def _split_steps(
    y_true: DeviceArray, predictions: DeviceArray, weights: DeviceArray | None, step_count: int
) -> _StepRows:
    xp = get_namespace(y_true)
    y_true = xp.reshape(y_true, (y_true.shape[0] * step_count, -1))
    predictions = xp.reshape(predictions, (predictions.shape[0] * step_count, -1))
    is_missing = xp.isnan(y_true)
    step_weights = xp.astype(~is_missing[:, 0], xp.float64)
    if weights is not None:
        step_weights = step_weights * xp.repeat(weights, step_count)
    return _StepRows(xp.where(is_missing, 0.0, y_true), predictions, step_weights)
