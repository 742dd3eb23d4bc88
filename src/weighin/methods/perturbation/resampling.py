"""Conditional resampling of features, and a check for misspecified conditional models."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import DeviceArray, FloatArray, IntArray, to_device, to_host
from weighin.core.prediction_meter import get_meter
from weighin.data.features import FeatureSet
from weighin.data.row_batch import RowBatch
from weighin.evaluation.perturbations import FeatureReplacement, RowPairs, SeparateReplacements
from weighin.evaluation.reducers.base import PairReducer, PredictionGather, repeat_rows
from weighin.evaluation.reducers.loss_change import compute_donor_means
from weighin.methods.perturbation.pair_jobs import MarginalReplacer, load_marginal_replacer
from weighin.metrics.links import OutputLink
from weighin.preparation.category_codes import detect_category_codes
from weighin.preparation.context import AnalysisContext
from weighin.stats.conditional_sampler import ConditionalModel, ConditionalSampler
from weighin.stats.neighbors import (
    compute_neighbor_correlations,
    compute_neighbor_z_score,
    find_nearest_neighbors,
)

_MAX_CHECK_ROW_COUNT = 4000
_MIN_CHECK_ROW_COUNT = 30
_CHECK_REPEAT_COUNT = 4
_RANKING_ROW_COUNT = 500
_INFLUENTIAL_FEATURE_COUNT = 4
_MIN_MISSPECIFICATION_Z_SCORE = 3.0
_SEVERE_NEIGHBOR_CORRELATION = 0.15
_SEVERE_CASE_MIN_Z_SCORE = 2.0
# A neighbor is some distance away, so it shares only part of the unmodeled dependence.
_NEIGHBOR_DISTANCE_FACTOR = 1.6

type ResidualFunction = Callable[[FloatArray, FloatArray], FloatArray]  # of y_true and predictions


class ResampledFeature(NamedTuple):
    """The arrays have the layout of `SeparateReplacements`, with one feature."""

    predictions: DeviceArray
    marginal_donors: DeviceArray  # whose residuals the draws have
    mean_predictions: DeviceArray  # of each row, over its draws
    is_strongly_dependent: bool

    def reduce[S](self, reducer: PairReducer[S]) -> tuple[S, S]:
        """Reduce the predictions and, for a strongly dependent feature, their means.

        Overdispersed draws would make a redundant feature look necessary, but do not affect the
        mean, so both must increase the loss.
        """
        statistics = reducer.reduce_pairs(self.predictions, self.marginal_donors)
        if not self.is_strongly_dependent:
            return statistics, statistics
        means = repeat_rows(self.mean_predictions, self.marginal_donors.shape[2])
        return statistics, reducer.reduce_pairs(means, self.marginal_donors)


@dataclass(frozen=True, eq=False)
class ConditionalReplacer:
    """Replaces a feature by draws from its distribution given the other features."""

    marginal: MarginalReplacer
    sampler: ConditionalSampler

    @classmethod
    def fit(cls, features: FeatureSet, marginal: MarginalReplacer) -> "ConditionalReplacer":
        rows = marginal.batch.rows
        return cls(marginal, ConditionalSampler(rows.to_table(), features, rows.weights))

    def reduce_features[S](
        self, feature_indices: Sequence[int], reducer: PairReducer[S]
    ) -> tuple[S, S]:
        (index,) = feature_indices
        return self.resample_feature(index, self.sampler.fit_feature(index)).reduce(reducer)

    def resample_feature(self, feature_index: int, model: ConditionalModel) -> ResampledFeature:
        batch, donor_sampler = self.marginal.batch, self.marginal.sampler
        if model.strongest_predictor is None:
            marginal_donors = to_host(self.marginal.draw_donors([feature_index]))
        else:
            marginal_donors = donor_sampler.draw_donors(model.compute_sort_keys()[None])
        rng = batch.create_rng("redraw", feature_index, batch.rows.row_indices[0])
        donors = model.sample_donors(marginal_donors[0], rng)
        replacements = SeparateReplacements([feature_index], donors[None])
        predictions = batch.evaluator.predict_separately(replacements)
        baseline = batch.evaluator.baseline_predictions
        return ResampledFeature(
            predictions,
            to_device(marginal_donors, predictions),
            compute_donor_means(predictions, baseline, donor_sampler.donor_weights),
            model.is_strongly_dependent,
        )


def count_check_predictions(feature_count: int, row_count: int = _MIN_CHECK_ROW_COUNT) -> int:
    """Bound the predictions of `find_possibly_redundant_features`, for a single model."""
    return row_count * (1 + feature_count * (2 + _CHECK_REPEAT_COUNT))


def find_possibly_redundant_features(
    context: AnalysisContext,
    feature_indices: Iterable[int],
    compute_residuals: ResidualFunction | None = None,
    *,
    sample: RowBatch | None = None,
    link: OutputLink | None = None,
) -> list[int]:
    """Return the features whose conditional model is misspecified, and that may add nothing.

    Misspecification appears as residuals that are correlated between rows that are nearest
    neighbors in up to three of the most influential features. `sample` and `link` default to those
    of the context and its objective.
    """
    feature_indices = list(feature_indices)
    if not feature_indices:
        return []
    row_cost = context.backend.model_count * count_check_predictions(len(context.features), 1)
    max_row_count = min(_MAX_CHECK_ROW_COUNT, get_meter().remaining_predictions / row_cost)
    rows = select_check_rows(sample or context.sample).head(int(max_row_count))
    if len(rows) < _MIN_CHECK_ROW_COUNT:
        return []
    link = link or context.require_objective().link
    check = _RedundancyCheck(context, rows, link, compute_residuals)
    return list(filter(check.is_possibly_redundant, feature_indices))


def select_check_rows(sample: RowBatch) -> RowBatch:
    """Drop rows with weight 0, and keep only each group's first row if enough remain.

    The rows of a group would be each other's nearest neighbors.
    """
    sample = sample.drop_zero_weights()
    if sample.groups is None:
        return sample
    first_positions = np.sort(np.unique(sample.groups, return_index=True)[1])
    return sample.take(first_positions) if len(first_positions) >= _MIN_CHECK_ROW_COUNT else sample


class _RedundancyCheck:
    def __init__(
        self,
        context: AnalysisContext,
        rows: RowBatch,
        link: OutputLink,
        compute_residuals: ResidualFunction | None,
    ) -> None:
        marginal = load_marginal_replacer(context, rows, link, _CHECK_REPEAT_COUNT)
        evaluator, features = marginal.batch.evaluator, context.get_cached(detect_category_codes)
        self._replacer = ConditionalReplacer.fit(features, marginal)
        self._y_true, self._compute_residuals = rows.y_true, compute_residuals
        self._predictions = to_host(evaluator.baseline_predictions)
        self._influential_features = self._rank_influential_features(len(features))
        self._get_neighbors = cache(self._find_neighbors)

    def is_possibly_redundant(self, feature_index: int) -> bool:
        others = [index for index in self._influential_features if index != feature_index]
        others = others[:_INFLUENTIAL_FEATURE_COUNT]
        subspaces = [subspace for size in (1, 2, 3) for subspace in combinations(others, size)]
        model = self._replacer.sampler.fit_feature(feature_index)
        z_scores = [
            compute_neighbor_z_score(model.residuals, self._get_neighbors(subspace))
            for subspace in subspaces
        ]
        if max(z_scores, default=0) < _MIN_MISSPECIFICATION_Z_SCORE:
            return False
        means = to_host(self._replacer.resample_feature(feature_index, model).mean_predictions)
        if self._compute_residuals is None and self._y_true.shape != means.shape:
            return True
        residuals = np.nan_to_num((self._compute_residuals or np.subtract)(self._y_true, means))
        neighbors = self._get_neighbors(subspaces[np.argmax(z_scores)])
        correlation = compute_neighbor_correlations(model.residuals, neighbors).max()
        threshold = _SEVERE_CASE_MIN_Z_SCORE if correlation > _SEVERE_NEIGHBOR_CORRELATION else 0
        return _compute_gain_z_score(residuals, self._predictions - means, neighbors) <= threshold

    def _find_neighbors(self, subspace: tuple[int, ...]) -> IntArray:
        variables = self._replacer.sampler.variables
        return find_nearest_neighbors(np.hstack([variables[i].values[:, :1] for i in subspace]))

    def _rank_influential_features(self, feature_count: int) -> list[int]:
        rows = np.arange(min(len(self._predictions), _RANKING_ROW_COUNT))
        pairs, evaluator = (
            RowPairs(rows, np.roll(rows, 1)[:, None]),
            self._replacer.marginal.batch.evaluator,
        )
        baseline, effects = self._predictions[rows], []
        for index in range(feature_count):
            replacement = FeatureReplacement(index, pairs)
            predictions = evaluator.reduce_perturbed(replacement, PredictionGather())
            effects.append(np.square(predictions - baseline).sum())
        ranking = np.argsort(effects)[::-1][: _INFLUENTIAL_FEATURE_COUNT + 1]
        return [int(index) for index in ranking if effects[index]]


def _compute_gain_z_score(
    residuals: FloatArray, contributions: FloatArray, neighbors: IntArray
) -> float:
    """Test whether a row's residual covaries more with its own contribution than a neighbor's."""
    cross_products = (
        residuals * contributions[neighbors] + residuals[neighbors] * contributions
    ) / 2
    gains = (residuals * contributions - _NEIGHBOR_DISTANCE_FACTOR * cross_products).sum(axis=1)
    centered = gains - gains.mean()
    influence = centered + np.bincount(neighbors, centered, len(gains)) / 2
    return float(gains.sum() / (np.linalg.norm(influence) or 1))
