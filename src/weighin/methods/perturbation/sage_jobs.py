"""The jobs and accumulators of SAGE."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np

from weighin.core.arrays import FloatArray, IntArray, to_host
from weighin.data.row_batch import RowBatch
from weighin.evaluation.perturbations import RowPairs, SequentialReplacement
from weighin.evaluation.reducers.baseline import summarize_baseline
from weighin.evaluation.reducers.marginal_loss import MarginalLoss
from weighin.execution.jobs import BatchJob, BatchPlan, LoadedBatch, Round, plan_single_task
from weighin.methods.perturbation.prediction_strata import order_by_prediction, select_quantiles
from weighin.metrics.base import RowwiseMetric
from weighin.metrics.objective import Objective
from weighin.stats.accumulators import Accumulator, BaselineAccumulator, MeanAccumulator

SAGE_BATCH_ROW_COUNT = 8192


@dataclass(frozen=True, eq=False)
class PredictionSummary(Accumulator):
    baseline: BaselineAccumulator
    weighted_sum: FloatArray
    total_weight: float
    total_range: float  # 0 only if the predictions are constant within every batch


@dataclass(frozen=True, eq=False, kw_only=True)
class MeanPredictionJob(BatchJob[PredictionSummary]):
    objective: Objective
    constant_prediction: FloatArray

    def plan_batch(self, batch: LoadedBatch, round_: Round) -> BatchPlan[Any, PredictionSummary]:
        def summarize_predictions() -> PredictionSummary:
            predictions = to_host(batch.evaluator.baseline_predictions)
            weights = batch.rows.effective_weights
            return PredictionSummary(
                summarize_baseline(
                    self.objective, batch.rows, predictions, self.constant_prediction
                ),
                weighted_sum=weights @ predictions,
                total_weight=weights.sum(),
                total_range=np.ptp(predictions, axis=0).sum(),
            )

        return plan_single_task(summarize_predictions)


@dataclass(frozen=True, eq=False)
class ScoreAccumulator(Accumulator):
    weighted_scores: FloatArray  # (segment,)


@dataclass(frozen=True, eq=False, kw_only=True)
class ConstantScoreJob(BatchJob[ScoreAccumulator]):
    objective: Objective
    constant_prediction: FloatArray

    def plan_batch(self, batch: LoadedBatch, round_: Round) -> BatchPlan[Any, ScoreAccumulator]:
        def score_constant() -> ScoreAccumulator:
            segments = (batch.rows, *map(batch.rows.take, batch.rows.segment_masks))
            scores = [
                self.objective.compute_weighted_score(rows, self.constant_prediction)
                for rows in segments
            ]
            return ScoreAccumulator(np.array(scores))

        return plan_single_task(score_constant)


@dataclass(frozen=True, eq=False)
class ContributionAccumulator(Accumulator):
    """The first and second moments of the sampled contributions of each feature."""

    sums: MeanAccumulator
    squares: FloatArray  # (segment, feature)
    products_with_total: FloatArray  # with the sum of a row's contributions
    squared_weights: Any  # (segment,)

    @classmethod
    def from_rows(cls, rows: RowBatch, contributions: FloatArray) -> Self:
        masks = np.array([np.ones(len(rows), bool), *rows.segment_masks])
        weights = masks * rows.effective_weights
        return cls(
            MeanAccumulator.from_rows(rows, contributions),
            squares=weights @ contributions**2,
            products_with_total=(weights * contributions.sum(axis=1)) @ contributions,
            squared_weights=(weights**2).sum(axis=1),
        )

    @property
    def monte_carlo_errors(self) -> FloatArray:
        weight = self.sums.total_weight or np.inf
        variances = np.maximum(self.squares / weight - self.sums.means**2, 0.0)
        return np.asarray(np.sqrt(variances * self.squared_weights) / weight)

    def compute_relative_error(self) -> float:
        """Return the largest Monte Carlo error, divided by the range of the values and 0."""
        means = self.sums.means
        value_range = means.max(initial=0.0) - means.min(initial=0.0)
        return float(self.monte_carlo_errors.max() / value_range) if value_range else 0.0

    def adjust_to_total(self, total: float) -> FloatArray:
        """Return the means, using their exactly known `total` as a control variate."""
        means = self.sums.means
        covariances = self.products_with_total / (self.sums.total_weight or np.inf)
        covariances -= means * means.sum()
        if covariances.sum() <= 0:
            return means
        return np.asarray(means + covariances / covariances.sum() * (total - means.sum()))


@dataclass(frozen=True, eq=False, kw_only=True)
class SageRound(Round):
    """A round that samples the rows from `start` to `stop` of one batch."""

    batch_index: int
    start: int
    stop: int


@dataclass(frozen=True, eq=False, kw_only=True)
class SageJob(BatchJob[ContributionAccumulator]):
    """Marginalizes a row's features in random order. Successive rounds cycle through the rows."""

    objective: Objective
    feature_count: int
    donor_count: int
    task_row_count: int
    first_row_count: int  # of round 0

    def resolve_round(self, round_: Round) -> SageRound:
        if isinstance(round_, SageRound):
            return round_
        return SageRound(batch_index=0, start=0, stop=self.first_row_count)

    def select_batches(self, batches: Sequence[RowBatch], round_: Round) -> Sequence[RowBatch]:
        return [batches[self.resolve_round(round_).batch_index]]

    def plan_batch(
        self, batch: LoadedBatch, round_: Round
    ) -> BatchPlan[Any, ContributionAccumulator]:
        round_ = self.resolve_round(round_)
        positions = np.arange(round_.start, round_.stop)
        rows = batch.rows.take(positions)
        rows = replace(rows, weights=self.objective.get_row_weights(rows))
        # Drawing for the whole round makes the result independent of `task_row_count`.
        rng = batch.create_rng("sage", round_.index)
        donors = draw_donors(batch, len(rows), self.donor_count, rng)
        order_keys = rng.random((len(rows), self.feature_count))
        starts = range(0, len(rows), self.task_row_count)
        tasks = [
            partial(
                self._sample_rows, batch, RowPairs(positions[part], donors[part]), order_keys[part]
            )
            for part in (slice(start, start + self.task_row_count) for start in starts)
        ]
        return BatchPlan(
            tasks, lambda results: ContributionAccumulator.from_rows(rows, np.vstack(results))
        )

    def _sample_rows(
        self, batch: LoadedBatch, pairs: RowPairs, order_keys: FloatArray
    ) -> FloatArray:
        metric = cast(RowwiseMetric, self.objective.metric)
        reducer = MarginalLoss(metric, batch.rows.y_true[pairs.rows])
        replacement = SequentialReplacement(np.argsort(order_keys, axis=1), pairs)
        return batch.evaluator.reduce_perturbed(replacement, reducer)


def draw_donors(
    batch: LoadedBatch, row_count: int, donor_count: int, rng: np.random.Generator
) -> IntArray:
    """Give each half of a row's donors evenly spaced quantiles of the model's prediction.

    The halves are independent, as the bias correction of `MarginalLoss` requires.
    """
    order = order_by_prediction(to_host(batch.evaluator.baseline_predictions))
    half_count = donor_count // 2
    quantiles = (rng.random((row_count, 2, half_count)) + np.arange(half_count)) / half_count
    return select_quantiles(order, batch.rows.weights, quantiles).reshape(row_count, donor_count)
