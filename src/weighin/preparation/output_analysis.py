"""Run the model on a sample of rows, to infer what its outputs mean and how `y` matches them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from weighin.core.arrays import Array, BoolArray, FloatArray, IntArray
from weighin.core.errors import WeighinError, format_list
from weighin.core.option_names import format_option
from weighin.core.target_types import OutputKind, TargetType
from weighin.data.conversion import has_numeric_dtype
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.data.table import Table
from weighin.evaluation.backend import Backend
from weighin.metrics.output_inference import (
    OutputObservations,
    check_requested_kind,
    infer_output_spec,
    infer_unscored_output_spec,
    is_in_unit_range,
)
from weighin.metrics.output_spec import MultiHeadSpec, OutputSpec
from weighin.metrics.scoring import is_scoring_function, requires_classes, requires_values
from weighin.models.bound_model import BoundModel
from weighin.models.padding import Padding
from weighin.models.sigmoid_output import detect_sigmoid_output
from weighin.preparation.head_selection import HeadSelection
from weighin.preparation.options import Options
from weighin.preparation.row_alignment import RowPredictor


class OutputSample(NamedTuple):
    """Raw outputs and unencoded targets, with one unpadded sequence step per row."""

    outputs: FloatArray
    y: Array


@dataclass(frozen=True, eq=False)
class HeadAnalysis:
    spec: OutputSpec  # with the requested output selected
    y: Array  # with one unpadded sequence step per row
    get_sample: Callable[[int], OutputSample]  # takes the maximum row count
    epsilon: float  # of the dtype in which the model computes
    padding: Padding | None = None
    unpadded_fraction: float = 1.0  # of the sequence steps


class HeadTargets(NamedTuple):
    values: Array  # (row_count, column_count)
    names: tuple[str, ...] | None = None
    categories: tuple[Any, ...] | None = None  # of the first column, if it is a Categorical


class HeadView(NamedTuple):
    name: str
    column_range: tuple[int, int]  # among the concatenated outputs
    predict: RowPredictor


def analyze_unscored_outputs(
    backend: Backend, table: Table, selection: HeadSelection, options: Options
) -> OutputSpec:
    predict, rows = partial(backend.predict_outputs, table), select_evenly_spaced_rows(len(table))
    if not selection.row_shapes:
        spec = _infer_unscored_head(backend.model, table, predict(rows), options)
        return spec.select_output(selection.output)
    specs = {}
    for head in iter_head_views(predict, selection):
        spec = _infer_unscored_head(backend.model, table, head.predict(rows), options)
        if spec.target_type in (TargetType.REGRESSION, TargetType.MULTILABEL):
            spec = replace(spec, labels=name_head_columns(head.name, len(spec.labels)))
        specs[head.name] = replace(spec, column_range=head.column_range)
    _check_heads_are_predictions(specs)
    return MultiHeadSpec.from_heads(specs)


def _infer_unscored_head(
    model: BoundModel, table: Table, outputs: Array, options: Options
) -> OutputSpec:
    """As with `y`, a classifier's link applies to each step of a sequence output."""
    step_count = outputs.shape[1] if outputs.ndim == 3 else 1
    step_outputs = outputs.reshape(len(outputs) * step_count, -1)
    observations = _collect_observations(model, table, step_outputs, options)
    spec = infer_unscored_output_spec(observations)
    if spec.is_classification or step_count == 1:
        return replace(spec, step_count=step_count)
    row_outputs = observations.outputs.reshape(len(outputs), -1)
    return replace(spec, labels=replace(observations, outputs=row_outputs).output_names)


def _check_heads_are_predictions(specs: dict[str, OutputSpec]) -> None:
    """Without `y`, a vector of undeclared values may as well be a hidden layer or an embedding."""
    names = [name for name, spec in specs.items() if spec.is_kind_assumed and len(spec.labels) > 1]
    if names:
        option = format_option("output_kind='values'")
        raise WeighinError(
            f"The model has the outputs {format_list(specs)}, of which {format_list(names)} may "
            f"be hidden features rather than predictions. Select one with "
            f"{format_option('output=')}, or pass {option} to explain all of them.",
            code="ambiguous_head",
        )


def iter_head_views(predict: RowPredictor, selection: HeadSelection) -> Iterator[HeadView]:
    def predict_head(columns: slice, row_shape: tuple[int, ...], rows: IntArray) -> Array:
        return predict(rows)[:, columns].reshape(len(rows), *row_shape or (1,))

    names, row_shapes = selection.heads or (), selection.row_shapes
    column_ranges = pairwise(accumulate(map(prod, row_shapes), initial=0))
    for name, column_range, row_shape in zip(names, column_ranges, row_shapes, strict=True):
        yield HeadView(name, column_range, partial(predict_head, slice(*column_range), row_shape))


