"""The increase in loss as features are marginalized one at a time, for SAGE."""

from dataclasses import dataclass

import numpy as np

from weighin.core.arrays import DeviceArray, FloatArray, get_namespace, to_device, to_host
from weighin.evaluation.backend import BatchEvaluator
from weighin.evaluation.perturbations import SequentialReplacement
from weighin.metrics.base import RowwiseMetric


@dataclass(frozen=True, eq=False)
class MarginalLoss:
    """Return each feature's contribution to each row's loss, as (row_count, feature_count).

    The prediction at a step is the mean over the row's donors, whose number must be even.
    """

    metric: RowwiseMetric
    y_true: FloatArray  # of the perturbed rows

    def reduce(self, evaluator: BatchEvaluator, perturbation: SequentialReplacement) -> FloatArray:
        half_means = _predict_half_means(evaluator, perturbation)
        if self.metric.requires_host:
            half_means = to_host(half_means)
        xp, step_count = get_namespace(half_means), half_means.shape[0]
        y_true = xp.tile(to_device(self.y_true, half_means), (step_count, 1))

        def compute_losses(means: DeviceArray) -> DeviceArray:
            predictions = xp.reshape(xp.permute_dims(means, (0, 2, 1)), (y_true.shape[0], -1))
            terms = self.metric.compute_terms(y_true, predictions, None)
            return xp.reshape(xp.mean(terms, axis=1), (step_count, -1))

        # The loss of a mean of n draws has a bias proportional to 1 / n, which Richardson
        # extrapolation removes.
        first, second = half_means[..., 0], half_means[..., 1]
        losses = 2 * compute_losses((first + second) / 2)
        losses = losses - (compute_losses(first) + compute_losses(second)) / 2
        increases = self.metric.loss_sign * to_host(losses[1:] - losses[:-1]).T
        contributions = np.empty(increases.shape)
        np.put_along_axis(contributions, perturbation.feature_orders, increases, axis=1)
        return contributions


def _predict_half_means(
    evaluator: BatchEvaluator, perturbation: SequentialReplacement
) -> DeviceArray:
    """Average over each half of the donors, giving shape (1 + steps, outputs, rows, 2)."""
    pairs, baseline = perturbation.pairs, evaluator.baseline_predictions
    xp, half_count = get_namespace(baseline), pairs.repeat_count // 2
    step_count = perturbation.feature_orders.shape[1]
    baseline = baseline[to_device(pairs.rows, baseline)].T
    # Averaging differences keeps the contribution of an unused feature at exactly 0.
    deltas = evaluator.predict_steps(perturbation, step_count)
    deltas -= xp.repeat(baseline, pairs.repeat_count, axis=1)[:, None]
    halves = xp.reshape(deltas, (baseline.shape[0], step_count, -1, 2, half_count))
    shape = (step_count + 1, *baseline.shape, 2)
    half_means = xp.zeros(shape, dtype=baseline.dtype, device=baseline.device)
    half_means[1:] = xp.permute_dims(xp.mean(halves, axis=4), (1, 0, 2, 3))
    half_means += baseline[:, :, None]
    return half_means
