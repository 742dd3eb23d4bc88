"""Checks that produce notes, or reasons why confidence intervals would be invalid."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.errors import WeighinError, format_list
from weighin.core.notes import Note, create_warning
from weighin.core.option_names import format_option
from weighin.core.prediction_meter import LimitReached
from weighin.core.target_types import TargetType
from weighin.data.row_batch import RowBatch
from weighin.metrics.builtin import predict_classes
from weighin.preparation.context import AnalysisContext
from weighin.preparation.scale_checks import find_unscaled_features
from weighin.stats.accumulators import BaselineAccumulator
from weighin.stats.intervals import Estimate

_MIN_ROW_COUNT = 10
_MIN_GROUP_COUNT = 5
_MIN_MINORITY_ROW_COUNT = 10
_PREVIEW_ROW_COUNT = 255
_MIN_ACCURACY_GAIN = 0.03


def check_sample_size(context: AnalysisContext, unit_weights: FloatArray) -> str | None:
    """Return the reason why the sample is too small for confidence intervals, if it is."""
    has_groups = context.sample.groups is not None
    noun, min_count = ("groups", _MIN_GROUP_COUNT) if has_groups else ("rows", _MIN_ROW_COUNT)
    unit_count = np.count_nonzero(unit_weights)
    if unit_count < min_count:
        return f"at least {min_count} {noun} are required, but the data has {unit_count}"
    return None


def check_score_validity(
    context: AnalysisContext, baseline: BaselineAccumulator, estimate: Estimate
) -> str | None:
    """Return the reason why the metric has no valid confidence interval, if it has none."""
    objective, true_counts = context.require_objective(), baseline.true_class_counts
    is_undefined = np.isnan(estimate.standard_errors)
    is_reached = ~np.isnan(estimate.values)  # an interruption leaves the other features NaN
    if is_undefined.all() or (is_undefined & is_reached).any():
        return "the metric is undefined on some subsets of the rows"
    if not len(true_counts):
        return None
    if objective.focus_class is not None:
        minority_count = true_counts[objective.focus_class]
    elif objective.output_spec.target_type == TargetType.MULTILABEL and len(true_counts) > 2:
        minority_count = true_counts.sum()
    else:
        minority_count = true_counts.sum() - true_counts.max()
    if minority_count < _MIN_MINORITY_ROW_COUNT:
        return (
            f"at least {_MIN_MINORITY_ROW_COUNT} rows outside the majority class are required, but "
            f"the data has {minority_count}"
        )
    metric, counts = objective.metric, true_counts
    if metric.min_class_count and not metric.uses_ranks_only:
        counts = np.minimum(true_counts, baseline.predicted_class_counts)
    smallest_count = counts[true_counts > 0].min()
    if smallest_count < metric.min_class_count:
        return (
            f"{metric.name} requires {metric.min_class_count} rows of every class, but one class "
            f"has {smallest_count}. Log loss, the default, requires fewer"
        )
    return None


def diagnose_scores(
    context: AnalysisContext, baseline: BaselineAccumulator, values: FloatArray
) -> Iterator[Note]:
    metric = context.require_objective().metric
    if context.cross_fit is None:
        is_subset = context.row_count < len(context.sample)
        rows = f"{context.row_count:,} of the" if is_subset else f"the {context.row_count:,}"
        yield Note(
            f"The model was evaluated on {rows} rows provided. Verdicts are valid only if these "
            "are a held-out set.",
            code="assumes_held_out_rows",
        )
    improvement = metric.loss_sign * (baseline.constant_score - baseline.score)
    if improvement <= 1e-9 * abs(baseline.constant_score):
        yield create_warning(
            f"The model does not outperform the constant baseline ({metric.name} "
            f"{baseline.score:.4g} versus {baseline.constant_score:.4g}), so these values are "
            f"not informative about the data. {_suggest_cause_of_poor_fit(context)}",
            code="below_constant_baseline",
        )
    if not values.any() and metric.is_discrete:
        yield Note(
            f"All values are 0, because no permutation changed the {metric.name}, which is a "
            "discrete metric. Log loss, the default, is more sensitive.",
            code="discrete_metric_unchanged",
        )
    elif not values.any():
        yield Note(
            "All values are 0, because the predictions do not depend on any single feature.",
            code="all_values_zero",
        )


def diagnose_negative_values(
    context: AnalysisContext, estimate: Estimate, baseline: BaselineAccumulator
) -> Iterator[Note]:
    improvement = abs(baseline.score - baseline.constant_score)
    threshold = np.maximum(4 * estimate.standard_errors, 0.01 * improvement)
    if names := format_list(np.array(context.features.names)[estimate.values < -threshold]):
        yield Note(
            f"The score improves significantly when the values of {names} are replaced. Check "
            "that each has the same encoding, scale and column position as in training; an "
            "inverted encoding has this effect.",
            code="negative_importance",
        )


def note_assumed_output_kind(context: AnalysisContext) -> tuple[Note, ...]:
    if not context.output_spec.is_kind_assumed:
        return ()
    option = format_option("output_kind='logits'")
    message = (
        f"The outputs are interpreted as regression values. If they are logits, pass {option}."
    )
    return (Note(message, code="output_kind_assumed"),)


def note_empty_segment(label: object) -> Note:
    return Note(
        f"Segment {label!r} is omitted, because none of its rows was evaluated with a positive "
        "weight.",
        code="empty_segment",
    )


def note_omitted_parts(context: AnalysisContext, descriptions: Sequence[str]) -> Note:
    names = (name for name in ("budget", "timeout") if getattr(context.options, name) is not None)
    return Note(
        f"Omitted to stay within {' and '.join(map(format_option, names))}: "
        f"{format_list(descriptions)}.",
        code="omitted_for_limit",
    )


def _suggest_cause_of_poor_fit(context: AnalysisContext) -> str:
    if context.cross_fit is not None:
        return "The features may be weakly associated with the target, or may not generalize."
    batch = context.sample.head(_PREVIEW_ROW_COUNT)
    # A hint is worth neither the estimate, nor a partial result after the model has failed.
    with suppress(LimitReached, WeighinError):
        if _is_accurate_but_overconfident(context, batch):
            return (
                "It often predicts the correct class, but is overconfident; the metrics accuracy "
                "and roc_auc ignore calibration."
            )
    if names := format_list(find_unscaled_features(context.model, batch), 5):
        return (
            f"The values of {names} appear unscaled; if the model was trained on scaled data, "
            f"pass its scaler as {format_option('preprocess=')}."
        )
    return "Check that X and y have the same scale, column order and encoding as in training."


def _is_accurate_but_overconfident(context: AnalysisContext, batch: RowBatch) -> bool:
    objective = context.require_objective()
    if not objective.metric.is_default_log_loss:
        return False
    is_multiclass = objective.output_spec.target_type == TargetType.MULTICLASS

    def compute_accuracy(probabilities: FloatArray) -> float:
        is_correct = predict_classes(probabilities, is_multiclass) == batch.y_true
        return float(is_correct.all(axis=1).mean())

    constant = np.broadcast_to(context.constant_prediction, batch.y_true.shape)
    model_accuracy = compute_accuracy(context.predict(batch, objective.link))
    return model_accuracy > compute_accuracy(constant) + _MIN_ACCURACY_GAIN
