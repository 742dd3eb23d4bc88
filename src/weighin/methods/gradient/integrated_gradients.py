"""Integrated gradients: each feature's contribution to the change from a mean baseline."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.prediction_meter import LimitReached, get_meter, open_meter
from weighin.core.seeding import RandomState
from weighin.core.validation import check_integer
from weighin.data.row_batch import RowBatch
from weighin.evaluation.backend import BatchEvaluator
from weighin.methods.gradient.baseline_paths import (
    PILOT_ROW_COUNT,
    BaselineInfluence,
    PathAttributions,
    compute_attributions,
    count_baseline_gradients,
)
from weighin.methods.gradient.costs import build_gradient_cost
from weighin.methods.gradient.importance import build_gradient_importance
from weighin.methods.gradient.jobs import (
    FoldResult,
    GradientReducer,
    GradientStatistics,
    estimate_from_gradients,
)
from weighin.methods.gradient.model_gradients import ModelGradients, build_model_gradients
from weighin.methods.gradient.unit_sums import accumulate_means, compute_influence, sum_by_segment
from weighin.methods.result_builder import include_member_values
from weighin.methods.row_limits import RowCost, estimate_within_limits, has_sampling_limits
from weighin.preparation.argument_types import (
    ColumnSelection,
    Device,
    FeatureGroups,
    InputData,
    ModelLike,
    Preprocessor,
    RowValues,
)
from weighin.preparation.budget import require_predictions
from weighin.preparation.context import AnalysisContext
from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_unscored_context
from weighin.preparation.public import public_api
from weighin.results.types.importance import Importance

_CANDIDATE_STEP_COUNTS = (16, 32, 64, 128, 256)
_MAX_STEP_COUNT = 4096
_COMPLETENESS_TOLERANCE = 0.01
_PILOT_TOLERANCE = 0.8 * _COMPLETENESS_TOLERANCE  # leaves a margin for the other rows
_PILOT_FRACTION = 0.25  # of the budget and of the time
_UNRELIABLE_ERROR = 5 * _COMPLETENESS_TOLERANCE


@public_api
def integrated_gradients(
    model: ModelLike,
    X: InputData,
    *,
    n_steps: int | None = None,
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
    """Compute the mean absolute integrated gradient of each feature, from the column means.

    The 95% confidence intervals include the sampling error of that baseline. Segments use the
    baseline of all rows, so that their values are comparable.

    Parameters
    ----------
    n_steps : int, optional
        The number of quadrature nodes on each path. By default it doubles from 16 until the
        attributions sum to within 1% of the change in output.

    Returns
    -------
    Importance
        The mean absolute contribution of each feature to the output, with `low` and `high`.

    Examples
    --------
    >>> import numpy as np, weighin as wi
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> model = wi.Network.from_weights([[2.0, -1.0, 0.0]])
    >>> wi.integrated_gradients(model, X).values.round(1).tolist()
    [1.6, 0.8, 0.0]
    """
    options = Options.from_arguments(locals())
    if n_steps is not None:
        n_steps = check_integer("n_steps", n_steps, maximum=_MAX_STEP_COUNT)
    return estimate_integrated_gradients(prepare_unscored_context(model, X, options), n_steps)


@include_member_values
def estimate_integrated_gradients(
    context: AnalysisContext, n_steps: int | None = None
) -> Importance:
    if has_sampling_limits(context.options):
        require_predictions(count_min_predictions_integrated_gradients(context, n_steps))
    step_count = n_steps or _choose_step_count(context)
    return estimate_within_limits(
        context, partial(_estimate_rows, step_count), partial(_build_cost, context, step_count)
    )


def count_min_predictions_integrated_gradients(
    context: AnalysisContext, n_steps: int | None = None
) -> int:
    return _build_cost(context, n_steps or _CANDIDATE_STEP_COUNTS[0]).count_min_predictions(context)


def _build_cost(context: AnalysisContext, step_count: int) -> RowCost:
    def count_gradients(row_count: int) -> int:
        return row_count * step_count + count_baseline_gradients(row_count)

    return build_gradient_cost(context, count_gradients, predictions_per_row=2)


def _estimate_rows(step_count: int, context: AnalysisContext) -> Importance:
    create_reducer = partial(_AttributionReducer, step_count=step_count)
    build_result = partial(_build_result, context, step_count)
    return estimate_from_gradients(context, "Integrating", create_reducer, build_result, step_count)


def _build_result(
    context: AnalysisContext, step_count: int, folds: Sequence[FoldResult["_AttributionStatistics"]]
) -> Importance:
    overall_statistics = [fold.statistics.get_segment(0) for fold in folds]
    completeness_means = [
        statistics.completeness_sums / (statistics.row_terms.total_weight or np.inf)
        for statistics in overall_statistics
    ]
    error = _compute_relative_error(np.mean(completeness_means, axis=0))
    note = _describe_completeness(step_count, error)
    return build_gradient_importance(context, "integrated_gradients", folds, [note])


@dataclass(frozen=True, eq=False)
class _AttributionStatistics(GradientStatistics):
    """The row terms are the absolute attributions."""

    sign_sums: FloatArray  # (segment, output, feature)
    completeness_sums: FloatArray  # (segment, 2); see `_compute_completeness_terms`


class _AttributionReducer(GradientReducer[_AttributionStatistics]):
    def __init__(self, gradients: ModelGradients, step_count: int) -> None:
        super().__init__(gradients)
        self._step_count = step_count

    def prepare_reference(self) -> None:
        self._baseline_influence = BaselineInfluence(self.gradients)

    def reduce_batch(self, rows: RowBatch, evaluator: BatchEvaluator) -> _AttributionStatistics:
        points = self.gradients.encode_points(rows)
        attributions = compute_attributions(self.gradients, evaluator, points, self._step_count)
        return _AttributionStatistics(
            accumulate_means(rows, np.abs(attributions.values)),
            sum_by_segment(rows, np.sign(attributions.values)),
            sum_by_segment(rows, _compute_completeness_terms(evaluator, attributions)),
        )

    def estimate_magnitudes(self, statistics: _AttributionStatistics) -> FloatArray:
        return statistics.row_terms.means

    def compute_row_influence(self, statistics: _AttributionStatistics) -> FloatArray:
        return np.asarray(compute_influence(statistics.row_terms).mean(axis=0))

    def compute_reference_influence(self, statistics: _AttributionStatistics) -> FloatArray:
        mean_signs = statistics.sign_sums / statistics.row_terms.total_weight
        return self._baseline_influence.compute_influence(mean_signs)


def _compute_completeness_terms(
    evaluator: BatchEvaluator, attributions: PathAttributions
) -> FloatArray:
    """Return each row's absolute quadrature error and absolute change in output: (row, 2)."""
    path = attributions.path
    changes = evaluator.predict_at(path.end) - evaluator.predict_at(path.start)
    residuals = attributions.values.sum(axis=2) - changes
    return np.column_stack([np.abs(residuals).sum(axis=1), np.abs(changes).sum(axis=1)])


