"""The arguments of a user's scoring function, and the constant baseline that suits it."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from weighin.core.arrays import Array, FloatArray
from weighin.core.errors import WeighinError
from weighin.core.option_names import format_option
from weighin.core.seeding import create_rng
from weighin.core.target_types import OutputKind, TargetType
from weighin.metrics.base import Metric
from weighin.metrics.output_spec import OutputSpec, Response
from weighin.metrics.scoring_functions import (
    LARGE_SAMPLE_ROW_COUNT,
    MIN_Z_SCORE,
    NULL_PERMUTATION_COUNT,
    ScoredSample,
)
from weighin.preparation.output_analysis import HeadAnalysis

_MIN_RELATIVE_IMPROVEMENT = 0.25  # of the difference between the score and its null mean


@dataclass(frozen=True, eq=False)
class TargetDecoder:
    """Converts `y_true` for a scoring function. A framework's loss gets `y` as in training."""

    spec: OutputSpec
    column_count: int  # of the original `y`
    dtype: np.dtype | None  # likewise

    def __call__(self, y_true: FloatArray) -> Array:
        spec, field_names = self.spec, getattr(self.dtype, "names", None)
        if field_names and len(field_names) == y_true.shape[1]:
            return np.asarray(np.rec.fromarrays(y_true.T, self.dtype))
        if not spec.target_type.has_exclusive_classes or spec.selected_index is not None:
            return y_true
        is_binary = spec.target_type == TargetType.BINARY
        is_framework_loss = spec.response == Response.OUTPUTS
        if self.column_count > 1:
            return np.hstack([1 - y_true, y_true]) if is_framework_loss and is_binary else y_true
        class_indices = y_true if is_binary else y_true.argmax(axis=1)[:, None]
        if not is_framework_loss or isinstance(spec.labels[0], str):
            return class_indices
        return np.asarray(np.array(spec.labels, np.float64)[class_indices.astype(int)])


def check_accepts_probabilities(metric: Metric, spec: OutputSpec, analysis: HeadAnalysis) -> None:
    """Detect a function that was written for logits, by its much better score on those."""
    receives_probabilities = spec.is_classification and spec.response == Response.PROBABILITIES
    has_log_scale = spec.output_kind in (OutputKind.LOGITS, OutputKind.LOG_PROBABILITIES)
    if not (receives_probabilities and has_log_scale) or spec.selected_index is not None:
        return
    outputs, y = analysis.get_sample(LARGE_SAMPLE_ROW_COUNT)
    y_true, probabilities = spec.encode_targets(y), spec.link(outputs)
    try:
        raw_score = metric.evaluate(y_true, outputs, None)
    except WeighinError:
        return
    rng = create_rng(0, "link")
    null_scores = [
        metric.evaluate(y_true, rng.permutation(probabilities), None)
        for _ in range(NULL_PERMUTATION_COUNT)
    ]
    score = metric.evaluate(y_true, probabilities, None)
    threshold = max(
        MIN_Z_SCORE * np.std(null_scores),
        _MIN_RELATIVE_IMPROVEMENT * abs(score - np.mean(null_scores)),
    )
    if metric.loss_sign * (score - raw_score) > threshold:
        option = format_option(f"output_kind={spec.output_kind.value!r}")
        raise WeighinError(
            f"scoring returns {score:.4g} on the model's probabilities, but {raw_score:.4g} on its "
            f"raw outputs. Pass output_kind='values' if it takes raw outputs, or else {option}.",
            code="ambiguous_scoring_input",
        )


def choose_constant_prediction(
    metric: Metric, spec: OutputSpec, sample: ScoredSample
) -> FloatArray | None:
    """Return the mean prediction, or `None` if the mean target is valid and scores no worse."""
    if spec.is_classification and spec.response != Response.OUTPUTS:
        return None
    y_true, predictions = sample
    mean_prediction: FloatArray = predictions.mean(axis=0)
    if spec.is_classification or y_true.shape != predictions.shape:
        return mean_prediction

    def score_constant(constant: FloatArray) -> float:
        return metric.evaluate(y_true, np.broadcast_to(constant, y_true.shape), None)

    with suppress(WeighinError):
        difference = score_constant(y_true.mean(axis=0)) - score_constant(mean_prediction)
        if metric.loss_sign * difference <= 0:
            return None
    return mean_prediction
