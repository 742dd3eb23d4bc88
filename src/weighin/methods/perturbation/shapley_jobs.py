"""The jobs that compute Shapley values, by enumerating subsets or by sampling feature orders."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from math import comb
from typing import Any, Self

import numpy as np

from weighin.core.arrays import DeviceArray, FloatArray, IntArray, to_device, to_host
from weighin.data.row_batch import count_batches
from weighin.data.table import Table
from weighin.evaluation.perturbations import FeatureReplacement, RowPairs
from weighin.evaluation.reducers.base import DonorMean
from weighin.evaluation.reducers.marginal_contribution import (
    ContributionDraws,
    MarginalContribution,
    draw_antithetic_replacement,
)
from weighin.execution.jobs import BatchJob, BatchPlan, LoadedBatch, Round
from weighin.methods.perturbation.shapley_accumulators import (
    DrawMoments,
    RowEstimates,
    ShapleyAccumulator,
    concatenate_rows,
)
from weighin.preparation.context import AnalysisContext

SHAPLEY_BATCH_ROW_COUNT = 256
_MIN_ORDERS_PER_ROW = 64  # in one round, so that their variance estimates the error
_MIN_DRAWS_PER_ROW = 8
_MIN_TOTAL_DRAW_COUNT = 32  # over all rows, which pool their variances
_MAX_TASK_PATH_COUNT = 4096
_MAX_TASK_PREDICTION_COUNT = 2**18  # keeps the paths of a wide table in the CPU cache


@dataclass(frozen=True, eq=False, kw_only=True)
class ShapleyJob(BatchJob[ShapleyAccumulator]):
    feature_count: int
    background_count: int
    paths_per_row: int
    task_row_count: int
    round_prediction_count: int  # an upper bound, which includes loading the batches
    # False with padding or folds, where a fully replaced row keeps its own length or model.
    ends_at_background_rows: bool

    @classmethod
    def create(cls, context: AnalysisContext, row_count: int, background_indices: IntArray) -> Self:
        feature_count, background_count = len(context.features), len(background_indices)
        ends_at_background_rows = context.fold_count == 1 and context.model.padding is None
        path_count = cls._count_paths_per_row(row_count, background_count)
        base_cost = 0 if ends_at_background_rows else background_count
        task_path_count = min(_MAX_TASK_PATH_COUNT, _MAX_TASK_PREDICTION_COUNT // feature_count)
        task_row_count = max(1, task_path_count // max(path_count, base_cost))
        row_cost = path_count * cls._count_steps(feature_count) + base_cost
        batch_count = count_batches(row_count, SHAPLEY_BATCH_ROW_COUNT)
        loading_cost = context.fold_count * (row_count + batch_count * background_count)
        round_cost = context.backend.model_count * (row_count * row_cost + loading_cost)
        return cls(
            label="Shapley values",
            link=context.output_spec.link,
            batch_row_count=SHAPLEY_BATCH_ROW_COUNT,
            predictions_per_row=row_cost,
            tasks_per_batch=max(2, SHAPLEY_BATCH_ROW_COUNT // task_row_count),
            donor_indices=background_indices,
            feature_count=feature_count,
            background_count=background_count,
            paths_per_row=path_count,
            task_row_count=task_row_count,
            round_prediction_count=round_cost,
            ends_at_background_rows=ends_at_background_rows,
        )

    def plan_batch(self, batch: LoadedBatch, round_: Round) -> BatchPlan[Any, ShapleyAccumulator]:
        row_count = len(batch.rows)
        chunks = np.array_split(np.arange(row_count), -(-row_count // self.task_row_count))
        return BatchPlan(
            [partial(self._estimate_rows, batch, round_, positions) for positions in chunks],
            lambda parts: ShapleyAccumulator({batch.rows.batch_index: concatenate_rows(parts)}),
        )

    def _pair_with_background(self, batch: LoadedBatch, positions: IntArray) -> RowPairs:
        donors = len(batch.rows) + np.arange(self.background_count)
        return RowPairs(positions, np.broadcast_to(donors, (len(positions), len(donors))))

    def _predict_replaced(self, batch: LoadedBatch, pairs: RowPairs) -> DeviceArray:
        """Predict each pair with every feature replaced."""
        if self.ends_at_background_rows:
            return _get_baseline(batch, pairs.flattened[1])
        all_features = tuple(range(self.feature_count))
        return batch.evaluator.predict_perturbed(FeatureReplacement(all_features, pairs))

    def _compute_base(self, batch: LoadedBatch, positions: IntArray) -> FloatArray:
        rows = positions[:1] if self.ends_at_background_rows else positions
        predictions = self._predict_replaced(batch, self._pair_with_background(batch, rows))
        base = DonorMean(self.background_count).reduce_predictions(predictions)
        return np.broadcast_to(base, (len(positions), base.shape[1]))

    def _create_rng(
        self, batch: LoadedBatch, round_: Round, positions: IntArray
    ) -> np.random.Generator:
        first_position = batch.rows.batch_index * self.batch_row_count + positions[0]
        return batch.create_rng("orders", round_.index, first_position)

    @staticmethod
    def _count_steps(feature_count: int) -> int:
        """Bound the predictions of a path: its inner steps, and the end points of sparse rows."""
        return feature_count

    @staticmethod
    @abstractmethod
    def _count_paths_per_row(row_count: int, background_count: int) -> int: ...

    @abstractmethod
    def _estimate_rows(
        self, batch: LoadedBatch, round_: Round, positions: IntArray
    ) -> RowEstimates | DrawMoments: ...


class ExactShapleyJob(ShapleyJob):
    """Evaluates Shapley's formula over every subset of replaced features."""

    @staticmethod
    def _count_steps(feature_count: int) -> int:
        return (1 << feature_count) - 2

    @staticmethod
    def _count_paths_per_row(row_count: int, background_count: int) -> int:
        return background_count

    def _estimate_rows(
        self, batch: LoadedBatch, round_: Round, positions: IntArray
    ) -> RowEstimates:
        pairs, base = (
            self._pair_with_background(batch, positions),
            self._compute_base(batch, positions),
        )
        predictions = to_host(_get_baseline(batch, positions))
        count, reducer = self.feature_count, DonorMean(self.background_count)
        is_replaced = np.arange(2**count)[:, None] >> np.arange(count) & 1
        subsets = (tuple(np.flatnonzero(mask).tolist()) for mask in is_replaced[1:-1])
        replacements = (FeatureReplacement(subset, pairs) for subset in subsets)
        means = (batch.evaluator.reduce_perturbed(item, reducer) for item in replacements)
        subset_values = np.array([predictions, *means, base])
        size_weights = np.array([1 / (count * comb(count - 1, size)) for size in range(count)])
        by_feature = []
        for feature_index in range(count):
            without = np.flatnonzero(is_replaced[:, feature_index] == 0)
            differences = subset_values[without] - subset_values[without + 2**feature_index]
            weights = size_weights[is_replaced[without].sum(axis=1)]
            by_feature.append(np.tensordot(weights, differences, 1))
        values = np.stack(by_feature, axis=2)
        return RowEstimates(values, np.zeros_like(values), base, predictions)


