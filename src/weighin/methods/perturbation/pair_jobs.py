"""The base of jobs that pair every row of a batch with random donors from the same batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Self

import numpy as np

from weighin.core.arrays import DeviceArray, to_device
from weighin.data.features import FeatureSet
from weighin.data.row_batch import RowBatch
from weighin.evaluation.backend import Backend
from weighin.evaluation.donors import DonorSampler, create_donor_sampler
from weighin.evaluation.perturbations import SeparateReplacements
from weighin.evaluation.reducers.base import PairReducer
from weighin.execution.jobs import BatchJob, BatchPlan, LoadedBatch
from weighin.methods.perturbation.sort_keys import SortKeys, flag_ordered_features
from weighin.metrics.links import OutputLink
from weighin.preparation.context import AnalysisContext
from weighin.stats.accumulators import (
    Accumulator,
    BaselineAccumulator,
    PairAccumulator,
    PairStatistics,
)

_TASK_PREDICTION_COUNT = 2**17  # amortizes the interpreter's overhead, and fits in the cache
_BATCH_ROW_COUNT_BOUNDS = (256, 2**14)
_MAX_BATCH_PREDICTION_COUNT = 2**22
_MAX_BATCH_INPUT_ELEMENT_COUNT = 2**23


@dataclass(frozen=True, eq=False, kw_only=True)
class PairJob[S: Accumulator](BatchJob[S]):
    repeat_count: int
    fold_count: int

    def create_sampler(self, batch: LoadedBatch) -> DonorSampler:
        rng = batch.create_rng("donors", batch.rows.batch_index)
        return create_donor_sampler(batch.rows, self.repeat_count, rng)


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureJob[S: Accumulator](PairJob[S]):
    """A job that replaces one feature at a time."""

    features: FeatureSet
    feature_indices: Sequence[int]
    is_ordered: list[bool]  # see `flag_ordered_features`
    features_per_task: int | None = None
    task_prediction_count: int = _TASK_PREDICTION_COUNT

    def bind(self, backend: Backend, sample: RowBatch) -> Self:
        limits = backend.device_limits
        return (
            self
            if limits is None
            else replace(self, task_prediction_count=limits.task_prediction_count)
        )

    def create_marginal_replacer(self, batch: LoadedBatch) -> "MarginalReplacer":
        sort_keys = SortKeys(batch, self.features, self.is_ordered)
        return MarginalReplacer(batch, self.create_sampler(batch), sort_keys)

    def split_features(self, batch: LoadedBatch) -> list[tuple[int, ...]]:
        """Return the features of each task."""
        element_count = self.repeat_count * np.prod(batch.evaluator.baseline_predictions.shape)
        size = self.features_per_task or max(self.task_prediction_count // int(element_count), 1)
        return list(batched(self.feature_indices, size))


@dataclass(frozen=True, eq=False)
class MarginalReplacer:
    """Replaces features by the values of stratified donors."""

    batch: LoadedBatch
    sampler: DonorSampler
    sort_keys: SortKeys

    def draw_donors(self, feature_indices: Sequence[int]) -> DeviceArray:
        if self.sampler.uses_sort_keys:
            return self.sampler.draw_donors(self.sort_keys.compute_keys(feature_indices))
        keys = np.zeros((len(feature_indices), len(self.batch.rows)))
        return self.sampler.draw_donors(to_device(keys, self.batch.evaluator.baseline_predictions))

    def reduce_features[S](
        self, feature_indices: Sequence[int], reducer: PairReducer[S]
    ) -> tuple[S]:
        replacements = SeparateReplacements(feature_indices, self.draw_donors(feature_indices))
        return (self.batch.evaluator.reduce_perturbed(replacements, reducer),)


def load_marginal_replacer(
    context: AnalysisContext, rows: RowBatch, link: OutputLink, repeat_count: int
) -> MarginalReplacer:
    """Load `rows` as a single batch, outside any job."""
    batch = LoadedBatch(rows, context.backend.load_batch(rows, link), context.options.seed)
    sampler = create_donor_sampler(rows, repeat_count, context.create_rng("donors", 0))
    is_ordered = flag_ordered_features(rows.table, context.features)
    return MarginalReplacer(batch, sampler, SortKeys(batch, context.features, is_ordered))


def plan_pair_tasks(
    tasks: Sequence[Callable[[], tuple[PairAccumulator, ...]]],
    baseline: BaselineAccumulator,
    pair_weights: PairAccumulator,
) -> BatchPlan[tuple[PairAccumulator, ...], PairStatistics]:
    """Plan tasks for successive features. Each returns one accumulator per measured quantity."""

    def join_features(results: Sequence[tuple[PairAccumulator, ...]]) -> PairStatistics:
        sums = map(PairAccumulator.concatenate_features, zip(*results, strict=True))
        return PairStatistics(baseline, pair_weights, tuple(sums))

    return BatchPlan(tasks, join_features, accepts_prefix=True)


def choose_batch_row_count(context: AnalysisContext, predictions_per_row: int) -> int:
    """Bound a batch's memory, given the prediction elements that each row has at one time."""
    table, limits = context.sample.table, context.backend.device_limits
    if limits is not None and not table.is_sparse:
        row_count = min(limits.batch_row_count, limits.task_prediction_count // predictions_per_row)
        return max(row_count, _BATCH_ROW_COUNT_BOUNDS[0])
    encoded_count = context.model.encoded_column_count
    # One-hot columns are copied several times during encoding.
    input_count = encoded_count + 3 * max(encoded_count - table.column_count, 0)
    row_count = _MAX_BATCH_PREDICTION_COUNT // predictions_per_row
    if not table.is_sparse:
        row_count = min(row_count, _MAX_BATCH_INPUT_ELEMENT_COUNT // input_count)
    return int(np.clip(row_count, *_BATCH_ROW_COUNT_BOUNDS))
