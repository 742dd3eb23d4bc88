"""The validated input of every method."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from weighin.core.arrays import FloatArray, IntArray, to_host
from weighin.core.errors import WeighinError
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.seeding import create_rng
from weighin.data.features import FeatureSet
from weighin.data.row_batch import RowBatch
from weighin.data.segments import Segments
from weighin.evaluation.backend import Backend
from weighin.execution.driver import Executor
from weighin.execution.local_executor import LocalExecutor
from weighin.metrics.base import RowwiseMetric
from weighin.metrics.links import OutputLink
from weighin.metrics.objective import Objective
from weighin.metrics.output_spec import OutputSpec
from weighin.models.bound_model import BoundModel
from weighin.models.configuration import ModelConfiguration
from weighin.preparation.options import Options
from weighin.stats.intervals import get_standard_error_factor
from weighin.training.cross_fit import CrossFit

_MAX_SAME_GROUP_FRACTION = 0.04  # of random pairs of rows


@dataclass(frozen=True, eq=False, kw_only=True)
class AnalysisContext:
    """A model bound to its data and options.

    Statistics over all rows go through `executor`. `sample` serves everything that needs only a
    random subset, such as grids and feature scales.
    """

    backend: Backend
    features: FeatureSet
    output_spec: OutputSpec
    objective: Objective | None  # `None` without targets
    sample: RowBatch  # the first rows of its table, in random order; all rows except with Dask
    executor: Executor
    options: Options
    notes: tuple[Note, ...] = ()
    segments: Segments | None = None
    cross_fit: CrossFit | None = None  # set if weighin trained the models
    ensemble_members: tuple[AnalysisContext, ...] = ()  # whose mean prediction `backend` computes
    # Makes a retrained model return the same heads and responses as this one.
    model_configuration: ModelConfiguration = field(default_factory=ModelConfiguration)
    has_data: bool = True  # otherwise `sample` is synthetic, and serves to verify the weights
    _cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def model(self) -> BoundModel:
        return self.backend.model

    @property
    def row_count(self) -> int:
        return self.executor.row_count

    @cached_property
    def repeat_count(self) -> int:
        """`n_repeats`, or the default for stratified donors."""
        options, groups = self.options, self.sample.groups
        # A donor from the row's own group is replaced by an unstratified one.
        has_few_groups = groups is not None and (
            np.square(np.bincount(groups) / len(groups)).sum() > _MAX_SAME_GROUP_FRACTION
        )
        # The interval of a jackknife includes the donors' noise, which only repeats reduce.
        uses_jackknife = self.objective and not isinstance(self.objective.metric, RowwiseMetric)
        count = options.get_repeat_count(self.row_count) * (
            2 if has_few_groups or uses_jackknife else 1
        )
        return min(count, options.get_repeat_count(self.row_count, is_stratified=False))

    @property
    def fold_count(self) -> int:
        return len(self.backend.fold_backends)

    @property
    def standard_error_factor(self) -> float:
        return get_standard_error_factor(self.fold_count)

    @cached_property
    def constant_prediction(self) -> FloatArray:
        """The prediction of the constant baseline."""
        return self.require_objective().compute_constant_prediction(self.sample)

    @cached_property
    def fold_contexts(self) -> tuple[AnalysisContext, ...]:
        """A context for each cross-validation model, whose executor has its held-out rows."""
        if self.sample.folds is None:
            return (self,)
        rows = cast(LocalExecutor, self.executor).rows  # training requires rows in memory
        sample, contexts = replace(self.sample, folds=None), []
        for fold, backend in enumerate(self.backend.fold_backends):
            held_out = replace(rows.take(np.flatnonzero(rows.folds == fold)), folds=None)
            executor = create_local_executor(backend, held_out, sample, self.options)
            contexts.append(replace(self, backend=backend, sample=sample, executor=executor))
        return tuple(contexts)

    def require_objective(self) -> Objective:
        if self.objective is None:
            raise WeighinError(
                f"This method requires {format_option('y')}, the true targets.",
                code="missing_targets",
            )
        return self.objective

    def create_executor(self, rows: RowBatch) -> LocalExecutor:
        """Create an executor over `rows`, which are in memory."""
        return create_local_executor(self.backend, rows, self.sample, self.options)

    def subsample(self, max_row_count: int, *, keep_segments: bool = True) -> AnalysisContext:
        """Return a context whose executor has at most `max_row_count` random rows."""
        sample, segments = self.sample, self.segments
        if not keep_segments:
            sample, segments = replace(sample, segments=None, segment_count=0), None
        executor = create_local_executor(
            self.backend, sample.head(max_row_count), sample, self.options
        )
        return replace(self, sample=sample, segments=segments, executor=executor)

    def with_notes(self, notes: Iterable[Note]) -> AnalysisContext:
        return replace(self, notes=(*notes, *self.notes))

    def get_cached[T](self, compute: Callable[[AnalysisContext], T]) -> T:
        """Return `compute(self)`, which is evaluated once for all methods."""
        if compute not in self._cache:
            self._cache[compute] = compute(self)
        return cast(T, self._cache[compute])

    def create_rng(self, label: str, *indices: int) -> np.random.Generator:
        return create_rng(self.options.seed, label, *indices)

    def draw_subsample(self, label: str, max_row_count: int) -> RowBatch:
        """Draw rows of `sample` uniformly, with their weights, for the first fold's model."""
        row_indices = self.create_rng(label).permutation(len(self.sample))[:max_row_count]
        return replace(self.select_rows(row_indices), folds=None)

    def select_rows(self, row_indices: IntArray) -> RowBatch:
        """Select rows of `sample` by their indices in its table."""
        return self.sample.take(self._positions_by_row[row_indices])

    def predict(self, batch: RowBatch, link: OutputLink | None = None) -> FloatArray:
        """Predict a small batch. `link` defaults to that of `output_spec`."""
        evaluator = self.backend.load_batch(batch, link or self.output_spec.link)
        return to_host(evaluator.baseline_predictions)

    @cached_property
    def _positions_by_row(self) -> IntArray:
        positions = np.empty(len(self.sample), np.intp)
        positions[self.sample.row_indices] = np.arange(len(self.sample))
        return positions


def create_local_executor(
    backend: Backend, rows: RowBatch, sample: RowBatch, options: Options
) -> LocalExecutor:
    return LocalExecutor(
        backend=backend,
        rows=rows,
        sample=sample,
        seed=options.seed,
        n_jobs=options.n_jobs,
        progress=options.progress,
    )
