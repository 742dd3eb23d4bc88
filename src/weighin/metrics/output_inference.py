"""Infer an `OutputSpec` from the model's declarations, its output values, and `y`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, FloatArray
from weighin.core.errors import WeighinError, format_list
from weighin.core.option_names import format_option
from weighin.core.target_types import OutputKind, TargetType
from weighin.data.conversion import has_numeric_dtype
from weighin.metrics.class_labels import find_class_indices
from weighin.metrics.output_spec import OutputSpec
from weighin.network.activations import log_softmax, sigmoid

_OUTPUT_KIND_BY_ACTIVATION: dict[str | None, OutputKind] = {
    "sigmoid": OutputKind.PROBABILITIES,
    "softmax": OutputKind.PROBABILITIES,
    "log_softmax": OutputKind.LOG_PROBABILITIES,
}
_DISTRIBUTION_TOLERANCE = 1e-2
_ROW_SUM_TOLERANCE = 1e-5
_ROUNDING_TOLERANCE = 1e-6
_MIN_SORTED_ORDER_Z_SCORE = 3.0  # to override the category order of `y`


@dataclass(frozen=True, eq=False)
class OutputObservations:
    """The facts about the outputs that do not depend on the values of `y`."""

    outputs: FloatArray  # (row_count, output_count), for a sample of rows
    classes: tuple[Any, ...] | None = None
    declared_kind: OutputKind | None = None  # by the caller or the model
    final_activation: str | None = None
    target_names: tuple[str, ...] | None = None
    target_categories: tuple[Any, ...] | None = None  # of a Categorical `y`, in their order
    is_multilabel: bool = False  # as the model declares
    metric_requires_classes: bool = False
    metric_requires_values: bool = False

    @property
    def output_count(self) -> int:
        return int(self.outputs.shape[1])

    @property
    def output_names(self) -> tuple[str, ...]:
        if self.target_names:
            return self.target_names
        count = self.output_count
        return ("y",) if count == 1 else tuple(f"y{index}" for index in range(count))

    @property
    def regression_spec(self) -> OutputSpec:
        return OutputSpec(
            TargetType.REGRESSION,
            OutputKind.VALUES,
            self.output_names,
            has_sigmoid_output=self.final_activation == "sigmoid" and self.declared_kind is None,
        )


def check_requested_kind(observations: OutputObservations, requested_kind: OutputKind) -> None:
    """Reject an `output_kind` that would apply a link to outputs that are probabilities already."""
    kind = _find_evident_kind(observations)
    requires_link = requested_kind in (OutputKind.LOGITS, OutputKind.LOG_PROBABILITIES)
    if requires_link and kind == OutputKind.PROBABILITIES:
        raise WeighinError(
            f"{format_option(f'output_kind={requested_kind.value!r}')} describes what the model "
            "returns, but this model returns probabilities. Omit the option. To explain log-odds, "
            "pass a function that returns them, such as the model's decision_function.",
            code="output_kind_conflict",
        )


def infer_unscored_output_spec(observations: OutputObservations) -> OutputSpec:
    """Infer the meaning of the outputs without targets."""
    outputs, activation = observations.outputs, observations.final_activation
    _check_probability_range(observations)
    kind = _find_evident_kind(observations)
    if kind is None and observations.classes:
        kind = OutputKind.PROBABILITIES if is_in_unit_range(outputs) else OutputKind.LOGITS
    if kind is None or kind == OutputKind.VALUES:
        return replace(observations.regression_spec, is_kind_assumed=kind is None)
    output_count = observations.output_count
    are_probabilities = activation == "sigmoid" or kind != OutputKind.LOGITS
    are_independent = are_probabilities and not _detect_distribution_kind(outputs)
    if output_count > 1 and (observations.is_multilabel or are_independent):
        return OutputSpec(TargetType.MULTILABEL, kind, observations.output_names)
    class_count = max(output_count, 2)
    labels = observations.classes or tuple(range(class_count))
    return OutputSpec(_get_exclusive_target_type(class_count), kind, labels)


def infer_output_spec(observations: OutputObservations, y: Array, y_sample: Array) -> OutputSpec:
    """Infer the meaning of the outputs from the 2-D targets `y`.

    `y_sample` contains the rows of `y` that correspond to `observations.outputs`.
    """
    declared_kind = observations.declared_kind
    declares_classes = observations.classes is not None or declared_kind not in (
        None,
        OutputKind.VALUES,
    )
    prefers_values = declared_kind == OutputKind.VALUES or (
        observations.metric_requires_values and not declares_classes
    )
    is_numeric = has_numeric_dtype(y)
    if y.shape[1] == 1 and _is_logit_probability_pair(observations.outputs):
        raise WeighinError(
            "The model's two outputs are a logit and its probability, not two classes. Pass a "
            "function that returns one of them.",
            code="logit_probability_pair",
        )
    if y.shape[1] == 1 and (observations.output_count > 1 or declares_classes or not is_numeric):
        if prefers_values and is_numeric:
            raise _build_width_error(observations, y)
        return _infer_from_class_labels(observations, y[:, 0], y_sample)
    if not is_numeric:
        raise WeighinError(
            "y has several text columns. Pass the labels in one column, or as 0/1 indicators.",
            code="multiple_text_targets",
        )
    return _infer_from_numeric_targets(observations, y, y_sample, prefers_values)


def _infer_from_numeric_targets(
    observations: OutputObservations, y: Array, y_sample: Array, prefers_values: bool
) -> OutputSpec:
    is_one_hot = y.shape[1] > 1 and _is_one_hot(y)
    is_one_hot_binary = is_one_hot and y.shape[1] == 2 and observations.output_count == 1
    if y.shape[1] != observations.output_count and not is_one_hot_binary:
        raise _build_width_error(observations, y)
    low, high = y.min(), y.max()
    if low == high:
        raise WeighinError(
            f"y is {low} in every row, so no score can change. Pass rows whose targets vary.",
            code="constant_target",
        )
    # The sample comes first, because it usually rejects a continuous target at less cost.
    has_two_values = all(((values == low) | (values == high)).all() for values in (y_sample, y))
    requires_classes = observations.metric_requires_classes
    if not has_two_values or (prefers_values and not requires_classes):
        if observations.declared_kind in (OutputKind.LOGITS, OutputKind.LOG_PROBABILITIES):
            raise WeighinError(
                f"Outputs that are {observations.declared_kind} require class labels, but y "
                "contains continuous values.",
                code="output_kind_requires_classes",
            )
        return observations.regression_spec
    spec = _infer_from_indicators(observations, y, y_sample, is_one_hot)
    is_regression = spec.output_kind == OutputKind.VALUES and not requires_classes
    return observations.regression_spec if is_regression else spec


def _infer_from_class_labels(
    observations: OutputObservations, y: Array, y_sample: Array
) -> OutputSpec:
    output_count = observations.output_count
    class_count = max(output_count, 2)
    labels = sorted(pd.unique(y).tolist(), key=lambda label: (isinstance(label, str), label))
    if len(labels) == 1:
        raise WeighinError(
            f"y contains only one class, {labels[0]!r}. Pass rows of at least two classes.",
            code="single_class",
        )
    class_orders = _list_class_orders(labels, observations.classes, class_count)
    category_order = _find_category_order(observations, labels, class_count)
    if category_order and not class_orders:
        class_orders = [category_order]
    if not class_orders:
        raise WeighinError(
            f"y contains {len(labels)} distinct values ({format_list(labels, 6)}), but the model's "
            f"{output_count} output{'s' * (output_count > 1)} can represent {class_count} classes. "
            f"Encode y by output index, or pass one column per output. {_format_alternatives()}",
            code="class_count_mismatch",
        )
    kinds = _list_output_kinds(observations)
    if len(kinds) > 1:  # class labels rule out regression values, unless those are declared
        kinds.remove(OutputKind.VALUES)
    target_type, outputs = _get_exclusive_target_type(class_count), observations.outputs

    def fit_orders(orders: list[tuple[Any, ...]]) -> OutputSpec:
        candidates = [OutputSpec(target_type, kind, order) for order in orders for kind in kinds]
        return _select_best_fit(candidates, outputs, y_sample)

    spec = fit_orders(class_orders)
    if category_order is None or category_order == spec.labels:
        return spec
    # The dtype declares the order, but a label encoder ignores it and sorts the labels.
    category_spec = fit_orders([category_order])
    gains = _compute_errors(category_spec, outputs, y_sample) - _compute_errors(
        spec, outputs, y_sample
    )
    is_contradicted = gains.mean() * np.sqrt(len(gains)) > _MIN_SORTED_ORDER_Z_SCORE * gains.std()
    return spec if is_contradicted else category_spec


def _find_category_order(
    observations: OutputObservations, labels: list[Any], class_count: int
) -> tuple[Any, ...] | None:
    """Return the categories of `y` that correspond to the outputs, unless the model names them."""
    categories = observations.target_categories
    if categories is None or _are_declared_classes(labels, observations.classes, class_count):
        return None
    if len(categories) > class_count:
        categories = tuple(filter(set(labels).__contains__, categories))
    return categories if len(categories) == class_count else None


def _are_declared_classes(
    labels: list[Any], declared_classes: tuple[Any, ...] | None, class_count: int
) -> bool:
    """Return whether the model's classes name `labels`, as opposed to being their codes."""
    if not declared_classes or len(declared_classes) != class_count:
        return False
    are_text = all(isinstance(label, str) for label in labels)
    is_label_encoded = are_text and declared_classes == tuple(range(class_count))
    return not is_label_encoded or bool(find_class_indices(labels, declared_classes))