class SampledShapleyJob(ShapleyJob):
    """Replaces each row's features by those of each background row, in antithetic random orders."""

    @staticmethod
    def _count_paths_per_row(row_count: int, background_count: int) -> int:
        return 2 * background_count * _count_orders(background_count)

    def _estimate_rows(
        self, batch: LoadedBatch, round_: Round, positions: IntArray
    ) -> RowEstimates:
        pairs = self._pair_with_background(batch, positions)
        order_count, rng = (
            _count_orders(self.background_count),
            self._create_rng(batch, round_, positions),
        )
        replacement = draw_antithetic_replacement(pairs, self.feature_count, order_count, rng)
        final_predictions = self._predict_replaced(batch, pairs)
        reducer = MarginalContribution(len(positions), order_count, final_predictions)
        values, variances = batch.evaluator.reduce_perturbed(replacement, reducer)
        base = DonorMean(self.background_count).reduce_predictions(final_predictions)
        predictions = to_host(_get_baseline(batch, positions))
        # The largest value absorbs the rounding error, so that the values sum exactly.
        residuals = (predictions - base - values.sum(axis=2))[..., None]
        largest = np.abs(values).argmax(axis=2)[..., None]
        np.put_along_axis(values, largest, np.take_along_axis(values, largest, 2) + residuals, 2)
        return RowEstimates(values, variances, base, predictions)


class CoarseShapleyJob(ShapleyJob):
    """Gives each row a few random background rows, with one antithetic pair of orders for each."""

    @staticmethod
    def _count_paths_per_row(row_count: int, background_count: int) -> int:
        return 2 * max(_MIN_DRAWS_PER_ROW, -(-_MIN_TOTAL_DRAW_COUNT // row_count))

    @staticmethod
    def _count_steps(feature_count: int) -> int:
        return feature_count + 1  # the final predictions are not those that give the base

    def _estimate_rows(self, batch: LoadedBatch, round_: Round, positions: IntArray) -> DrawMoments:
        rng = self._create_rng(batch, round_, positions)
        shape = (len(positions), self.paths_per_row // 2)
        pairs = RowPairs(
            positions, len(batch.rows) + rng.integers(self.background_count, size=shape)
        )
        replacement = draw_antithetic_replacement(pairs, self.feature_count, 1, rng)
        reducer = ContributionDraws(self._predict_replaced(batch, pairs))
        draws = batch.evaluator.reduce_perturbed(replacement, reducer)
        return DrawMoments.from_draws(
            draws.reshape(len(draws), *shape, -1).swapaxes(0, 1),
            self._compute_base(batch, positions),
            to_host(_get_baseline(batch, positions)),
        )


def bound_coarse_predictions(background_count: int, table: Table) -> int:
    """Bound the cost of a coarse round for one model, before its features are known."""
    path_count = CoarseShapleyJob._count_paths_per_row(len(table), background_count)
    row_cost = path_count * CoarseShapleyJob._count_steps(table.column_count) + background_count + 1
    batch_count = count_batches(len(table), SHAPLEY_BATCH_ROW_COUNT)
    return len(table) * row_cost + batch_count * background_count


def _count_orders(background_count: int) -> int:
    """Return the number of feature orders per (row, background row) pair in one round."""
    return max(2, -(-_MIN_ORDERS_PER_ROW // background_count))


def _get_baseline(batch: LoadedBatch, positions: IntArray) -> DeviceArray:
    baseline = batch.evaluator.baseline_predictions
    return baseline[to_device(positions, baseline)]
