"""Squared first and second differences of predictions, for the methods that need no targets."""

from dataclasses import dataclass
from functools import lru_cache
from threading import Lock
from typing import NamedTuple, cast

import numpy as np

from weighin.core.arrays import DeviceArray, FloatArray, get_namespace, to_device
from weighin.core.compilation import compile_kernel
from weighin.evaluation.backend import BatchEvaluator
from weighin.evaluation.donors import DonorSampler
from weighin.evaluation.perturbations import FeatureReplacement, RowPairs
from weighin.evaluation.reducers.base import PairReducer, repeat_rows
from weighin.evaluation.reducers.pair_summation import PairSummation
from weighin.evaluation.rounding import RoundingBound
from weighin.stats.accumulators import PairAccumulator

MAX_CACHED_FEATURE_COUNT = 32


class SquareSummation:
    """Sums the squares of per-pair differences, for all rows and for each segment."""

    def __init__(
        self, sampler: DonorSampler, baseline_predictions: DeviceArray, fold_count: int
    ) -> None:
        self.repeated_baseline = repeat_rows(baseline_predictions, sampler.repeat_count)
        self._summations = [
            PairSummation.create(sampler.batch, weights, fold_count)
            for weights in sampler.compute_segment_weights()
        ]
        output_count = baseline_predictions.shape[1]
        self.pair_weights = PairAccumulator.stack(
            [summation.sum_weights(output_count) for summation in self._summations], axis=0
        )

    def sum_squares(self, differences: DeviceArray, donors: DeviceArray) -> PairAccumulator:
        """`differences` has shape (output, feature, pair)."""
        squares = differences * differences
        sums = [summation.sum_terms(squares, donors) for summation in self._summations]
        return PairAccumulator.stack(sums, axis=0)


@dataclass(frozen=True, eq=False)
class SquaredDifference(PairReducer[PairAccumulator]):
    """Sum the squared difference between perturbed and unperturbed predictions."""

    summation: SquareSummation
    output_scales: FloatArray | None = None

    def reduce_pairs(self, predictions: DeviceArray, donors: DeviceArray) -> PairAccumulator:
        shape = (predictions.shape[1], donors.shape[0], -1)
        by_feature = get_namespace(predictions).reshape(predictions.T, shape)
        differences = by_feature - self.summation.repeated_baseline.T[:, None]
        if self.output_scales is not None:
            differences *= to_device(self.output_scales[:, None, None], predictions)
        return self.summation.sum_squares(differences, donors)


class _SingleEffect(NamedTuple):
    """One feature's terms in a halved second difference, with half of the baseline's terms."""

    values: DeviceArray
    rounding_error: DeviceArray


class SecondDifference:
    """Sum the squares of `(f(a, b) - f(a) - f(b) + f()) / 2` for a pair of replaced features."""

    def __init__(
        self,
        summation: SquareSummation,
        rounding: RoundingBound,
        evaluator: BatchEvaluator,
        pairs: RowPairs,
    ) -> None:
        self._summation, self._rounding = summation, rounding
        baseline = summation.repeated_baseline
        self._donors = to_device(pairs.donors[None], baseline)
        baseline_error = rounding.compute_error(baseline) / 2

        @lru_cache(MAX_CACHED_FEATURE_COUNT)
        def compute_single_effect(feature_index: int) -> _SingleEffect:
            predictions = evaluator.predict_perturbed(FeatureReplacement(feature_index, pairs))
            error = rounding.compute_error(predictions) + baseline_error
            return _SingleEffect((predictions - baseline / 2) / 2, error)

        self._compute_single_effect = compute_single_effect
        self._locks: dict[int, Lock] = {}

    def reduce(
        self, evaluator: BatchEvaluator, perturbation: FeatureReplacement
    ) -> PairAccumulator:
        feature_indices = cast(tuple[int, int], perturbation.features)
        first, second = map(self._get_single_effect, feature_indices)
        joint = evaluator.predict_perturbed(perturbation)
        if self._rounding.has_recovered_logits:
            first = first._replace(
                rounding_error=first.rounding_error + self._rounding.compute_error(joint)
            )
        differences = _compute_second_differences(joint, first, second).T[:, None]
        return self._summation.sum_squares(differences, self._donors)

    def _get_single_effect(self, feature_index: int) -> _SingleEffect:
        with self._locks.setdefault(feature_index, Lock()):  # no two threads predict the same rows
            return self._compute_single_effect(feature_index)


def _compute_second_differences(
    joint: DeviceArray, first: _SingleEffect, second: _SingleEffect
) -> DeviceArray:
    """A difference within the rounding error is 0, so that additive features score exactly 0."""
    if isinstance(joint, np.ndarray):
        differences = np.empty(joint.shape, order="F")
        _subtract_effects(*(array.ravel("F") for array in (joint, *first, *second, differences)))
        return differences
    xp = get_namespace(joint)
    differences = joint / 2 - first.values - second.values
    return differences * (xp.abs(differences) > first.rounding_error + second.rounding_error)


@compile_kernel
def _subtract_effects(
    joint: FloatArray,
    first: FloatArray,
    first_error: FloatArray,
    second: FloatArray,
    second_error: FloatArray,
    differences: FloatArray,
) -> None:
    for pair in range(len(differences)):
        difference = joint[pair] / 2 - first[pair] - second[pair]
        exceeds_rounding = abs(difference) > first_error[pair] + second_error[pair]
        differences[pair] = difference if exceeds_rounding else 0.0