def _list_class_orders(
    labels: list[Any], declared_classes: tuple[Any, ...] | None, class_count: int
) -> list[tuple[Any, ...]]:
    """List the possible assignments of classes to outputs, given the sorted labels of `y`."""
    if declared_classes and _are_declared_classes(labels, declared_classes, class_count):
        return [declared_classes]
    if len(labels) == class_count:
        return [tuple(labels)]
    # Some classes are absent, so the labels must be output indices, starting at 0 or 1.
    ranges = (tuple(range(start, start + class_count)) for start in (0, 1))
    return [classes for classes in ranges if set(labels) <= set(classes)]


def _infer_from_indicators(
    observations: OutputObservations, y: Array, y_sample: Array, is_one_hot: bool
) -> OutputSpec:
    labels: tuple[Any, ...]
    if y.shape[1] == 1:
        target_type, labels = TargetType.BINARY, (y.min().item(), y.max().item())
    elif is_one_hot and not observations.is_multilabel:
        target_type = _get_exclusive_target_type(y.shape[1])
        labels = observations.target_names or observations.classes or tuple(range(y.shape[1]))
    else:
        target_type, labels = TargetType.MULTILABEL, observations.output_names
    candidates = [
        OutputSpec(target_type, kind, labels) for kind in _list_output_kinds(observations)
    ]
    return _select_best_fit(candidates, observations.outputs, y_sample)


