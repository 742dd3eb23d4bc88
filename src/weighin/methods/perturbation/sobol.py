"""Sobol total-effect indices: the fraction of the prediction variance that involves a feature."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from weighin.core.arrays import FloatArray, IntArray, to_device, to_host
from weighin.core.notes import Note
from weighin.core.seeding import RandomState
from weighin.evaluation.reducers.baseline import summarize_rows
from weighin.evaluation.reducers.squared_difference import SquaredDifference, SquareSummation
from weighin.execution.driver import accumulate_statistics
from weighin.execution.jobs import BatchPlan, LoadedBatch, Round
from weighin.methods.perturbation.pair_estimator import (
    ItemEstimates,
    PairEstimator,
    compute_unit_fractions,
    count_auxiliary_rows,
    estimate_in_stages,
)
from weighin.methods.perturbation.pair_jobs import (
    FeatureJob,
    choose_batch_row_count,
    plan_pair_tasks,
)
from weighin.methods.perturbation.sort_keys import (
    compute_feature_row_cost,
    flag_ordered_features,
    project_predictions,
)
from weighin.methods.perturbation.stages import MIN_ROW_COUNT, RowCost
from weighin.methods.result_builder import build_descriptive_importance, include_member_values
from weighin.preparation.argument_types import (
    ColumnSelection,
    Device,
    FeatureGroups,
    InputData,
    ModelLike,
    Preprocessor,
    RowValues,
)
from weighin.preparation.budget import require_predictions
from weighin.preparation.context import AnalysisContext
from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_unscored_context
from weighin.preparation.public import public_api
from weighin.results.types.importance import Importance
from weighin.stats.accumulators import BaselineAccumulator, PairAccumulator, PairStatistics
from weighin.stats.intervals import estimate_from_influence
from weighin.stats.pair_estimates import compute_pair_influence, divide_by_weights
from weighin.stats.weighted import compute_weighted_std

_SCALE_ROW_COUNT = 2000


@public_api
def sobol(
    model: ModelLike,
    X: InputData,
    *,
    n_repeats: int | None = None,
    budget: int | None = None,
    timeout: float | None = None,
    tolerance: float | None = None,
    top_k: int | None = None,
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
    """Compute Sobol total-effect indices with 95% confidence intervals, without targets.

    An interaction counts for every feature in it, so the indices may sum to more than 1.

    Parameters
    ----------

    Returns
    -------
    Importance
        Each feature's fraction of the prediction variance, with `low` and `high`.

    Examples
    --------
    >>> import numpy as np, weighin as wi
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> wi.sobol(wi.Network.from_weights([[2.0, -1.0, 0.0]]), X).values.round(1).tolist()
    [0.8, 0.2, 0.0]
    """
    return estimate_sobol(prepare_unscored_context(model, X, Options.from_arguments(locals())))


@include_member_values
def estimate_sobol(context: AnalysisContext) -> Importance:
    require_predictions(count_min_predictions_sobol(context))
    context.get_cached(_compute_output_scales)  # so that the stages plan with the remaining budget
    return estimate_in_stages(_SobolEstimator(context))


def count_min_predictions_sobol(context: AnalysisContext) -> int:
    scale_count = context.backend.model_count * MIN_ROW_COUNT
    return _SobolEstimator(context).count_min_predictions() + scale_count


@dataclass(frozen=True, eq=False, kw_only=True)
class _SobolJob(FeatureJob[PairStatistics]):
    """Replaces the whole row, which measures twice the variance, and then each feature."""

    output_scales: FloatArray | None

    def plan_batch(self, batch: LoadedBatch, round_: Round) -> BatchPlan[Any, PairStatistics]:
        replacer, baseline = (
            self.create_marginal_replacer(batch),
            batch.evaluator.baseline_predictions,
        )
        summation = SquareSummation(replacer.sampler, baseline, self.fold_count)
        reducer = SquaredDifference(summation, self.output_scales)

        def replace_row() -> tuple[PairAccumulator]:
            keys = to_device(project_predictions(to_host(baseline))[None], baseline)
            donors = replacer.sampler.draw_donors(keys)
            return (reducer.reduce_pairs(baseline[donors.reshape(-1)], donors),)

        by_task = self.split_features(batch)
        tasks = [partial(replacer.reduce_features, indices, reducer) for indices in by_task]
        tasks.insert(0, partial(replace_row))
        return plan_pair_tasks(tasks, summarize_rows(batch.rows), summation.pair_weights)


class _SobolEstimator(PairEstimator):
    def __init__(self, context: AnalysisContext) -> None:
        self.context, self.item_count = context, len(context.features)
        self.default_repeat_count = context.repeat_count
        self._is_ordered = flag_ordered_features(context.sample.table, context.features)

    def compute_row_cost(self, item_indices: IntArray) -> RowCost:
        return compute_feature_row_cost(self._is_ordered, item_indices)

    def accumulate(
        self, context: AnalysisContext, repeat_count: int, item_indices: IntArray
    ) -> PairStatistics:
        output_count = len(context.output_spec.output_names)
        job = _SobolJob(
            label="Permuting",
            link=context.output_spec.link,
            batch_row_count=choose_batch_row_count(context, repeat_count * output_count),
            predictions_per_row=len(item_indices) * repeat_count,
            tasks_per_batch=len(item_indices) + 1,
            repeat_count=repeat_count,
            fold_count=context.fold_count,
            features=context.features,
            feature_indices=item_indices.tolist(),
            is_ordered=self._is_ordered,
            output_scales=self.context.get_cached(_compute_output_scales),
        )
        return accumulate_statistics(job, context.executor)

    def estimate_segment(
        self, statistics: PairStatistics, segment_index: int, repeat_count: int
    ) -> ItemEstimates:
        # The effect of replacing whole rows, over all rows, is the denominator in every segment.
        overall, segment = statistics.get_segment(0), statistics.get_segment(segment_index)
        whole_rows = overall.sums[0].take_features(np.zeros(1, int))
        total, total_influence = compute_pair_influence(
            whole_rows, overall.pair_weights, repeat_count
        )
        sums, weights = segment.sums[0].take_features(slice(1, None)), segment.pair_weights
        mean_squares, influence = compute_pair_influence(sums, weights, repeat_count)
        denominator = total[0] or np.nan
        indices = mean_squares / denominator
        # The delta method for a ratio.
        influence = (influence - indices[:, None] * total_influence) / denominator
        unit_fractions = compute_unit_fractions(segment, segment_index)
        output_totals = whole_rows.by_output[0] * weights.total / overall.pair_weights.total
        return ItemEstimates(
            estimate_from_influence(
                indices, influence, unit_fractions, self.context.standard_error_factor
            ),
            np.sqrt(sums.monte_carlo_variance) / weights.total / denominator,
            divide_by_weights(sums.by_output, output_totals),
            divide_by_weights(sums.by_fold, weights.by_fold * denominator),
        )

    def build_segment(
        self, context: AnalysisContext, items: ItemEstimates, baseline: BaselineAccumulator
    ) -> Importance:
        is_constant = np.isnan(items.estimate.values).all()
        message = (
            "The fractions of the variance are undefined, because the predictions are constant."
        )
        output_count = 1 if items.by_output is None else items.by_output.shape[1]
        return build_descriptive_importance(
            context,
            "sobol",
            items.estimate,
            baseline.unit_weights,
            [Note(message, code="constant_predictions")] if is_constant else [],
            by_model=items.by_model,
            by_output=items.by_output,
            outputs=context.output_spec.get_output_names(output_count),
            scale=context.output_spec.scale_name,
        )


def _compute_output_scales(context: AnalysisContext) -> FloatArray | None:
    """Standardize regression outputs, which may have different units."""
    spec = context.output_spec
    if spec.is_classification or len(spec.output_names) == 1:
        return None
    rows = context.draw_subsample("scale", count_auxiliary_rows(context, _SCALE_ROW_COUNT))
    predictions = context.predict(rows)
    stds = compute_weighted_std(predictions, rows.weights)
    is_varying = stds > 1e-9 * np.abs(predictions).max(axis=0)
    return np.asarray(1 / np.where(is_varying, stds, stds.max() or 1.0))
