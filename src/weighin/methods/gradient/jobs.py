"""The batch job that gradient methods share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.partial_results import attach_partial_result, pop_partial_statistics
from weighin.data.row_batch import RowBatch
from weighin.evaluation.backend import Backend, BatchEvaluator
from weighin.execution.driver import accumulate_statistics
from weighin.execution.jobs import BatchJob, BatchPlan, LoadedBatch, Round, plan_single_task
from weighin.methods.gradient.model_gradients import (
    GradientSetup,
    ModelGradients,
    build_model_gradients,
    flag_nondifferentiable_features,
)
from weighin.preparation.context import AnalysisContext
from weighin.results.types.importance import Importance
from weighin.stats.accumulators import Accumulator, MeanAccumulator

_BATCH_ELEMENT_COUNT = 2**19
_BATCH_ROW_COUNT_BOUNDS = (64, 2048)
_PREDICTIONS_PER_GRADIENT = 8  # the approximate cost


@dataclass(frozen=True, eq=False)
class GradientStatistics(Accumulator):
    row_terms: MeanAccumulator  # of shape (output, feature) per row; the method defines them


class GradientReducer[S: GradientStatistics](ABC):
    """Reduces the gradients of a batch to statistics."""

    def __init__(self, gradients: ModelGradients) -> None:
        self.gradients = gradients

    @abstractmethod
    def prepare_reference(self) -> None:
        """Make the predictions for `compute_reference_influence`, which then needs no model."""

    @abstractmethod
    def reduce_batch(self, rows: RowBatch, evaluator: BatchEvaluator) -> S: ...

    @abstractmethod
    def estimate_magnitudes(self, statistics: S) -> FloatArray:
        """Return the importance of one segment by output, of shape (output, feature)."""

    @abstractmethod
    def compute_row_influence(self, statistics: S) -> FloatArray:
        """Compute the influence of the rows on one segment's values, of shape (feature, unit)."""

    @abstractmethod
    def compute_reference_influence(self, statistics: S) -> FloatArray:
        """Compute the influence of the scale sample on one segment's values: (feature, unit).

        The scales or the baseline come from that sample, so they have a sampling error too.
        """


type ReducerFactory[S: GradientStatistics] = Callable[[ModelGradients], GradientReducer[S]]


@dataclass(frozen=True, eq=False, kw_only=True)
class _GradientJob[S: GradientStatistics](BatchJob[S]):
    setup: GradientSetup
    create_reducer: ReducerFactory[S]
    reducer: GradientReducer[S] | None  # refers to a back end, so `None` until bound with Dask

    def bind(self, backend: Backend, sample: RowBatch) -> Self:
        if self.reducer is not None:
            return self
        gradients = self.setup.build_gradients(backend, sample)
        return replace(self, reducer=self.create_reducer(gradients))

    def load_batch(self, backend: Backend, batch: RowBatch) -> BatchEvaluator:
        assert self.reducer is not None
        return self.reducer.gradients.load_batch(batch)

    def plan_batch(self, batch: LoadedBatch, round_: Round) -> BatchPlan[Any, S]:
        assert self.reducer is not None
        return plan_single_task(partial(self.reducer.reduce_batch, batch.rows, batch.evaluator))


class FoldResult[S: GradientStatistics](NamedTuple):
    reducer: GradientReducer[S]
    statistics: S
    # Of the scale sample alone. Set only if its rows have other sampling units in `statistics`.
    sample_statistics: S | None

    def get_segment(self, index: int) -> FoldResult[S]:
        sample_statistics = self.sample_statistics and self.sample_statistics.get_segment(index)
        return FoldResult(self.reducer, self.statistics.get_segment(index), sample_statistics)


def estimate_from_gradients[S: GradientStatistics](
    context: AnalysisContext,
    label: str,
    create_reducer: ReducerFactory[S],
    build_result: Callable[[list[FoldResult[S]]], Importance],
    node_count: int = 1,
) -> Importance:
    """Run a reducer for each fold's model on its held-out rows, or for the model on all rows.

    `create_reducer` must be picklable. `node_count` is the number of gradients per row.
    """
    reducers = [_prepare_reducer(fold, create_reducer) for fold in context.fold_contexts]
    folds: list[FoldResult[S]] = []

    def build_partial_result(error: BaseException) -> Importance | None:
        if (statistics := pop_partial_statistics(error)) is not None:
            folds.append(FoldResult(reducers[len(folds)], statistics, None))
        if not any(fold.statistics.get_segment(0).row_terms.total_weight for fold in folds):
            return None
        row_count = sum(fold.statistics.get_segment(0).row_terms.row_count for fold in folds)
        return replace(build_result(folds), rows=int(row_count))

    with attach_partial_result(build_partial_result):
        for fold_context, reducer in zip(context.fold_contexts, reducers, strict=True):
            batch_row_count = _BATCH_ELEMENT_COUNT // reducer.gradients.model.encoded_column_count
            job = _GradientJob(
                label=label,
                link=reducer.gradients.setup.link,
                batch_row_count=int(np.clip(batch_row_count, *_BATCH_ROW_COUNT_BOUNDS)),
                predictions_per_row=_PREDICTIONS_PER_GRADIENT * node_count,
                setup=reducer.gradients.setup,
                create_reducer=create_reducer,
                reducer=None if fold_context.executor.is_partitioned else reducer,
            )
            folds.append(_accumulate_fold(fold_context, job, reducer))
    return build_result(folds)


def _prepare_reducer[S: GradientStatistics](
    context: AnalysisContext, create_reducer: ReducerFactory[S]
) -> GradientReducer[S]:
    """Run the pilots first, so that a partial result can be built after the model has failed."""
    reducer = create_reducer(context.get_cached(build_model_gradients))
    context.get_cached(flag_nondifferentiable_features)
    reducer.prepare_reference()
    return reducer


def _accumulate_fold[S: GradientStatistics](
    context: AnalysisContext, job: _GradientJob[S], reducer: GradientReducer[S]
) -> FoldResult[S]:
    statistics, scale_sample = (
        accumulate_statistics(job, context.executor),
        reducer.gradients.scale_sample,
    )
    # Without groups or time blocks, each Dask partition assigns its own sampling units.
    if not context.executor.is_partitioned or scale_sample.groups is not None:
        return FoldResult(reducer, statistics, None)
    sample_job, sample_executor = (
        replace(job, reducer=reducer),
        context.create_executor(scale_sample),
    )
    return FoldResult(reducer, statistics, accumulate_statistics(sample_job, sample_executor))
