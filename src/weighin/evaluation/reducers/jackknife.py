"""Score changes for an opaque metric, whose sampling error requires a jackknife."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import FloatArray, IntArray
from weighin.evaluation.reducers.pair_summation import PairSummation
from weighin.metrics.base import Metric
from weighin.stats.accumulators import PairAccumulator

_JACKKNIFE_UNIT_COUNT = 20
_MIN_REPEAT_COUNT = 5  # for the variance between repeats to be informative
_MAX_POOL_PAIR_COUNT = 8192  # a metric such as concordance is quadratic in its input
_MIN_SUM_RATIO = 1.2  # a pooled score above this multiple of a single repeat's is a sum


class _Pool(NamedTuple):
    """The pairs of several repeats, which are scored together."""

    pair_indices: IntArray
    scale: float  # converts the pooled score to that of one repeat; 1 unless the metric is a sum


class JackknifeScoreChange:
    """`y_true` and `baseline_predictions` have one row per pair."""

    def __init__(
        self,
        metric: Metric,
        summation: PairSummation,
        y_true: FloatArray,
        baseline_predictions: FloatArray,
    ) -> None:
        self._metric, self._y_true = metric, y_true
        self._baseline_predictions = baseline_predictions
        units = summation.sampling_units % _JACKKNIFE_UNIT_COUNT
        self._summation = replace(summation, sampling_units=units)
        self._present_units = np.unique(units)
        self.pair_weights = [self._summation.sum_weights(term_count=1)]
        self._repeat_count = summation.weights.repeat_count
        by_pair = summation.weights.effective_by_pair
        self._repeat_weights = by_pair.reshape(-1, self._repeat_count).sum(axis=0)
        self._pools = self._create_pools()
        self._baseline_scores = self._score_repeats(baseline_predictions)

    def sum_changes(self, predictions: FloatArray, donors: IntArray) -> list[PairAccumulator]:
        """Return sums that give the jackknife variance when they are treated as per-pair sums."""
        by_feature = map(self._sum_feature, np.split(predictions, len(donors)), donors)
        return [PairAccumulator.stack(list(by_feature), axis=0)]

    def _sum_feature(self, predictions: FloatArray, donors: IntArray) -> PairAccumulator:
        sign, weights, units = self._metric.loss_sign, self.pair_weights[0], self._present_units
        by_repeat, without_unit = self._baseline_scores * 0, np.zeros(len(units))
        if not np.array_equal(predictions, self._baseline_predictions):
            by_repeat = sign * (self._score_repeats(predictions) - self._baseline_scores)
            without_unit = sign * self._compute_replicates(predictions, donors)
        total = by_repeat @ self._repeat_weights
        by_unit = weights.by_unit * (total / (weights.total or np.inf))
        remaining_weights = weights.total - weights.by_unit[units]
        by_unit[units] += (without_unit.mean() - without_unit) * remaining_weights
        variance = by_repeat[self._repeat_weights > 0].var() * weights.total**2 if total else 0.0
        return PairAccumulator(
            total,
            by_unit,
            by_output=weights.by_output * np.nan,
            by_fold=weights.by_fold * np.nan,
            donor_noise=0.0,  # unknown, so the interval is conservative
            permutation_variance=variance * (self._repeat_count >= _MIN_REPEAT_COUNT),
            monte_carlo_variance=variance / self._repeat_count,
        )

    def _evaluate(self, predictions: FloatArray, pairs: IntArray | slice) -> float:
        all_weights = self._summation.weights.by_pair
        weights = None if all_weights is None else all_weights[pairs]
        if weights is not None and not weights.any():  # a small segment with same-group donors
            return 0.0
        return self._metric.evaluate(self._y_true[pairs], predictions[pairs], weights)

    def _create_pools(self) -> list[_Pool]:
        row_count, repeat_count = len(self._summation.sampling_units), self._repeat_count
        single_score = self._evaluate(self._baseline_predictions, slice(0, None, repeat_count))
        pool_count = min(-(-row_count * repeat_count // _MAX_POOL_PAIR_COUNT), repeat_count)
        pools = []
        for repeats in np.array_split(np.arange(repeat_count), pool_count):
            pair_indices = (np.arange(row_count)[:, None] * repeat_count + repeats).ravel()
            try:
                pooled_score = self._evaluate(self._baseline_predictions, pair_indices)
            except ValueError:
                pooled_score = np.nan
            is_sum = abs(pooled_score) > _MIN_SUM_RATIO * abs(single_score) > 0
            pools.append(_Pool(pair_indices, single_score / pooled_score if is_sum else 1.0))
        return pools

    def _score_repeats(self, predictions: FloatArray) -> FloatArray:
        count = self._repeat_count
        return np.array([self._evaluate(predictions, slice(i, None, count)) for i in range(count)])

    def _compute_replicates(self, predictions: FloatArray, donors: IntArray) -> FloatArray:
        """Return the change in the score without each unit, as both row and donor."""
        units = self._summation.sampling_units
        row_units, donor_units = units.repeat(self._repeat_count), units[donors].ravel()
        changes = np.zeros(len(self._present_units))
        for pairs, scale in self._pools:
            for position, unit in enumerate(self._present_units):
                subset = pairs[(row_units[pairs] != unit) & (donor_units[pairs] != unit)]
                try:
                    change = self._evaluate(predictions, subset)
                    change -= self._evaluate(self._baseline_predictions, subset)
                except ValueError:  # the metric is undefined on a subset of the rows
                    return changes * np.nan
                changes[position] += change * scale * len(pairs) / donors.size
        return changes
