"""Jobs that replace one feature at a time, and accumulate the change in the metric."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, batched
from typing import Any, NamedTuple, Protocol

import numpy as np

from weighin.core.arrays import Array, DeviceArray, FloatArray, IntArray, to_host
from weighin.core.errors import WeighinError
from weighin.core.option_names import format_option
from weighin.core.partial_results import set_partial_statistics
from weighin.evaluation.donors import DonorSampler, PairWeights
from weighin.evaluation.reducers.base import PairReducer
from weighin.evaluation.reducers.baseline import summarize_baseline
from weighin.evaluation.reducers.loss_change import LossChange
from weighin.execution.driver import accumulate_statistics
from weighin.execution.jobs import BatchPlan, LoadedBatch, Round
from weighin.execution.local_executor import run_tasks
from weighin.methods.perturbation.pair_jobs import (
    FeatureJob,
    MarginalReplacer,
    choose_batch_row_count,
    plan_pair_tasks,
)
from weighin.metrics.objective import Objective
from weighin.preparation.context import AnalysisContext
from weighin.stats.accumulators import (
    Accumulator,
    BaselineAccumulator,
    PairAccumulator,
    PairStatistics,
)

_MAX_SINGLE_BATCH_ROW_COUNT = 2**17  # for metrics that are not means, such as R2 and AUC
_GATHER_CHUNK_PREDICTION_COUNT = 2**25  # sets how many features are gathered in one pass
_MAX_GATHERED_PREDICTION_COUNT = 2**28  # per feature


class FeatureReplacer(Protocol):
    """The hook that a loss-based method specializes: how one feature of a batch is replaced."""

    def reduce_features[S](
        self, feature_indices: Sequence[int], reducer: PairReducer[S]
    ) -> tuple[S, ...]:
        """Return the estimate's statistics, then those of any tests that must also pass."""


type ReplacerFactory = Callable[[MarginalReplacer], FeatureReplacer]


def accumulate_loss_changes(
    context: AnalysisContext,
    *,
    label: str,
    create_replacer: ReplacerFactory,
    repeat_count: int,
    feature_indices: Sequence[int],
    is_ordered: list[bool],
    features_per_task: int | None,
) -> PairStatistics:
    """Accumulate the change in the metric for each feature. `create_replacer` must be picklable."""
    objective, feature_count = context.require_objective(), len(feature_indices)
    elements_per_row = repeat_count * len(context.constant_prediction)
    job = _LossChangeJob(
        label=label,
        link=objective.link,
        batch_row_count=choose_batch_row_count(context, elements_per_row),
        predictions_per_row=feature_count * repeat_count,
        tasks_per_batch=feature_count,
        repeat_count=repeat_count,
        fold_count=context.fold_count,
        features=context.features,
        feature_indices=feature_indices,
        is_ordered=is_ordered,
        features_per_task=features_per_task,
        create_replacer=create_replacer,
        objective=objective,
        constant_prediction=context.constant_prediction,
    )
    if objective.metric.is_row_mean:
        return accumulate_statistics(job, context.executor)
    if context.row_count <= _MAX_SINGLE_BATCH_ROW_COUNT and not context.executor.is_partitioned:
        job = replace(job, batch_row_count=_MAX_SINGLE_BATCH_ROW_COUNT)
        return accumulate_statistics(job, context.executor)
    return _score_gathered_predictions(context, job, context.row_count * elements_per_row)


@dataclass(frozen=True, eq=False, kw_only=True)
class _ReplacementJob[S: Accumulator](FeatureJob[S]):
    create_replacer: ReplacerFactory
    objective: Objective
    constant_prediction: FloatArray

    def create_tasks[R](
        self, marginal: MarginalReplacer, reducer: PairReducer[R]
    ) -> list[Callable[[], tuple[R, ...]]]:
        replacer, by_task = self.create_replacer(marginal), self.split_features(marginal.batch)
        return [partial(replacer.reduce_features, indices, reducer) for indices in by_task]

    def compute_weights(self, sampler: DonorSampler) -> list[PairWeights]:
        return sampler.compute_segment_weights(self.objective.get_scored_mask(sampler.batch))


class _LossChangeJob(_ReplacementJob[PairStatistics]):
    def plan_batch(self, batch: LoadedBatch, round_: Round) -> BatchPlan[Any, PairStatistics]:
        marginal, predictions = (
            self.create_marginal_replacer(batch),
            batch.evaluator.baseline_predictions,
        )
        weights = self.compute_weights(marginal.sampler)
        reducer = LossChange(self.objective, batch.rows, predictions, weights, self.fold_count)
        baseline = summarize_baseline(
            self.objective, batch.rows, to_host(predictions), self.constant_prediction
        )
        return plan_pair_tasks(self.create_tasks(marginal, reducer), baseline, reducer.pair_weights)


