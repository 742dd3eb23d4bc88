"""Detect inputs or targets whose scale differs from that in training."""

from typing import NamedTuple

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.notes import Note, create_warning
from weighin.core.option_names import format_option
from weighin.data.one_hot import flag_two_valued_columns
from weighin.data.row_batch import RowBatch
from weighin.metrics.scoring_functions import SMALL_SAMPLE_ROW_COUNT
from weighin.models.bound_model import BoundModel
from weighin.network.graph import Network
from weighin.preparation.context import AnalysisContext
from weighin.preparation.output_analysis import HeadAnalysis

_MAX_SCALED_MAGNITUDE = 10  # the mean absolute value of a scaled input column
_MIN_STD_RATIO = 4  # from which the input scale changes the result of a weight method
_SATURATING_PREACTIVATION = 5
_IMPLAUSIBLE_PREACTIVATION = 25
_MAX_SAMPLE_ROW_COUNT = 2000
_MIN_REGRESSION_ROW_COUNT = 20
_MAX_SLOPE_RATIO = 3


class InputScaleCheck(NamedTuple):
    use_raw_weights: bool = False  # rather than weighting them by the inputs' standard deviations
    warning: Note | None = None


def find_unscaled_features(model: BoundModel, batch: RowBatch) -> list[str]:
    """Return the features whose values reach the model with an implausibly large magnitude."""
    encoded = model.encode(batch.table, batch.row_indices)
    if not encoded.is_numeric or model.remaining_steps:
        return []
    inputs = encoded.to_numeric_array()
    inputs = model.network.scaled(inputs) if model.network else inputs
    is_large = np.abs(inputs).mean(axis=0) > _MAX_SCALED_MAGNITUDE
    feature_indices = np.unique(model.column_to_feature[is_large])
    return [model.features.names[index] for index in feature_indices if index >= 0]


def check_input_scale(
    context: AnalysisContext, network: Network, inputs: FloatArray
) -> InputScaleCheck:
    """Check whether the first layer's `inputs` lack a scaler that was applied in training."""
    model, adapter = context.model, context.model.adapter
    has_known_scale = network.scale is not None or adapter.preprocessing.steps or context.cross_fit
    if has_known_scale or len(network.layers) < 2:
        return InputScaleCheck()
    stds = inputs.std(axis=0)
    continuous_stds = stds[(stds > 0) & ~flag_two_valued_columns(inputs)]
    if not len(continuous_stds) or continuous_stds.max() < _MIN_STD_RATIO * continuous_stds.min():
        return InputScaleCheck()
    if context.objective is not None and _outperforms_constant_baseline(context):
        return InputScaleCheck()
    layer, weights = network.layers[0], network.incoming_weights[0][0]
    magnitudes = np.abs(inputs[:_MAX_SAMPLE_ROW_COUNT] @ weights + layer.bias)
    is_saturated = (
        layer.activation in ("tanh", "sigmoid")
        and (magnitudes > _SATURATING_PREACTIVATION).mean() > 0.5
    )
    has_poor_fit = context.objective is not None
    use_raw_weights = bool(adapter.inputs.may_lack_scaler or is_saturated or has_poor_fit)
    if not (use_raw_weights or np.median(magnitudes) > _IMPLAUSIBLE_PREACTIVATION):
        return InputScaleCheck()
    feature_name = model.features.names[model.column_to_feature[stds.argmax()]]
    return InputScaleCheck(use_raw_weights, _create_input_warning(feature_name, use_raw_weights))


def check_target_scale(analysis: HeadAnalysis) -> tuple[Note, ...]:
    """Warn if the predictions correlate with `y`, but fit it only after an affine transform."""
    if analysis.spec.is_classification:
        return ()
    spec = analysis.spec.to_step_spec()
    outputs, y = analysis.get_sample(SMALL_SAMPLE_ROW_COUNT)
    columns = zip(spec.output_names, spec.link(outputs).T, spec.encode_targets(y).T, strict=False)
    for name, predictions, y_true in columns:
        if (slope := _detect_scale_mismatch(predictions, y_true)) is not None:
            intercept = y_true.mean() - slope * predictions.mean()
            message = (
                f"{name} has a different scale from the predictions: it is about {slope:.3g} "
                f"times the prediction, {'plus' if intercept >= 0 else 'minus'} "
                f"{abs(intercept):.3g}. The values are invalid unless X and y are both scaled as "
                "in training."
            )
            return (create_warning(message, code="target_scale_mismatch"),)
    return ()


def _detect_scale_mismatch(predictions: FloatArray, y_true: FloatArray) -> float | None:
    """Return the slope of `y_true` on `predictions`, if that regression fits much better."""
    prediction_variance, target_variance = predictions.var(), y_true.var()
    if len(y_true) < _MIN_REGRESSION_ROW_COUNT or not (prediction_variance and target_variance):
        return None
    slope = np.mean((predictions - predictions.mean()) * y_true) / prediction_variance
    r_squared = slope**2 * prediction_variance / target_variance
    relative_error = np.mean((predictions - y_true) ** 2) / target_variance
    is_correlated = slope > 0 and r_squared > max(0.1, 12 / len(y_true))
    has_unit_slope = 1 / _MAX_SLOPE_RATIO < slope < _MAX_SLOPE_RATIO
    has_excess_error = relative_error > max(3 * (1 - r_squared), 0.1)
    return float(slope) if is_correlated and (has_excess_error or not has_unit_slope) else None


def _outperforms_constant_baseline(context: AnalysisContext) -> bool:
    objective, batch = context.require_objective(), context.sample.head(_MAX_SAMPLE_ROW_COUNT)
    score = objective.compute_weighted_score(batch, context.predict(batch, objective.link))
    constant_score = objective.compute_weighted_score(batch, context.constant_prediction)
    return objective.metric.loss_sign * (constant_score - score) > 0


def _create_input_warning(feature_name: str, use_raw_weights: bool) -> Note:
    consequence = (
        "Its weights are therefore used without adjustment for the input scale."
        if use_raw_weights
        else "If so, these values are invalid."
    )
    return create_warning(
        f"The standard deviations of the columns differ widely (that of {feature_name} is the "
        f"largest), and the network may have been trained on scaled inputs. {consequence} Pass "
        f"its scaler as {format_option('preprocess=')}, or pass the scaled table.",
        code="input_scale_ignored" if use_raw_weights else "input_scale_suspect",
    )
