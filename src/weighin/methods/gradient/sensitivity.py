"""Sensitivity: the magnitude and direction of the output's response to a small input change."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.seeding import RandomState
from weighin.data.row_batch import RowBatch
from weighin.evaluation.backend import BatchEvaluator
from weighin.evaluation.perturbations import IntegrationPath
from weighin.methods.gradient.costs import build_gradient_cost
from weighin.methods.gradient.feature_variances import BLOCK_PILOT_ROW_COUNT, FeatureVariances
from weighin.methods.gradient.importance import build_gradient_importance
from weighin.methods.gradient.jobs import (
    GradientReducer,
    GradientStatistics,
    estimate_from_gradients,
)
from weighin.methods.gradient.model_gradients import ModelGradients
from weighin.methods.gradient.unit_sums import accumulate_means, compute_influence, sum_by_segment
from weighin.methods.result_builder import include_member_values
from weighin.methods.row_limits import RowCost, estimate_within_limits
from weighin.preparation.argument_types import (
    ColumnSelection,
    Device,
    FeatureGroups,
    InputData,
    ModelLike,
    Preprocessor,
    RowValues,
)
from weighin.preparation.context import AnalysisContext
from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_unscored_context
from weighin.preparation.public import public_api
from weighin.results.types.importance import Importance


@public_api
def sensitivity(
    model: ModelLike,
    X: InputData,
    *,
    budget: int | None = None,
    timeout: float | None = None,
    tolerance: float | None = None,
    top_k: int | None = None,
    sample_weight: RowValues | None = None,
    groups: RowValues | None = None,
    time: RowValues | None = None,
    by: RowValues | None = None,
    feature_names: Sequence[str] | None = None,
    feature_groups: FeatureGroups | None = None,
    feature_axis: int | None = None,
    lags: bool = False,
    padding: float | bool | None = None,
    categorical: ColumnSelection = None,
    preprocess: Preprocessor | None = None,
    probes: ColumnSelection = None,
    output: int | str | None = None,
    output_kind: str | None = None,
    batch_size: int | None = None,
    device: Device | None = None,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Importance:
    """Compute the root-mean-square gradient of each feature, times its standard deviation.

    The 95% confidence intervals include the sampling error of the standard deviations. Segments
    use the standard deviations of all rows, so that their values are comparable.

    Parameters
    ----------

    Returns
    -------
    Importance
        The change in output per standard deviation, with `low`, `high`, and a `direction` from
        -1 to 1.

    Examples
    --------
    >>> import numpy as np, weighin as wi
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> model = wi.Network.from_weights([[2.0, -1.0, 0.0]])
    >>> result = wi.sensitivity(model, X)
    >>> result.values.round().tolist(), result.direction[:2].round().tolist()
    ([2.0, 1.0, 0.0], [1.0, -1.0])
    """
    options = Options.from_arguments(locals())
    return estimate_sensitivity(prepare_unscored_context(model, X, options))


@include_member_values
def estimate_sensitivity(context: AnalysisContext) -> Importance:
    return estimate_within_limits(context, _estimate_rows, partial(_build_cost, context))


def count_min_predictions_sensitivity(context: AnalysisContext) -> int:
    return _build_cost(context).count_min_predictions(context)


def _build_cost(context: AnalysisContext) -> RowCost:
    return build_gradient_cost(context, lambda count: count + min(count, BLOCK_PILOT_ROW_COUNT))


def _estimate_rows(context: AnalysisContext) -> Importance:
    build_result = partial(
        build_gradient_importance, context, "sensitivity", compute_direction=_compute_direction
    )
    return estimate_from_gradients(context, "Differentiating", _SensitivityReducer, build_result)


@dataclass(frozen=True, eq=False)
class _SensitivityStatistics(GradientStatistics):
    """The row terms are the variances of the linearized effects."""

    gradient_sums: FloatArray  # (segment, feature), for the first output
    squared_gradient_sums: FloatArray


class _SensitivityReducer(GradientReducer[_SensitivityStatistics]):
    def __init__(self, gradients: ModelGradients) -> None:
        super().__init__(gradients)
        self._variances = FeatureVariances(gradients)

    def prepare_reference(self) -> None:
        self._log_variance_influence = self._variances.compute_relative_influence()

    def reduce_batch(self, rows: RowBatch, evaluator: BatchEvaluator) -> _SensitivityStatistics:
        path = IntegrationPath.from_points(self.gradients.encode_points(rows))
        column_gradients = self.gradients.compute_gradients(evaluator, path)
        effects = self._variances.compute_effects(rows, column_gradients)
        signed_gradients = effects.signed_gradients[:, 0]
        return _SensitivityStatistics(
            accumulate_means(rows, effects.variances),
            sum_by_segment(rows, signed_gradients),
            sum_by_segment(rows, signed_gradients * signed_gradients),
        )

    def estimate_magnitudes(self, statistics: _SensitivityStatistics) -> FloatArray:
        return np.sqrt(np.maximum(statistics.row_terms.means, 0))

    def compute_row_influence(self, statistics: _SensitivityStatistics) -> FloatArray:
        magnitudes = self.estimate_magnitudes(statistics)
        root_derivatives = 0.5 / np.where(magnitudes > 0, magnitudes, np.inf)
        influence = compute_influence(statistics.row_terms) * root_derivatives[:, :, None]
        return np.asarray(influence.mean(axis=0))

    def compute_reference_influence(self, statistics: _SensitivityStatistics) -> FloatArray:
        values = self.estimate_magnitudes(statistics).mean(axis=0)
        return np.asarray(0.5 * values[:, None] * self._log_variance_influence)


def _compute_direction(folds: Sequence[_SensitivityStatistics]) -> FloatArray | None:
    """Divide the mean gradient by the root-mean-square gradient, if there is a single output."""
    if len(folds[0].row_terms.means) > 1:
        return None
    fold_means = [
        np.array([fold.gradient_sums, fold.squared_gradient_sums]) / fold.row_terms.total_weight
        for fold in folds
    ]
    means, mean_squares = np.mean(fold_means, axis=0)
    with np.errstate(invalid="ignore"):
        return np.asarray(means / np.sqrt(mean_squares))
