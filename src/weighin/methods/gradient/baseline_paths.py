"""The paths of integrated gradients from the mean baseline, and that baseline's sampling error."""

from functools import cache
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.evaluation.backend import BatchEvaluator
from weighin.evaluation.perturbations import IntegrationPath
from weighin.methods.gradient.model_gradients import ModelGradients
from weighin.methods.gradient.unit_sums import compute_mean_influence

PILOT_ROW_COUNT = 128
_PILOT_NODE_COUNT = 3
_BASELINE_ROW_COUNT = 16  # baselines differ only in their fixed columns
_MIN_PILOT_ROWS_PER_COLUMN = 4  # for the regression that estimates interactions
_COLLINEARITY_TOLERANCE = 1e-6


class PathAttributions(NamedTuple):
    path: IntegrationPath
    displacements: FloatArray  # (row, column): end minus start
    mean_gradients: FloatArray  # (row, output, column)
    values: FloatArray  # (row, output, feature)


def compute_attributions(
    gradients: ModelGradients, evaluator: BatchEvaluator, points: FloatArray, node_count: int
) -> PathAttributions:
    """Integrate from the column means to the encoded rows `points`.

    Nondifferentiable columns, missing values and padding stay fixed at the row's own value.
    """
    is_fixed = gradients.nondifferentiable_columns | np.isnan(points)
    if padding := gradients.model.padding:
        is_fixed |= padding.compute_mask(points)
    start = np.where(is_fixed, points, gradients.moments.means)
    path = IntegrationPath(start, points, *_get_quadrature_rule(node_count))
    mean_gradients = gradients.compute_gradients(evaluator, path)
    displacements = np.where(is_fixed, 0, points - start)
    values = gradients.sum_by_feature(mean_gradients * displacements[:, None, :])
    return PathAttributions(path, displacements, mean_gradients, values)


def count_baseline_gradients(row_count: int) -> int:
    """Bound the gradients that `BaselineInfluence` computes for an estimate on `row_count` rows."""
    return _PILOT_NODE_COUNT * min(row_count, PILOT_ROW_COUNT) + _BASELINE_ROW_COUNT


class BaselineInfluence:
    """The first-order effect of the baseline's sampling error on the mean absolute attributions.

    In an additive model, moving column c of the baseline changes only the attribution of its own
    feature, by minus the gradient at the baseline. Interactions add terms in the Hessian, which a
    regression on pilot rows estimates if there are few columns.
    """

    def __init__(self, gradients: ModelGradients) -> None:
        self._gradients = gradients
        moments, sample = gradients.moments, gradients.scale_sample
        centered = moments.deviations / moments.finite_fractions
        self._mean_influence = compute_mean_influence(sample, np.nan_to_num(centered, copy=False))

        column_count = gradients.model.encoded_column_count
        pilot = gradients.get_pilot_rows(PILOT_ROW_COUNT)
        can_regress = len(pilot) >= _MIN_PILOT_ROWS_PER_COLUMN * column_count
        pilot = pilot if can_regress else pilot.head(_BASELINE_ROW_COUNT)
        points = gradients.scale_points[: len(pilot)].copy()
        attributions = compute_attributions(
            gradients, gradients.load_batch(pilot), points, _PILOT_NODE_COUNT if can_regress else 1
        )
        self._baseline_gradients = self._compute_baseline_gradients(attributions)
        self._interaction_influence: FloatArray | float = 0.0
        if can_regress:
            jacobian = self._estimate_interaction_jacobian(attributions, pilot.effective_weights)
            self._interaction_influence = jacobian @ self._mean_influence

    def compute_influence(self, mean_signs: FloatArray) -> FloatArray:
        """Map the attributions' mean signs (output, feature) to the influence (feature, unit)."""
        column_signs = mean_signs[:, self._gradients.model.column_to_feature]
        derivatives = -(column_signs * self._baseline_gradients).mean(axis=0)
        additive_influence = self._gradients.sum_by_feature(self._mean_influence.T * derivatives).T
        return additive_influence + self._interaction_influence

    def _compute_baseline_gradients(self, attributions: PathAttributions) -> FloatArray:
        """Return the mean gradient at the start of the paths, of shape (output, column)."""
        gradients = self._gradients
        batch = gradients.get_pilot_rows(_BASELINE_ROW_COUNT)
        path = IntegrationPath.from_points(attributions.path.start[: len(batch)])
        values = gradients.compute_gradients(gradients.load_batch(batch), path)
        is_mean = (path.start == gradients.moments.means) & ~gradients.nondifferentiable_columns
        return np.asarray((values * is_mean[:, None, :]).mean(axis=0))

    def _estimate_interaction_jacobian(
        self, attributions: PathAttributions, weights: FloatArray
    ) -> FloatArray:
        """Differentiate the values by the baseline through interactions: (feature, column).

        For a quadratic model, the path-averaged gradient is linear in the displacement d, with
        slope H / 2. Moving column c of the baseline then transfers H[b, c] * d[b] / 2 from the
        attribution of c to that of each column b of another feature.
        """
        column_to_feature = self._gradients.model.column_to_feature
        fractions, displacements = weights / weights.sum(), attributions.displacements
        half_hessians = _regress_gradients(displacements, attributions.mean_gradients, fractions)
        half_hessians *= column_to_feature[:, None] != column_to_feature
        signs = np.sign(attributions.values)[:, :, column_to_feature]
        # Element [k, b, c] is the mean of d[b] times the sign for output k and the feature of c.
        signed_means = np.einsum("ib,ikc->kbc", displacements * fractions[:, None], signs)
        gains = (half_hessians * np.einsum("kbb->kb", signed_means)[:, :, None]).mean(axis=0)
        losses = (half_hessians * signed_means).sum(axis=1).mean(axis=0)
        return self._gradients.sum_by_feature(gains.T - np.diag(losses)).T


def _regress_gradients(
    displacements: FloatArray, mean_gradients: FloatArray, fractions: FloatArray
) -> FloatArray:
    """Return weighted least-squares slopes, of shape (output, displacement, gradient column)."""
    root_fractions = np.sqrt(fractions)[:, None]
    design = (displacements - fractions @ displacements) * root_fractions
    norms = np.linalg.norm(design, axis=0)
    # The relative bound excludes constant columns, whose centered values are rounding errors.
    is_varying = norms > _COLLINEARITY_TOLERANCE * np.abs(displacements).max(axis=0)
    norms = np.where(is_varying, norms, np.inf)
    inverse = np.linalg.pinv(design / norms, _COLLINEARITY_TOLERANCE) / norms[:, None]
    return np.asarray((inverse * root_fractions.T) @ mean_gradients.transpose(1, 0, 2))


@cache
def _get_quadrature_rule(node_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the Gauss-Legendre nodes and weights for the interval [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(node_count)
    return (nodes + 1) / 2, weights / 2