def _compute_relative_error(completeness_sums: FloatArray) -> float:
    residual_sum, change_sum = completeness_sums
    return float(residual_sum / (change_sum or 1.0))


def _choose_step_count(context: AnalysisContext) -> int:
    """Double the step count until a pilot is accurate, or until the limits allow no more."""
    meter, step_count = get_meter(), _CANDIDATE_STEP_COUNTS[0]
    spare_count = meter.remaining_predictions - count_min_predictions_integrated_gradients(context)
    budget, timeout = (_PILOT_FRACTION * limit for limit in (spare_count, meter.remaining_seconds))
    reserved_count = (1 - _PILOT_FRACTION) * meter.remaining_predictions
    with suppress(LimitReached), open_meter(budget, timeout, is_interruptible=True):
        for next_count in _CANDIDATE_STEP_COUNTS[1:]:
            if _compute_pilot_error(context.fold_contexts[0], step_count) < _PILOT_TOLERANCE:
                break
            if count_min_predictions_integrated_gradients(context, next_count) > reserved_count:
                break
            step_count = next_count
    return step_count


def _compute_pilot_error(context: AnalysisContext, step_count: int) -> float:
    gradients = context.get_cached(build_model_gradients)
    pilot = gradients.get_pilot_rows(PILOT_ROW_COUNT)
    evaluator, points = gradients.load_batch(pilot), gradients.scale_points[: len(pilot)].copy()
    attributions = compute_attributions(gradients, evaluator, points, step_count)
    terms = _compute_completeness_terms(evaluator, attributions)
    return _compute_relative_error(pilot.effective_weights @ terms)


def _describe_completeness(step_count: int, error: float) -> Note:
    message = (
        f"With {step_count} steps, the integrated gradients sum to within {error:.1%} of the "
        "change in output."
    )
    if error > _UNRELIABLE_ERROR:
        hint = f"The values are unreliable at this error; increase {format_option('n_steps')}."
        return Note(f"{message} {hint}", code="large_completeness_error")
    return Note(message, code="completeness_error")