def _list_output_kinds(observations: OutputObservations) -> list[OutputKind]:
    """List the kinds that are consistent with the outputs, starting with the most likely."""
    outputs, activation = observations.outputs, observations.final_activation
    _check_probability_range(observations)
    if kind := _find_evident_kind(observations):
        return [kind]
    if is_in_unit_range(outputs) and activation != "identity":
        return [OutputKind.PROBABILITIES]
    if outputs.max() <= 0 and activation is None:
        return [OutputKind.LOGITS, OutputKind.VALUES, OutputKind.LOG_PROBABILITIES]
    return [OutputKind.LOGITS, OutputKind.VALUES]


def _find_evident_kind(observations: OutputObservations) -> OutputKind | None:
    """Return the kind that is known without `y`. It is therefore the same with and without it."""
    return (
        observations.declared_kind
        or _OUTPUT_KIND_BY_ACTIVATION.get(observations.final_activation)
        or _detect_distribution_kind(observations.outputs)
    )


def _check_probability_range(observations: OutputObservations) -> None:
    outputs = observations.outputs
    if observations.declared_kind == OutputKind.PROBABILITIES and not is_in_unit_range(outputs):
        raise WeighinError(
            f"The outputs range from {outputs.min():.3g} to {outputs.max():.3g}, so they are not "
            f"probabilities. Change {format_option('output_kind')}.",
            code="probabilities_out_of_range",
        )


def _select_best_fit(candidates: list[OutputSpec], outputs: FloatArray, y: Array) -> OutputSpec:
    """Return the candidate whose predictions have the lowest mean squared error."""
    sums_to_one = bool(np.abs(outputs.sum(axis=1) - 1).max() < _ROW_SUM_TOLERANCE)
    candidates = [replace(spec, sums_to_one=sums_to_one) for spec in candidates]
    if len(candidates) == 1:
        return candidates[0]
    return min(candidates, key=lambda spec: _compute_errors(spec, outputs, y).mean())


def _compute_errors(spec: OutputSpec, outputs: FloatArray, y: Array) -> FloatArray:
    """Return the mean squared error of each row."""
    if spec.output_kind == OutputKind.VALUES:
        # Clipping is omitted, because confident logits would then pass as values.
        residuals = spec.label_rescaling(outputs) - spec.label_rescaling(y)
    else:
        residuals = spec.link(outputs) - spec.encode_targets(y)
    return np.asarray(np.mean(residuals**2, axis=1))


def _get_exclusive_target_type(class_count: int) -> TargetType:
    return TargetType.BINARY if class_count == 2 else TargetType.MULTICLASS


def _detect_distribution_kind(outputs: FloatArray) -> OutputKind | None:
    if outputs.shape[1] == 1:
        return None
    if outputs.min() >= 0 and np.abs(outputs.sum(axis=1) - 1).max() < _DISTRIBUTION_TOLERANCE:
        return OutputKind.PROBABILITIES
    if np.abs(log_softmax(outputs) - outputs).max() < _DISTRIBUTION_TOLERANCE:
        return OutputKind.LOG_PROBABILITIES
    return None


def is_in_unit_range(outputs: FloatArray) -> bool:
    return bool(outputs.min() >= 0 and outputs.max() <= 1 + _ROUNDING_TOLERANCE)


def _is_one_hot(y: Array) -> bool:
    return bool((y.sum(axis=1) == 1).all() and ((y == 0) | (y == 1)).all())


def _is_logit_probability_pair(outputs: FloatArray) -> bool:
    if outputs.shape[1] != 2 or not np.ptp(outputs[:, 0]):
        return False
    max_errors = np.abs(sigmoid(outputs) - outputs[:, ::-1]).max(axis=0)
    return bool((max_errors < _ROUNDING_TOLERANCE).any())


def _build_width_error(observations: OutputObservations, y: Array) -> WeighinError:
    return WeighinError(
        f"The model has {observations.output_count} outputs, but y has {y.shape[1]} columns. Pass "
        f"one column per output, or one column of class labels. {_format_alternatives()}",
        code="output_count_mismatch",
    )


def _format_alternatives() -> str:
    return (
        f"Alternatively, select one output with {format_option('output=')}, or pass a scoring "
        "function that takes all outputs."
    )
