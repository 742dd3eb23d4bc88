"""The estimator that permutation and conditional importance share."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from weighin.core.arrays import IntArray
from weighin.methods.diagnostics import check_score_validity, diagnose_negative_values
from weighin.methods.perturbation.loss_change_jobs import ReplacerFactory, accumulate_loss_changes
from weighin.methods.perturbation.pair_estimator import (
    ItemEstimates,
    PairEstimator,
    compute_unit_fractions,
)
from weighin.methods.perturbation.sort_keys import compute_feature_row_cost, flag_ordered_features
from weighin.methods.perturbation.stages import RowCost
from weighin.methods.result_builder import build_scored_importance
from weighin.preparation.context import AnalysisContext
from weighin.results.types.importance import Importance
from weighin.stats.accumulators import BaselineAccumulator, PairStatistics
from weighin.stats.intervals import Estimate
from weighin.stats.pair_estimates import divide_by_weights, estimate_from_pairs


@dataclass(eq=False)
class LossEstimator(PairEstimator):
    """Estimates how much the metric worsens when `create_replacer` replaces each feature."""

    context: AnalysisContext
    method: str
    label: str
    create_replacer: ReplacerFactory
    features_per_task: int | None = None  # by default, as many as fit in the processor's cache

    def __post_init__(self) -> None:
        self.item_count = len(self.context.features)
        self.default_repeat_count = self.context.repeat_count

    @cached_property
    def _is_ordered(self) -> list[bool]:
        return flag_ordered_features(self.context.sample.table, self.context.features)

    def compute_row_cost(self, item_indices: IntArray) -> RowCost:
        return compute_feature_row_cost(self._is_ordered, item_indices)

    def accumulate(
        self, context: AnalysisContext, repeat_count: int, item_indices: IntArray
    ) -> PairStatistics:
        return accumulate_loss_changes(
            context,
            label=self.label,
            create_replacer=self.create_replacer,
            repeat_count=repeat_count,
            feature_indices=item_indices.tolist(),
            is_ordered=self._is_ordered,
            features_per_task=self.features_per_task,
        )

    def estimate_segment(
        self, statistics: PairStatistics, segment_index: int, repeat_count: int
    ) -> ItemEstimates:
        segment, objective = statistics.get_segment(segment_index), self.context.require_objective()
        weights, changes = segment.pair_weights, segment.sums[0]
        unit_fractions = compute_unit_fractions(segment, segment_index)
        factor = self.context.standard_error_factor
        estimates = [
            estimate_from_pairs(sums, weights, repeat_count, unit_fractions, factor)
            for sums in segment.sums
        ]
        p_values = np.max([estimate.p_values for estimate in estimates], axis=0)
        by_output = None
        if len(weights.by_output) == len(objective.output_names) and objective.focus_class is None:
            scales = 1 if objective.output_scales is None else objective.output_scales
            by_output = divide_by_weights(changes.by_output, weights.by_output * scales)
        class_counts = segment.baseline.true_class_counts
        needs_classes = objective.metric.min_class_count and len(class_counts) > 1
        if by_output is not None and needs_classes and len(class_counts) == by_output.shape[1]:
            by_output[:, class_counts == 0] = np.nan  # the metric is undefined for an absent class
        return ItemEstimates(
            replace(estimates[0], p_values=p_values),
            np.sqrt(changes.monte_carlo_variance) / weights.total,
            by_output,
            divide_by_weights(changes.by_fold, weights.by_fold),
        )

    def has_valid_intervals(self, estimate: Estimate, baseline: BaselineAccumulator) -> bool:
        is_valid = check_score_validity(self.context, baseline, estimate) is None
        return is_valid and super().has_valid_intervals(estimate, baseline)

    def build_segment(
        self, context: AnalysisContext, items: ItemEstimates, baseline: BaselineAccumulator
    ) -> Importance:
        objective, estimate = context.require_objective(), items.estimate
        names = (
            context.output_spec.output_names if items.by_output is None else objective.output_names
        )
        return build_scored_importance(
            context,
            self.method,
            estimate,
            baseline,
            diagnose_negative_values(context, estimate, baseline),
            shuffled=baseline.score + objective.metric.loss_sign * estimate.values,
            by_output=items.by_output,
            outputs=names,
            by_model=items.by_model,
        )
