"""Tests of each feature with the trained models, on their held-out rows.

Each hypothesis has two tests, which are combined by Bonferroni's correction. The conditional one
uses the loss under conditional resampling, and the covariance with the residuals. The marginal one
uses the loss under permutation, and the covariance with the target.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import FloatArray, to_host
from weighin.evaluation.reducers.loss_change import LossChange
from weighin.execution.local_executor import run_tasks
from weighin.methods.perturbation.pair_jobs import load_marginal_replacer
from weighin.methods.perturbation.resampling import (
    ConditionalReplacer,
    find_possibly_redundant_features,
)
from weighin.preparation.context import AnalysisContext
from weighin.stats.accumulators import PairAccumulator
from weighin.stats.conditional_sampler import ConditionalModel
from weighin.stats.intervals import SIGNIFICANCE_LEVEL
from weighin.stats.pair_estimates import estimate_from_pairs
from weighin.workflows.study.feature_tests import FeaturePValues, FeatureTester

_MIN_SAMPLING_UNIT_COUNT = 5
_REPEAT_COUNT = 5


class _LoadedCrossFit(NamedTuple):
    replacer: ConditionalReplacer
    loss_change: LossChange | None  # `None` if no loss test is valid


class _FeatureStatistics(NamedTuple):
    """The loss changes are summed over the cross-fits, and are empty if their test is invalid."""

    resampled_changes: tuple[PairAccumulator, ...]
    permuted_changes: tuple[PairAccumulator, ...]
    residual_p_value: float
    marginal_p_value: float


def run_held_out_tests(tester: FeatureTester) -> FeaturePValues:
    conditional, marginal = np.ones((2, len(tester.features)))
    if len(np.unique(tester.batch.sampling_units)) < _MIN_SAMPLING_UNIT_COUNT:
        return FeaturePValues(conditional, marginal)
    indices = tester.tested_indices
    conditional[indices], marginal[indices] = _HeldOutTester(tester).compute_p_values()
    redundant_indices = find_possibly_redundant_features(
        tester.contexts[0],
        np.flatnonzero(conditional < SIGNIFICANCE_LEVEL).tolist(),
        tester.compute_residuals,
        sample=tester.sample,
        link=tester.objective.link,
    )
    marginal[redundant_indices] = np.minimum(marginal, conditional)[redundant_indices]
    conditional[redundant_indices] = 1.0
    return FeaturePValues(conditional, marginal)


def combine_p_values_bonferroni(first: FloatArray, second: FloatArray) -> FloatArray:
    return np.asarray(np.minimum(2 * np.minimum(first, second), 1))


class _HeldOutTester:
    def __init__(self, tester: FeatureTester) -> None:
        self._tester, self._dependence = tester, tester.dataset.dependence
        self._cross_fits = [self._load_cross_fit(context) for context in tester.contexts]

    def compute_p_values(self) -> FeaturePValues:
        """Return the p-values of the tested features only."""
        context = self._tester.contexts[0]
        tasks = [partial(self._measure_feature, index) for index in self._tester.tested_indices]
        statistics = run_tasks(tasks, context.backend, context.options.n_jobs)
        resampled, permuted, residual, marginal = zip(*statistics, strict=True)
        return FeaturePValues(
            combine_p_values_bonferroni(self._test_loss_changes(resampled), np.array(residual)),
            combine_p_values_bonferroni(self._test_loss_changes(permuted), np.array(marginal)),
        )

    def _load_cross_fit(self, context: AnalysisContext) -> _LoadedCrossFit:
        tester, row_count = self._tester, len(self._tester.batch)
        rows = replace(tester.batch, folds=context.sample.head(row_count).folds)
        marginal = load_marginal_replacer(context, rows, tester.objective.link, _REPEAT_COUNT)
        replacer = ConditionalReplacer(marginal, tester.sampler)
        # Read here, so that the tasks do not race to compute it.
        predictions = marginal.batch.evaluator.baseline_predictions
        if self._dependence.is_large_spatial:  # the models were trained on neighboring rows
            return _LoadedCrossFit(replacer, None)
        weights = marginal.sampler.compute_segment_weights()
        reducer = LossChange(tester.objective, rows, predictions, weights, context.fold_count)
        return _LoadedCrossFit(replacer, reducer)

    def _measure_feature(self, feature_index: int) -> _FeatureStatistics:
        model = self._tester.sampler.fit_feature(feature_index)
        # Without a predictor, conditional resampling is a permutation.
        has_predictor = model.strongest_predictor is not None
        means: list[FloatArray] = []
        resampled: list[tuple[PairAccumulator, ...]] = []
        permuted: list[tuple[PairAccumulator, ...]] = []
        for replacer, loss_change in self._cross_fits:
            feature = replacer.resample_feature(feature_index, model)
            means.append(to_host(feature.mean_predictions))
            if loss_change is None:
                continue
            resampled.append(feature.reduce(loss_change))
            # With dependent rows, a model also uses features that are spuriously correlated.
            if self._dependence.is_dependent:
                continue
            if has_predictor:
                permuted.append(replacer.marginal.reduce_features([feature_index], loss_change))
            else:
                permuted.append(resampled[-1][:1])
        return _FeatureStatistics(
            _sum_over_cross_fits(resampled),
            _sum_over_cross_fits(permuted),
            self._test_residuals(feature_index, model, np.mean(means, axis=0)),
            self._tester.compute_marginal_p_value([feature_index]) if has_predictor else 1.0,
        )

    def _test_residuals(
        self, feature_index: int, model: ConditionalModel, mean_predictions: FloatArray
    ) -> float:
        tester = self._tester
        values = tester.normal_scores.get(feature_index, model.variable.values)
        all_residuals = [tester.compute_residuals(tester.batch.y_true, mean_predictions)]
        is_coordinate = tester.features.names[feature_index] in self._dependence.coordinate_columns
        if self._dependence.is_large_spatial and not is_coordinate:
            # The models learn the target's spatial pattern, so their residuals understate the
            # sampling error. Those of a regression on the other features do not.
            fit = tester.sampler.term_library.fit_stepwise(tester.response, feature_index)
            all_residuals.append(tester.response - fit.fitted_values)
        compute_p_value = tester.covariances.compute_conditional_p_value
        return max(
            compute_p_value(residuals, values, feature_index, tester.sampler)
            for residuals in all_residuals
        )

    def _test_loss_changes(self, by_feature: Sequence[tuple[PairAccumulator, ...]]) -> FloatArray:
        """Return each feature's largest p-value over its loss changes, or 1 if it has none."""
        if not by_feature[0]:
            return np.ones(len(by_feature))
        reducers = [reducer for _, reducer in self._cross_fits if reducer is not None]
        (pair_weights,) = _sum_over_cross_fits([(reducer.pair_weights,) for reducer in reducers])
        pair_weights = pair_weights.get_segment(0)
        unit_fractions = pair_weights.by_unit / pair_weights.by_unit.sum()
        factor = self._tester.contexts[0].standard_error_factor
        p_values = []
        for changes in zip(*by_feature, strict=True):
            sums = PairAccumulator.concatenate_features(changes).get_segment(0)
            p_values.append(
                estimate_from_pairs(
                    sums, pair_weights, _REPEAT_COUNT, unit_fractions, factor
                ).p_values
            )
        return np.asarray(np.max(p_values, axis=0))


def _sum_over_cross_fits(
    by_cross_fit: Sequence[tuple[PairAccumulator, ...]],
) -> tuple[PairAccumulator, ...]:
    return tuple(reduce(PairAccumulator.merge, sums) for sums in zip(*by_cross_fit, strict=True))
