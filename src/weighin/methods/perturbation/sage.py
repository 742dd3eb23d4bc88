"""SAGE: Shapley values of the model's loss (Covert, Lundberg and Lee, 2020)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.errors import WeighinError
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.partial_results import attach_partial_result, pop_partial_statistics
from weighin.core.seeding import RandomState
from weighin.execution.driver import accumulate_statistics
from weighin.methods.perturbation.sage_jobs import (
    SAGE_BATCH_ROW_COUNT,
    ConstantScoreJob,
    ContributionAccumulator,
    MeanPredictionJob,
)
from weighin.methods.perturbation.sage_sampling import (
    count_min_predictions,
    limit_rows,
    sample_contributions,
)
from weighin.methods.result_builder import (
    build_scored_importance,
    build_segmented_importance,
    include_member_values,
)
from weighin.metrics.base import RowwiseMetric
from weighin.preparation.argument_types import (
    ColumnSelection,
    Device,
    FeatureGroups,
    InputData,
    ModelLike,
    Preprocessor,
    RowValues,
    Scoring,
)
from weighin.preparation.budget import require_predictions
from weighin.preparation.context import AnalysisContext
from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_context
from weighin.preparation.public import public_api
from weighin.results.types.importance import Importance
from weighin.stats.accumulators import BaselineAccumulator
from weighin.stats.intervals import estimate_from_influence


@public_api
def sage(
    model: ModelLike,
    X: InputData,
    y: RowValues | None = None,
    *,
    budget: int | None = None,
    timeout: float | None = None,
    tolerance: float | None = None,
    top_k: int | None = None,
    scoring: Scoring | None = None,
    greater_is_better: bool | None = None,
    sample_weight: RowValues | None = None,
    groups: RowValues | None = None,
    time: RowValues | None = None,
    by: RowValues | None = None,
    feature_names: Sequence[str] | None = None,
    feature_groups: FeatureGroups | None = None,
    feature_axis: int | None = None,
    lags: bool = False,
    padding: float | bool | None = None,
    categorical: ColumnSelection = None,
    preprocess: Preprocessor | None = None,
    probes: ColumnSelection = None,
    output: int | str | None = None,
    output_kind: str | None = None,
    batch_size: int | None = None,
    device: Device | None = None,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Importance:
    """Compute SAGE values, which sum to the model's improvement over the constant baseline.

    Parameters
    ----------
    tolerance : float, default 0.02
        Sampling stops when every Monte Carlo error is below this fraction of the values' range.
    budget : int, optional
        The most rows that the model may predict, checks included. A small budget also scores fewer
        rows. Without one, sampling stops after about 500 million predictions, or 10 million for a
        model that runs in its own framework.
    top_k : int, optional
        Sampling also stops when the `top_k` greatest values are separated from the others.

    Returns
    -------
    Importance
        Each feature's contribution to the improvement, with `low` and `high`.

    Examples
    --------
    >>> import numpy as np, weighin as wi
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> model = wi.Network.from_weights([[2.0, -1.0, 0.0]])
    >>> wi.sage(model, X, 2 * X[:, 0] - X[:, 1]).values.round().tolist()
    [4.0, 1.0, 0.0]
    """
    options = Options.from_arguments(locals())
    return estimate_sage(prepare_context(model, X, y, options))


def count_min_predictions_sage(context: AnalysisContext) -> int:
    """Bound the cost of the smallest estimate, without the values of ensemble members."""
    return count_min_predictions(context)


@include_member_values
def estimate_sage(context: AnalysisContext) -> Importance:
    metric = context.require_objective().metric
    if not isinstance(metric, RowwiseMetric) or not metric.is_row_mean:
        raise WeighinError(
            f"SAGE requires a metric that is a mean over rows, which {metric.name} is not. Omit "
            f"{format_option('scoring')}.",
            code="metric_not_rowwise",
        )
    require_predictions(count_min_predictions_sage(context))
    context, rows = limit_rows(context)
    baseline, mean_prediction, is_constant = _score_against_mean_prediction(context)
    if is_constant:
        zeros = np.zeros((len(rows), len(context.features)))
        return _build_result(context, baseline, ContributionAccumulator.from_rows(rows, zeros), [])

    def build_partial_result(error: BaseException) -> Importance | None:
        contributions = pop_partial_statistics(error)
        return (
            None if contributions is None else _build_result(context, baseline, contributions, [])
        )

    with attach_partial_result(build_partial_result):
        contributions, notes = sample_contributions(context, rows, mean_prediction)
    return _build_result(context, baseline, contributions, notes)


def _build_result(
    context: AnalysisContext,
    baseline: BaselineAccumulator,
    contributions: ContributionAccumulator,
    notes: list[Note],
) -> Importance:
    metric = context.require_objective().metric

    def build_segment(index: int) -> Importance:
        scores, segment = baseline.get_segment(index), contributions.get_segment(index)
        values = segment.adjust_to_total(metric.loss_sign * (scores.constant_score - scores.score))
        estimate = estimate_from_influence(
            values,
            segment.sums.influence,
            segment.sums.unit_fractions,
            context.standard_error_factor,
        )
        # A small budget may leave few sampled rows or groups.
        scores = replace(scores, unit_weights=segment.sums.unit_weights)
        return build_scored_importance(context, "sage", estimate, scores, notes)

    sampled_weights = contributions.sums.unit_weights.sum(axis=1)
    return build_segmented_importance(context, build_segment, baseline.row_count, sampled_weights)


def _score_against_mean_prediction(
    context: AnalysisContext,
) -> tuple[BaselineAccumulator, FloatArray, bool]:
    """Return the scores, the mean prediction, and whether all predictions are equal."""
    objective = context.require_objective()
    mean_job = MeanPredictionJob(
        label="Scoring",
        link=objective.link,
        batch_row_count=SAGE_BATCH_ROW_COUNT,
        objective=objective,
        constant_prediction=context.constant_prediction,
    )
    summary = accumulate_statistics(mean_job, context.executor)
    mean_prediction = summary.weighted_sum / summary.total_weight
    constant_job = ConstantScoreJob(
        label="Scoring",
        link=objective.link,
        batch_row_count=16 * SAGE_BATCH_ROW_COUNT,
        objective=objective,
        constant_prediction=mean_prediction,
    )
    constant_scores = accumulate_statistics(constant_job, context.executor).weighted_scores
    baseline = replace(summary.baseline, weighted_constant_score=constant_scores)
    return baseline, mean_prediction, summary.total_range == 0
