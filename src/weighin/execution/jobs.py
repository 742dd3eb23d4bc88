"""The interface between a method and the driver."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from weighin.core.arrays import IntArray
from weighin.core.seeding import create_rng
from weighin.data.row_batch import RowBatch
from weighin.evaluation.backend import Backend, BatchEvaluator
from weighin.metrics.links import OutputLink
from weighin.stats.accumulators import Accumulator


@dataclass(frozen=True, eq=False)
class Round:
    """One pass of the driver."""

    index: int = 0
    active_features: IntArray | None = None  # `None` means all


@dataclass(frozen=True, eq=False)
class LoadedBatch:
    rows: RowBatch
    evaluator: BatchEvaluator
    seed: int  # distinct for each Dask partition

    def create_rng(self, label: str, *indices: int) -> np.random.Generator:
        return create_rng(self.seed, label, *indices)


@dataclass(frozen=True, eq=False)
class BatchPlan[R, S: Accumulator]:
    """The work on one batch. Tasks may run concurrently; `combine` gets their results in order."""

    tasks: Sequence[Callable[[], R]]
    combine: Callable[[Sequence[R]], S]
    accepts_prefix: bool = False  # whether the first results alone combine into useful statistics


def plan_single_task[S: Accumulator](task: Callable[[], S]) -> BatchPlan[S, S]:
    return BatchPlan([task], lambda results: results[0])


@dataclass(frozen=True, eq=False, kw_only=True)
class BatchJob[S: Accumulator](ABC):
    """A computation whose statistics merge across batches and rounds.

    A job is pickled for Dask workers, so it must not refer to a context or a back end.
    """

    label: str  # of the progress bar
    link: OutputLink
    batch_row_count: int
    predictions_per_row: int = 1  # in one round; decides whether threads are worthwhile
    tasks_per_batch: int = 1  # approximate; decides how tasks are scheduled
    donor_indices: IntArray | None = None  # rows of the sample's table, loaded after each batch

    def bind(self, backend: Backend, sample: RowBatch) -> Self:
        """Return the job with any state that depends on `backend`, once for each partition."""
        return self

    def select_batches(self, batches: Sequence[RowBatch], round_: Round) -> Sequence[RowBatch]:
        return batches

    def load_batch(self, backend: Backend, batch: RowBatch) -> BatchEvaluator:
        if self.donor_indices is not None:
            batch = batch.with_donors(self.donor_indices)
        return backend.load_batch(batch, self.link)

    @abstractmethod
    def plan_batch(self, batch: LoadedBatch, round_: Round) -> BatchPlan[Any, S]: ...
