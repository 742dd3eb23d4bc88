"""The job that accumulates predictions along feature grids."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from weighin.core.arrays import IntArray
from weighin.data.row_batch import count_batches
from weighin.evaluation.perturbations import FeatureReplacement, RowPairs
from weighin.evaluation.reducers.binned_mean import BinnedAccumulator, BinnedDifference, BinnedMean
from weighin.execution.jobs import BatchJob, BatchPlan, LoadedBatch, Round
from weighin.methods.perturbation.effects_grids import FeatureGrid
from weighin.methods.perturbation.pair_jobs import choose_batch_row_count
from weighin.preparation.context import AnalysisContext
from weighin.stats.accumulators import Accumulator

_JACKKNIFE_REPLICATE_COUNT = 16
_BATCH_MEMORY_FACTOR = 16  # smaller batches than permutation's keep the predictions in cache


@dataclass(frozen=True, eq=False)
class GridStatistics(Accumulator):
    by_grid: tuple[BinnedAccumulator, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class GridJob(BatchJob[GridStatistics]):
    """Accumulates the mean prediction at each grid point, or the local effect in each interval.

    The replicates are the folds, or else unions of sampling units, so that groups stay whole.
    """

    grids: Sequence[FeatureGrid]
    is_local: bool  # applies to numeric features only
    fold_count: int

    def count_predictions(self, row_count: int) -> int:
        """Bound the predictions of one model, including the baseline of each batch's donors."""
        assert self.donor_indices is not None
        per_row = 1 + sum(
            2 if self.is_local and grid.column_index is not None else len(grid)
            for grid in self.grids
        )
        batch_count = count_batches(row_count, self.batch_row_count)
        return row_count * per_row + batch_count * len(self.donor_indices)

    def plan_batch(self, batch: LoadedBatch, round_: Round) -> BatchPlan[Any, GridStatistics]:
        rows = batch.rows
        replicates, replicate_count = rows.folds, self.fold_count
        if replicates is None:
            replicate_count = _JACKKNIFE_REPLICATE_COUNT
            replicates = rows.sampling_units % replicate_count
        # Loading now keeps the tasks from waiting for each other.
        output_count = batch.evaluator.baseline_predictions.shape[1]
        mean_reducer = BinnedMean(rows, replicates, replicate_count)

        def sum_predictions(grid: FeatureGrid, donors: IntArray) -> BinnedAccumulator:
            pairs = RowPairs(np.arange(len(rows)), np.broadcast_to(donors, (len(rows), len(grid))))
            replacement = FeatureReplacement(grid.feature_index, pairs)
            return batch.evaluator.reduce_perturbed(replacement, mean_reducer)

        def sum_local_effects(grid: FeatureGrid, donors: IntArray) -> BinnedAccumulator:
            assert grid.column_index is not None
            values = rows.get_float_column(grid.column_index)
            observed = np.flatnonzero(np.isfinite(values))
            bins = np.clip(np.searchsorted(grid.points, values[observed]) - 1, 0, len(grid) - 2)
            reducer = BinnedDifference(
                batch=rows if len(observed) == len(rows) else rows.take(observed),
                bins=bins,
                bin_count=len(grid) - 1,
                replicates=replicates[observed],
                replicate_count=replicate_count,
            )
            if not len(observed):
                return reducer.reduce_predictions(np.empty((0, output_count)))
            pairs = RowPairs(observed, donors[bins[:, None] + np.arange(2)])
            replacement = FeatureReplacement(grid.feature_index, pairs)
            return batch.evaluator.reduce_perturbed(replacement, reducer)

        tasks = []
        assert self.donor_indices is not None
        for grid in self.grids:
            is_local = self.is_local and grid.column_index is not None
            sum_grid = sum_local_effects if is_local else sum_predictions
            donors = len(rows) + np.searchsorted(self.donor_indices, grid.row_indices)
            tasks.append(partial(sum_grid, grid, donors))
        return BatchPlan(tasks, lambda results: GridStatistics(tuple(results)))


def create_grid_job(
    context: AnalysisContext, grids: Sequence[FeatureGrid], *, is_local: bool
) -> GridJob:
    # Grids share their donor rows, so that a wide table needs no more of them than it has rows.
    donor_indices = np.unique(np.concatenate([grid.row_indices for grid in grids]))
    elements_per_row = max(map(len, grids)) * len(context.output_spec.output_names)
    batch_row_count = choose_batch_row_count(context, _BATCH_MEMORY_FACTOR * elements_per_row)
    return GridJob(
        label="Computing effects",
        link=context.output_spec.link,
        # Every batch loads all donors, which must not dominate its cost.
        batch_row_count=max(batch_row_count, len(donor_indices)),
        predictions_per_row=sum(map(len, grids)),
        tasks_per_batch=len(grids),
        donor_indices=donor_indices,
        grids=grids,
        is_local=is_local,
        fold_count=context.fold_count,
    )
