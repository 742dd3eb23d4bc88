"""Observed against predicted values, for a report's goodness-of-fit plot."""

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.prediction_meter import get_meter
from weighin.core.target_types import TargetType
from weighin.preparation.budget import require_predictions
from weighin.preparation.context import AnalysisContext
from weighin.results.records.model_fit import ModelFit

_MAX_CALIBRATION_ROW_COUNT = 20_000
_MAX_ENCODED_ELEMENT_COUNT = 2**22
_MAX_SCATTER_ROW_COUNT = 1000
_MIN_ROW_COUNT = 100
_BIN_COUNT_BOUNDS = (2, 10)
_MIN_ROWS_PER_BIN = 20


def summarize_model_fit(context: AnalysisContext) -> ModelFit | None:
    """Return a scatter sample or a calibration curve; `None` if the scales are not comparable."""
    spec, objective = context.output_spec, context.objective
    if objective is None or spec.step_count > 1 or spec.is_multi_head:
        return None
    is_classifier, row_count = spec.is_classification, _MAX_SCATTER_ROW_COUNT
    if is_classifier:
        row_count = _MAX_ENCODED_ELEMENT_COUNT // context.model.encoded_column_count + 100
        row_count = min(row_count, _MAX_CALIBRATION_ROW_COUNT)
    model_count = context.backend.model_count
    require_predictions(model_count * min(_MIN_ROW_COUNT, context.row_count))
    row_count = int(min(row_count, get_meter().remaining_predictions / model_count))
    rows = context.sample.head(context.row_count).drop_zero_weights().head(row_count)
    predictions, y_true = context.predict(rows), rows.y_true
    if predictions.shape != y_true.shape:
        return None
    name = spec.output_names[0]
    if not is_classifier:
        is_comparable = objective.fixed_constant_prediction is None
        return ModelFit(predictions[:, 0], y_true[:, 0], name) if is_comparable else None
    label = f"Probability of {'class ' * name.isdecimal()}{name}"
    if spec.target_type == TargetType.MULTICLASS and predictions.shape[1] > 1:
        label = "Probability of the predicted class"
        top_classes = predictions.argmax(axis=1)[:, None]
        predictions = np.take_along_axis(predictions, top_classes, axis=1)
        y_true = np.take_along_axis(y_true, top_classes, axis=1)
    return _compute_calibration_curve(predictions[:, 0], y_true[:, 0], rows.weights, label)


def _compute_calibration_curve(
    probabilities: FloatArray, y_true: FloatArray, weights: FloatArray | None, label: str
) -> ModelFit:
    bin_count = int(np.clip(len(probabilities) // _MIN_ROWS_PER_BIN, *_BIN_COUNT_BOUNDS))
    bins = np.array_split(np.argsort(probabilities), bin_count)

    def average_bins(values: FloatArray) -> FloatArray:
        return np.array(
            [
                np.average(values[rows], weights=None if weights is None else weights[rows])
                for rows in bins
            ]
        )

    return ModelFit(
        predicted=average_bins(probabilities),
        observed=average_bins(y_true),
        name=label,
        counts=np.array([len(rows) for rows in bins], float),
    )
