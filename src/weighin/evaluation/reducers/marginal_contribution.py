"""The change in prediction as features are replaced one at a time, for Shapley values."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import DeviceArray, FloatArray, IntArray, get_namespace, to_device, to_host
from weighin.core.compilation import compile_kernel
from weighin.evaluation.backend import BatchEvaluator
from weighin.evaluation.perturbations import RowPairs, SequentialReplacement

_RELATIVE_ROUNDING_ERROR = 2e-6


class Contributions(NamedTuple):
    """Both arrays have shape (row_count, output_count, feature_count)."""

    means: FloatArray
    variances: FloatArray  # Monte Carlo variances of the means


def draw_antithetic_replacement(
    pairs: RowPairs, feature_count: int, order_count: int, rng: np.random.Generator
) -> SequentialReplacement:
    """Draw `order_count` random feature orders for each pair, each followed by its reverse."""
    rows, donors = (np.repeat(indices, 2 * order_count) for indices in pairs.flattened)
    feature_orders = np.empty((len(rows), feature_count), np.int32)
    _fill_antithetic_orders(rng.random((len(rows) // 2, feature_count)), feature_orders)
    return SequentialReplacement(feature_orders, RowPairs(rows, donors[:, None]))


@dataclass(frozen=True, eq=False)
class MarginalContribution:
    """Average the steps of a `draw_antithetic_replacement` by row and feature."""

    row_count: int
    order_count: int
    final_predictions: DeviceArray  # per (row, donor) pair, with every feature replaced

    def reduce(
        self, evaluator: BatchEvaluator, perturbation: SequentialReplacement
    ) -> Contributions:
        paths = _predict_paths(evaluator, perturbation, self.final_predictions)
        orders = perturbation.feature_orders
        if not isinstance(paths, np.ndarray):
            return self._average_on_device(paths, orders)
        means, variances = np.zeros((2, self.row_count, len(paths), orders.shape[1]))
        scratch = np.empty((self.order_count, orders.shape[1]))
        _average_contributions(paths, orders, scratch, means, variances)
        return Contributions(means, variances)

    def _average_on_device(self, paths: DeviceArray, orders: IntArray) -> Contributions:
        xp = get_namespace(paths)
        shape = (paths.shape[0], self.row_count, -1, self.order_count, orders.shape[1])
        draws = xp.reshape(_compute_draws(paths, orders), shape)
        means = xp.mean(draws, axis=(2, 3))
        variances = xp.mean(xp.var(draws, axis=3, correction=1), axis=2)
        variances = variances / (self.order_count * draws.shape[2])
        return Contributions(to_host(means).swapaxes(0, 1), to_host(variances).swapaxes(0, 1))


@dataclass(frozen=True, eq=False)
class ContributionDraws:
    """Return the contributions in each antithetic pair of orders, as (output, draw, feature)."""

    final_predictions: DeviceArray  # per (row, donor) pair, with every feature replaced

    def reduce(self, evaluator: BatchEvaluator, perturbation: SequentialReplacement) -> FloatArray:
        paths = _predict_paths(evaluator, perturbation, self.final_predictions)
        return to_host(_compute_draws(paths, perturbation.feature_orders))


def _predict_paths(
    evaluator: BatchEvaluator, perturbation: SequentialReplacement, final_predictions: DeviceArray
) -> DeviceArray:
    """Return predictions of shape (output_count, 1 + feature_count, path_count)."""
    baseline = evaluator.baseline_predictions
    xp, (path_count, feature_count) = get_namespace(baseline), perturbation.feature_orders.shape
    shape = (baseline.shape[1], feature_count + 1, path_count)
    paths = xp.empty(shape, dtype=baseline.dtype, device=baseline.device)
    paths[:, 0] = baseline[to_device(perturbation.pairs.rows, baseline)].T
    paths[:, 1:-1] = evaluator.predict_steps(perturbation, feature_count - 1)
    paths[:, -1] = xp.repeat(final_predictions.T, path_count // final_predictions.shape[0], axis=1)
    # The final predictions differ from the path's by rounding, which must not be attributed to an
    # unused feature.
    endpoints = paths[:, ::feature_count]
    ranges = xp.max(endpoints, axis=(1, 2)) - xp.min(endpoints, axis=(1, 2))
    last_steps = xp.abs(paths[:, -1] - paths[:, -2])
    is_rounding = last_steps <= _RELATIVE_ROUNDING_ERROR * ranges[:, None]
    paths[:, -1] = xp.where(is_rounding, paths[:, -2], paths[:, -1])
    return paths


def _compute_draws(paths: DeviceArray, orders: IntArray) -> DeviceArray:
    xp = get_namespace(paths)
    by_step = xp.permute_dims(paths[:, :-1] - paths[:, 1:], (0, 2, 1))
    feature_steps = xp.argsort(to_device(orders, paths), axis=1)
    by_feature = xp.take_along_axis(by_step, feature_steps[None], axis=2)
    return (by_feature[:, ::2] + by_feature[:, 1::2]) / 2


@compile_kernel
def _fill_antithetic_orders(uniforms: FloatArray, orders: IntArray) -> None:
    """Fill even rows by the inside-out Fisher-Yates shuffle, and odd rows with their reverses."""
    feature_count = orders.shape[1]
    for draw in range(len(uniforms)):
        order = orders[2 * draw]
        for position in range(feature_count):
            swap_position = int(uniforms[draw, position] * (position + 1))
            order[position] = order[swap_position]
            order[swap_position] = position
        for position in range(feature_count):
            orders[2 * draw + 1, position] = order[feature_count - 1 - position]


@compile_kernel
def _average_contributions(
    paths: FloatArray, orders: IntArray, draws: FloatArray, means: FloatArray, variances: FloatArray
) -> None:
    """The equivalent of `_average_on_device` for NumPy. `draws` is scratch space."""
    row_count, output_count, feature_count = means.shape
    order_count = len(draws)
    donor_count = len(orders) // (2 * order_count * row_count)
    variance_divisor = order_count * (order_count - 1) * donor_count**2
    for output in range(output_count):
        path = paths[output]
        for pair in range(row_count * donor_count):
            for draw in range(order_count):
                forward = 2 * (pair * order_count + draw)
                for step in range(feature_count):
                    reverse_step = feature_count - 1 - step
                    change = path[step, forward] - path[step + 1, forward]
                    change = change + path[reverse_step, forward + 1]
                    change = change - path[reverse_step + 1, forward + 1]
                    draws[draw, orders[forward, step]] = change / 2
            for feature in range(feature_count):
                mean = squared_deviations = 0.0
                for draw in range(order_count):
                    mean += draws[draw, feature] / order_count
                for draw in range(order_count):
                    squared_deviations += (draws[draw, feature] - mean) ** 2
                row = pair // donor_count
                means[row, output, feature] += mean / donor_count
                variances[row, output, feature] += squared_deviations / variance_divisor