def name_head_columns(head_name: str, column_count: int) -> tuple[str, ...]:
    if column_count == 1:
        return (head_name,)
    return tuple(f"{head_name}[{index}]" for index in range(column_count))


def analyze_head(
    predict: RowPredictor,
    head_targets: HeadTargets,
    model: BoundModel,
    table: Table,
    padding: Padding | None,
    options: Options,
) -> HeadAnalysis:
    """Infer the meaning of one head. `padding` is that of the model's input sequences."""
    targets, preview_rows = head_targets.values, select_evenly_spaced_rows(len(table))
    preview_outputs = predict(preview_rows)
    step_count, padding = _infer_output_steps(preview_outputs, targets, padding, options)
    unpadded_mask = ~padding.find_padded_steps(table.values) if padding else None
    split_steps = partial(_split_unpadded_steps, step_count, unpadded_mask)

    def get_sample(max_row_count: int) -> OutputSample:
        rows, outputs = preview_rows, preview_outputs
        if min(max_row_count, len(table)) > len(preview_rows):
            rows = select_evenly_spaced_rows(len(table), max_row_count)
            outputs = predict(rows)
        return OutputSample(
            split_steps(outputs, rows).astype(np.float64), split_steps(targets[rows], rows)
        )

    sample, y = get_sample(len(preview_rows)), split_steps(targets, slice(None))
    observations = replace(
        _collect_observations(model, table, sample.outputs, options),
        target_names=head_targets.names if step_count == 1 else None,
        target_categories=head_targets.categories,
        metric_requires_classes=requires_classes(options.scoring),
        metric_requires_values=requires_values(options.scoring),
    )
    spec = _infer_spec_leniently(observations, y, sample.y, options)
    spec = replace(spec, step_count=step_count).select_output(options.output)
    if model.adapter.outputs.has_appended_response:
        spec = replace(spec, column_range=(0, observations.output_count))
    network = model.structure.network
    dtype = network.dtype if network else preview_outputs.dtype
    epsilon = float(np.finfo(dtype if dtype.kind == "f" else np.float64).eps)
    unpadded_fraction = 1.0 if unpadded_mask is None else float(unpadded_mask.mean())
    return HeadAnalysis(spec, y, get_sample, epsilon, padding, unpadded_fraction)


def _infer_output_steps(
    outputs: Array, targets: Array, padding: Padding | None, options: Options
) -> tuple[int, Padding | None]:
    """Return the step count of the outputs, and the input's padding if it applies to them."""
    if padding and not 1 < outputs.shape[1] == padding.column_indices.shape[1]:
        padding = None
    step_count = outputs.shape[1] if outputs.ndim == 3 or padding else 1
    if targets.shape[1] % step_count == 0:
        return step_count, padding
    if is_scoring_function(options.scoring):
        return 1, None
    raise WeighinError(
        f"The model predicts {step_count} steps per row, but y has {targets.shape[1]} values per "
        "row. Pass a target for each step, or a function that returns one prediction per row.",
        code="step_count_mismatch",
    )


def _split_unpadded_steps(
    step_count: int, unpadded_mask: BoolArray | None, values: Array, rows: IntArray | slice
) -> Array:
    steps = values.reshape(len(values) * step_count, -1)
    return steps if unpadded_mask is None else steps[unpadded_mask[rows].ravel()]


def _infer_spec_leniently(
    observations: OutputObservations, y: Array, y_sample: Array, options: Options
) -> OutputSpec:
    """With one selected output or a scoring function, `y` need not match the outputs in width."""
    try:
        return infer_output_spec(observations, y, y_sample)
    except WeighinError:
        has_selected_output = (
            options.output is not None and y.shape[1] == 1 and observations.classes is None
        )
        allows_any_width = has_selected_output or is_scoring_function(options.scoring)
        if y.shape[1] == observations.output_count or not (
            allows_any_width and has_numeric_dtype(y)
        ):
            raise
    return replace(observations, target_names=None).regression_spec


def _collect_observations(
    model: BoundModel, table: Table, outputs: Array, options: Options
) -> OutputObservations:
    metadata = model.adapter.outputs
    network = None if model.adapter.output_transform else model.structure.network
    outputs = outputs.reshape(len(outputs), -1).astype(np.float64)
    if metadata.has_appended_response:
        outputs = outputs[:, : outputs.shape[1] // 2]
    activation = network.final_activation if network else None
    if network is None and metadata.kind is None and is_in_unit_range(outputs):
        activation = "sigmoid" if detect_sigmoid_output(model, table) else None
    observations = OutputObservations(
        outputs,
        classes=metadata.classes,
        declared_kind=metadata.kind,
        final_activation=activation,
        target_names=metadata.names,
        is_multilabel=metadata.is_multilabel,
    )
    if not options.output_kind:
        return observations
    check_requested_kind(observations, OutputKind(options.output_kind))
    return replace(observations, declared_kind=OutputKind(options.output_kind))
