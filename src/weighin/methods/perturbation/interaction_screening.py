"""Select the features whose pairs `interactions` measures by default."""

from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from weighin.core.arrays import FloatArray, to_host
from weighin.core.notes import Note
from weighin.evaluation.perturbations import FeatureReplacement, RowPairs
from weighin.evaluation.reducers.base import PredictionGather
from weighin.evaluation.rounding import RoundingBound
from weighin.execution.driver import accumulate_statistics
from weighin.execution.jobs import BatchJob, BatchPlan, LoadedBatch, Round
from weighin.methods.perturbation.additive_scale import AdditiveScale
from weighin.methods.perturbation.pair_estimator import count_auxiliary_rows
from weighin.preparation.context import AnalysisContext
from weighin.stats.accumulators import Accumulator

_SCREENING_ROW_COUNT = 2000

type FeaturePair = tuple[int, int]


def screen_pairs(
    context: AnalysisContext, scale: AdditiveScale, max_feature_count: int
) -> tuple[list[FeaturePair], list[Note]]:
    candidates = np.flatnonzero(~context.features.probe_mask).tolist()
    if len(candidates) <= max_feature_count:
        return list(combinations(candidates, 2)), []
    job = _ScreeningJob(
        label="Screening features",
        link=scale.link,
        batch_row_count=_SCREENING_ROW_COUNT,
        predictions_per_row=len(candidates),
        tasks_per_batch=len(candidates),
        feature_indices=candidates,
        rounding=scale.rounding,
    )
    row_count = count_auxiliary_rows(context, _SCREENING_ROW_COUNT, 1 + len(candidates))
    executor = context.create_executor(context.draw_subsample("screen", row_count))
    sums = accumulate_statistics(job, executor)
    strengths = sums.weighted_squares / (sums.total_weight or np.inf)
    ranking = np.argsort(-strengths, kind="stable")
    note = Note(
        f"Pairs are measured among the {max_feature_count} of {len(candidates):,} features with "
        "the strongest interactions. No other feature has a total interaction variance above "
        f"about {strengths[ranking[max_feature_count]]:.2g}.",
        code="interactions_screened",
    )
    selected = sorted(candidates[position] for position in ranking[:max_feature_count])
    return list(combinations(selected, 2)), [note]


@dataclass(frozen=True, eq=False)
class _ScreeningAccumulator(Accumulator):
    weighted_squares: FloatArray  # (feature,)
    total_weight: float


@dataclass(frozen=True, eq=False, kw_only=True)
class _ScreeningJob(BatchJob[_ScreeningAccumulator]):
    """Estimates each feature's total effect minus its main effect, which bounds all its pairs.

    Two rows swap the feature. Without interactions, their prediction changes cancel.
    """

    feature_indices: list[int]
    rounding: RoundingBound

    def plan_batch(
        self, batch: LoadedBatch, round_: Round
    ) -> BatchPlan[Any, _ScreeningAccumulator]:
        rows, baseline = np.arange(len(batch.rows)), to_host(batch.evaluator.baseline_predictions)
        pairs = RowPairs(rows, rows[::-1, None])
        baseline_error = self.rounding.compute_error(baseline)
        weights = batch.rows.effective_weights * batch.rows.effective_weights[::-1]

        def sum_squares(feature_index: int) -> float:
            replacement = FeatureReplacement(feature_index, pairs)
            predictions = batch.evaluator.reduce_perturbed(replacement, PredictionGather())
            deltas = predictions - baseline
            error = self.rounding.compute_error(predictions) + baseline_error
            net_deltas = deltas + deltas[::-1]
            net_deltas[np.abs(net_deltas) <= error + error[::-1]] = 0
            return float(np.mean(weights @ net_deltas**2) / 4)

        tasks = [partial(sum_squares, index) for index in self.feature_indices]
        return BatchPlan(tasks, lambda sums: _ScreeningAccumulator(np.array(sums), weights.sum()))
