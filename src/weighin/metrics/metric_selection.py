"""Select the built-in metric or the scikit-learn scorer for the `scoring` option."""

from dataclasses import replace

from weighin.core.arrays import FloatArray
from weighin.core.errors import WeighinError
from weighin.core.option_names import format_option
from weighin.core.target_types import TargetType
from weighin.metrics.base import Metric
from weighin.metrics.builtin import (
    CONFUSION_MATRIX_KINDS,
    REGRESSION_METRICS,
    MetricKind,
    get_classification_metrics,
)
from weighin.metrics.output_spec import OutputSpec, Response
from weighin.metrics.scoring import (
    BINARY_METRICS,
    Scoring,
    is_scoring_function,
    requires_classes,
    resolve_metric_name,
)
from weighin.models.losses import find_framework_loss


def get_required_response(scoring: Scoring | None) -> Response:
    """Return the quantity that `scoring` takes from a classifier."""
    if scoring is None:
        return Response.PROBABILITIES
    if find_framework_loss(scoring):
        return Response.OUTPUTS
    if is_scoring_function(scoring):
        return Response.PROBABILITIES
    name = resolve_metric_name(scoring)
    if name in REGRESSION_METRICS:
        return Response.DECISIONS
    if metric := BINARY_METRICS.get(name or ""):
        if metric.uses_ranks_only:
            return Response.MARGINS
        return Response.DECISIONS if metric.is_discrete else Response.PROBABILITIES
    from weighin.metrics.scorers import detect_scorer_response

    return detect_scorer_response(name or scoring)


def select_metric(
    scoring: Scoring | None, spec: OutputSpec, y_true: FloatArray, epsilon: float
) -> Metric:
    """Return the metric for a name, a scorer or `None`. `y_true` has one step per row.

    `epsilon` is that of the model's dtype, at which scikit-learn clips log loss.
    """
    is_classification = spec.is_classification
    is_binary = is_classification and y_true.shape[1] == 1
    target_type = TargetType.BINARY if is_binary else spec.target_type
    metrics = get_classification_metrics(target_type) if is_classification else REGRESSION_METRICS
    if scoring is None:
        return metrics["neg_log_loss" if is_classification else "neg_mean_squared_error"]
    if requires_classes(scoring) and not is_classification:
        raise WeighinError(
            f"{format_option(f'scoring={scoring!r}')} requires classes, but y and the predictions "
            "are continuous. Use a regression metric such as 'r2' or 'neg_mean_absolute_error'.",
            code="metric_requires_classes",
        )
    name = resolve_metric_name(scoring)
    if name == "roc_auc" and target_type == TargetType.MULTICLASS:
        name = "roc_auc_ovr"
    if metric := metrics.get(name or ""):
        if metric.kind == MetricKind.POISSON_DEVIANCE and y_true.min() < 0:
            raise WeighinError(
                "Poisson deviance requires counts, but y has negative values.",
                code="negative_counts",
            )
        if metric.kind == MetricKind.LOG_LOSS and scoring != "log_loss":
            return replace(metric, clip=epsilon)
        if metric.kind not in CONFUSION_MATRIX_KINDS or not _needs_sklearn_rules(spec, y_true):
            return metric
    from weighin.metrics.scorers import wrap_scorer

    return wrap_scorer(name or scoring, spec, target_type, y_true)


def _needs_sklearn_rules(spec: OutputSpec, y_true: FloatArray) -> bool:
    """scikit-learn has special rules for an absent class, and takes the label 1 as positive."""
    is_binary = y_true.shape[1] == 1
    is_first_label_positive = is_binary and spec.selected_index is None and spec.labels[0] == 1
    return bool(is_first_label_positive or not y_true.any(axis=0).all())