class _GatheredPairs(NamedTuple):
    predictions: FloatArray
    donors: IntArray


class _PairGather(PairReducer[_GatheredPairs]):
    def reduce_pairs(self, predictions: DeviceArray, donors: DeviceArray) -> _GatheredPairs:
        return _GatheredPairs(to_host(predictions), to_host(donors))


class _GatheredBatch(NamedTuple):
    row_arrays: dict[str, Array]
    baseline_predictions: FloatArray
    segment_weights: list[PairWeights]
    pairs: Sequence[tuple[_GatheredPairs, ...]]  # per feature, and per measured quantity


@dataclass(frozen=True, eq=False)
class _GatheredBatches(Accumulator):
    batches: list[_GatheredBatch]


class _GatherJob(_ReplacementJob[_GatheredBatches]):
    def plan_batch(self, batch: LoadedBatch, round_: Round) -> BatchPlan[Any, _GatheredBatches]:
        marginal = self.create_marginal_replacer(batch)
        baseline = to_host(batch.evaluator.baseline_predictions)

        def collect_pairs(pairs: Sequence[tuple[_GatheredPairs, ...]]) -> _GatheredBatches:
            weights = self.compute_weights(marginal.sampler)
            return _GatheredBatches(
                [_GatheredBatch(batch.rows.row_arrays, baseline, weights, pairs)]
            )

        return BatchPlan(self.create_tasks(marginal, _PairGather()), collect_pairs)


def _score_gathered_predictions(
    context: AnalysisContext, job: _LossChangeJob, prediction_count: int
) -> PairStatistics:
    """Compute a metric that is not a mean from the predictions of all batches at once."""
    objective = job.objective
    if prediction_count > _MAX_GATHERED_PREDICTION_COUNT:
        raise WeighinError(
            f"{objective.metric.name} requires all predictions in memory: {prediction_count:,} per "
            f"feature, and the limit is {_MAX_GATHERED_PREDICTION_COUNT:,}. Decrease "
            f"{format_option('n_repeats')}, or omit {format_option('scoring')}.",
            code="too_many_predictions",
        )
    chunk_size = max(_GATHER_CHUNK_PREDICTION_COUNT // prediction_count, 1)
    statistics: PairStatistics | None = None
    for chunk in batched(job.feature_indices, chunk_size):
        fields: dict[str, Any] = vars(job) | {
            "feature_indices": chunk,
            "tasks_per_batch": len(chunk),
            "features_per_task": 1,
        }
        try:
            batches = accumulate_statistics(_GatherJob(**fields), context.executor).batches
        except BaseException as error:
            set_partial_statistics(error, statistics)  # of the previous features
            raise
        if statistics is None:  # every pass has the same rows and weights
            reducer, baseline = _join_baselines(context, batches, job.fold_count)
        by_feature = zip(*(batch.pairs for batch in batches), strict=True)
        tasks = [partial(_reduce_joined_pairs, reducer, parts) for parts in by_feature]
        changes = [] if statistics is None else [statistics.sums]
        changes += run_tasks(tasks, context.backend, context.options.n_jobs)
        statistics = plan_pair_tasks([], baseline, reducer.pair_weights).combine(changes)
    assert statistics is not None
    return statistics


def _join_baselines(
    context: AnalysisContext, batches: list[_GatheredBatch], fold_count: int
) -> tuple[LossChange, BaselineAccumulator]:
    objective = context.require_objective()
    rows = context.sample.with_row_arrays([batch.row_arrays for batch in batches])
    predictions = np.vstack([batch.baseline_predictions for batch in batches])
    by_segment = zip(*(batch.segment_weights for batch in batches), strict=True)
    weights = [PairWeights.concatenate(parts) for parts in by_segment]
    constant = objective.compute_constant_prediction(rows)
    return (
        LossChange(objective, rows, predictions, weights, fold_count),
        summarize_baseline(objective, rows, predictions, constant),
    )


def _reduce_joined_pairs(
    reducer: LossChange, by_batch: Sequence[tuple[_GatheredPairs, ...]]
) -> tuple[PairAccumulator, ...]:
    def reduce_quantity(parts: tuple[_GatheredPairs, ...]) -> PairAccumulator:
        offsets = accumulate((part.donors.shape[1] for part in parts), initial=0)
        donors = [part.donors + offset for part, offset in zip(parts, offsets, strict=False)]
        predictions = np.vstack([part.predictions for part in parts])
        return reducer.reduce_pairs(predictions, np.concatenate(donors, axis=1))

    return tuple(map(reduce_quantity, zip(*by_batch, strict=True)))
