"""Builds the `Importance` of a weight method from the values of each model."""

from collections.abc import Callable

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.notes import Note
from weighin.core.target_types import TargetType
from weighin.methods.result_builder import build_importance
from weighin.methods.weights.feature_weights import FeatureWeights
from weighin.metrics.output_spec import OutputSpec
from weighin.preparation.context import AnalysisContext
from weighin.results.types.importance import Importance


def build_weight_importance(
    context: AnalysisContext, method: str, compute_values: Callable[[FeatureWeights], FloatArray]
) -> Importance:
    """Average `compute_values`, of shape (feature_count, output_count), over the models."""
    members = context.ensemble_members or context.fold_contexts
    member_weights = [member.get_cached(FeatureWeights) for member in members]
    values = np.array([compute_values(weights) for weights in member_weights])
    output_count = values.shape[2]
    by_model = (values if output_count == 1 else np.abs(values)).mean(axis=2).T
    notes = [_describe_input_scaling(member_weights[0])]
    if np.isnan(by_model).any():
        message = "The fractions are undefined, because no feature is connected to an output."
        notes.append(Note(message, code="no_connected_features"))
    return build_importance(
        context,
        method,
        by_model.mean(axis=1),
        notes,
        rows=None,
        outputs=context.output_spec.get_output_names(output_count),
        by_output=values.mean(axis=0),
        by_model=by_model if len(members) > 1 else None,
    )


def select_output_columns(values: FloatArray, output_spec: OutputSpec) -> FloatArray:
    """Apply the `output` option to `values`, of shape (feature_count, output_count)."""
    if output_spec.selected_index is None or output_spec.target_type == TargetType.BINARY:
        return values
    return values[:, [output_spec.selected_index]]


def _describe_input_scaling(weights: FeatureWeights) -> Note:
    if weights.warning is not None:
        return weights.warning
    if not weights.is_scaled_by_data:
        return Note(
            "Weight methods use the raw weights, which are comparable only if the network's "
            "inputs have the same scale. Otherwise, pass the data exactly as the network takes it.",
            code="raw_weights",
        )
    return Note(
        "Weight methods multiply each input weight by the standard deviation of its input.",
        code="scaled_weights",
    )
