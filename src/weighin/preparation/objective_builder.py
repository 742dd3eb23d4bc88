"""Build the objective: a metric for each head, and the weighting of several outputs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from weighin.core.arrays import Array, FloatArray, IntArray
from weighin.core.errors import WeighinError, format_list
from weighin.core.notes import Note, create_warning
from weighin.core.option_names import format_option
from weighin.core.target_types import OutputKind, TargetType
from weighin.data.conversion import infer_array_dtype
from weighin.data.table import Table
from weighin.evaluation.backend import Backend
from weighin.metrics.base import RowwiseMetric
from weighin.metrics.class_labels import find_class_indices
from weighin.metrics.composite import average_over_steps, combine_head_metrics, rescale_metric
from weighin.metrics.metric_selection import select_metric
from weighin.metrics.objective import Objective
from weighin.metrics.output_spec import MultiHeadSpec, OutputSpec, Response
from weighin.metrics.scoring import is_scoring_function
from weighin.metrics.scoring_functions import (
    SMALL_SAMPLE_ROW_COUNT,
    ScoredSample,
    wrap_scoring_function,
)
from weighin.models.base import OutputMetadata
from weighin.preparation.argument_types import RowValues
from weighin.preparation.custom_metrics import (
    TargetDecoder,
    check_accepts_probabilities,
    choose_constant_prediction,
)
from weighin.preparation.head_selection import HeadSelection
from weighin.preparation.options import Options
from weighin.preparation.output_analysis import (
    HeadAnalysis,
    HeadTargets,
    analyze_head,
    iter_head_views,
    name_head_columns,
)
from weighin.preparation.responses import apply_response, choose_response
from weighin.preparation.scale_checks import check_target_scale
from weighin.preparation.targets import find_target_categories, get_target_names, to_target_matrix

_MAX_VARIANCE_RATIO = 10  # beyond which one output would mask the features of another


class ObjectiveSetup(NamedTuple):
    output_spec: OutputSpec  # for the methods without a metric, with the requested output selected
    objective: Objective
    y_true: FloatArray
    notes: tuple[Note, ...]


def build_objective(
    backend: Backend, table: Table, y: RowValues, selection: HeadSelection, options: Options
) -> ObjectiveSetup:
    model, targets = backend.model, to_target_matrix(y, len(table))
    columns = np.concatenate(selection.target_columns) if selection.target_columns else None
    names = get_target_names(y) if columns is None else None
    if names and (columns := _match_target_columns(names, model.adapter.outputs)) is not None:
        names = tuple(names[index] for index in columns)
    categories = find_target_categories(y, len(table))
    options = replace(options, output=selection.output)
    if selection.row_shapes:
        analyses = _analyze_heads(backend, table, targets, categories, selection, options)
        specs = [analysis.spec for analysis in analyses.values()]
        if any(spec.is_classification or spec.step_count > 1 for spec in specs):
            spec, objective, notes = _combine_heads(analyses, model.adapter.outputs, options)
            objective = replace(objective, target_columns=columns)
            for analysis in analyses.values():
                notes += check_target_scale(analysis)
            return ObjectiveSetup(spec, objective, objective.encode_targets(targets, table), notes)
        # Regression heads are equivalent to one head with several outputs.
        names = tuple(label for spec in specs for label in spec.labels)
        options = replace(options, output_kind=OutputKind.VALUES)
    elif selection.target_columns and selection.heads and len(selection.target_columns[0]) == 1:
        names = selection.heads
    head_targets = HeadTargets(targets, names, categories.get(0))
    if columns is not None:
        values = infer_array_dtype(targets[:, columns])
        head_targets = HeadTargets(values, names, categories.get(columns[0]))
    predict = partial(backend.predict_outputs, table)
    analysis = analyze_head(predict, head_targets, model, table, model.padding, options)
    y_dtype = getattr(y, "dtype", None)
    objective = _build_head_objective(analysis, model.adapter.outputs, y_dtype, options)
    objective = replace(objective, target_columns=columns)
    y_true = objective.encode_targets(targets, table)
    _check_focus_class_occurs(objective, y_true)
    if objective.output_spec.is_classification or is_scoring_function(options.scoring):
        return ObjectiveSetup(analysis.spec, objective, y_true, ())
    objective, notes = _balance_output_scales(objective, y_true, options)
    return ObjectiveSetup(analysis.spec, objective, y_true, notes + check_target_scale(analysis))


def _match_target_columns(names: tuple[str, ...], metadata: OutputMetadata) -> IntArray | None:
    """Return the column of `y` for each output, if `names` are the model's outputs or classes."""
    output_names = metadata.names or metadata.classes or ()
    if len(names) < 2 or len(names) != len(output_names):
        return None
    indices = find_class_indices(output_names, names)
    return None if indices is None or indices == sorted(indices) else np.array(indices)


def _analyze_heads(
    backend: Backend,
    table: Table,
    targets: Array,
    categories: dict[int, tuple[Any, ...]],
    selection: HeadSelection,
    options: Options,
) -> dict[str, HeadAnalysis]:
    analyses = {}
    heads = iter_head_views(partial(backend.predict_outputs, table), selection)
    for head, columns in zip(heads, selection.target_columns, strict=True):
        names = name_head_columns(head.name, len(columns))
        y = HeadTargets(infer_array_dtype(targets[:, columns]), names, categories.get(columns[0]))
        try:
            analysis = analyze_head(head.predict, y, backend.model, table, None, options)
        except WeighinError as error:
            raise WeighinError(f"Output {head.name!r}: {error}", code=error.code) from error
        spec = replace(analysis.spec, column_range=head.column_range)
        analyses[head.name] = replace(analysis, spec=spec)
    return analyses


def _build_head_objective(
    analysis: HeadAnalysis, metadata: OutputMetadata, y_dtype: np.dtype | None, options: Options
) -> Objective:
    spec = analysis.spec
    is_multiclass = spec.target_type == TargetType.MULTICLASS
    response = choose_response(options, is_multiclass)

    def build_for(scored_spec: OutputSpec) -> Objective:
        scored_spec = apply_response(scored_spec, metadata, response)
        return _attach_metric(scored_spec, analysis, metadata, y_dtype, options)

    requires_all_classes = response == Response.OUTPUTS and spec.target_type.has_exclusive_classes
    objective = build_for(spec.without_selection() if requires_all_classes else spec)
    if spec.selected_index is None or not is_multiclass:
        return objective
    if objective.is_by_class:  # as in `by_output`, score the rows of the selected class
        return replace(build_for(spec.without_selection()), focus_class=spec.selected_index)
    if requires_all_classes:
        raise WeighinError(
            f"{objective.metric.name} scores all classes jointly. Omit {format_option('output')}.",
            code="metric_requires_all_classes",
        )
    return objective


def _attach_metric(
    spec: OutputSpec,
    analysis: HeadAnalysis,
    metadata: OutputMetadata,
    y_dtype: np.dtype | None,
    options: Options,
) -> Objective:
    # The analysis samples this head's columns only, unless a response is appended to them.
    step_spec = spec.to_step_spec(spec.column_range if metadata.has_appended_response else None)

    def get_scored_sample(max_row_count: int) -> ScoredSample:
        outputs, y = analysis.get_sample(max_row_count)
        return ScoredSample(step_spec.encode_targets(y), step_spec.link(outputs))

    constant = None
    if callable(options.scoring) and is_scoring_function(options.scoring):
        decoder = TargetDecoder(step_spec, analysis.y.shape[1], y_dtype)
        metric = wrap_scoring_function(
            options.scoring, decoder, get_scored_sample, options.greater_is_better
        )
        sample = get_scored_sample(SMALL_SAMPLE_ROW_COUNT)
        constant = choose_constant_prediction(metric, step_spec, sample)
        if not (options.output_kind or metadata.classes):
            check_accepts_probabilities(metric, step_spec, analysis)
    else:
        y_true = step_spec.encode_targets(analysis.y)
        metric = select_metric(options.scoring, spec, y_true, analysis.epsilon)
    if spec.step_count > 1:
        metric = average_over_steps(metric, spec.step_count, analysis.unpadded_fraction)
        constant = None if constant is None else np.tile(constant, spec.step_count)
    return Objective(spec, metric, padding=analysis.padding, fixed_constant_prediction=constant)


def _check_focus_class_occurs(objective: Objective, y_true: FloatArray) -> None:
    if objective.focus_class is not None and not y_true[:, objective.focus_class].any():
        label = objective.output_spec.labels[objective.focus_class]
        raise WeighinError(
            f"y has no rows of the class {label!r}. Select another output.",
            code="selected_class_absent",
        )


def _balance_output_scales(
    objective: Objective, y_true: FloatArray, options: Options
) -> tuple[Objective, tuple[Note, ...]]:
    """By default, keep an output with a large variance from masking the features of the others."""
    metric = objective.metric
    if y_true.shape[1] == 1 or objective.output_spec.step_count > 1:
        return objective, ()
    if not isinstance(metric, RowwiseMetric) or metric.higher_is_better:
        return objective, ()
    variances = y_true.var(axis=0)
    nonzero = variances[variances > 0]
    if not len(nonzero) or nonzero.max() <= _MAX_VARIANCE_RATIO * nonzero.min():
        return objective, ()
    if options.scoring is not None:
        message = (
            f"The outputs differ widely in scale, so the largest dominates the {metric.name}. "
            f"Omit {format_option('scoring')} to weight them equally."
        )
        return objective, (create_warning(message, code="output_scales_differ"),)
    scales = 1 / np.where(variances > 0, variances, nonzero.max())
    message = (
        "The outputs differ widely in scale, so the squared error of each is divided by its "
        "variance. by_output contains the errors in their original units."
    )
    metric = rescale_metric(metric, "relative squared error", scales)
    objective = replace(objective, metric=metric, output_scales=scales)
    return objective, (Note(message, code="outputs_standardized"),)


def _combine_heads(
    analyses: dict[str, HeadAnalysis], metadata: OutputMetadata, options: Options
) -> tuple[OutputSpec, Objective, tuple[Note, ...]]:
    """Score each head by its own metric. Different losses are relative to a constant baseline."""
    hint = f"Select one of the outputs {format_list(analyses)} with {format_option('output=')}."
    try:
        objectives = [
            _build_head_objective(analysis, metadata, None, options)
            for analysis in analyses.values()
        ]
    except WeighinError as error:
        raise WeighinError(f"{error} {hint}", code=error.code) from error
    metrics = [
        objective.metric
        for objective in objectives
        if isinstance(objective.metric, RowwiseMetric)
        and objective.fixed_constant_prediction is None
    ]
    if len(metrics) < len(objectives):
        raise WeighinError(
            f"{objectives[0].metric.name} cannot be summed over heads. {hint}",
            code="metric_not_additive",
        )
    scored_specs, head_targets, target_widths = {}, [], []
    for (name, analysis), objective in zip(analyses.items(), objectives, strict=True):
        spec = scored_specs[name] = objective.output_spec
        row_count = len(analysis.y) // spec.step_count
        head_targets.append(spec.encode_targets(analysis.y).reshape(row_count, -1))
        target_widths.append(analysis.y.shape[1] * spec.step_count)
    specs = {name: analysis.spec for name, analysis in analyses.items()}
    output_spec = MultiHeadSpec.from_heads(specs, target_widths)
    scored_spec = MultiHeadSpec.from_heads(scored_specs, target_widths)
    metric = combine_head_metrics(metrics, [y_true.shape[1] for y_true in head_targets])
    if options.scoring is not None or all(spec.is_classification for spec in specs.values()):
        return output_spec, Objective(scored_spec, metric), ()
    scales = 1 / _compute_constant_losses(metric, np.hstack(head_targets))
    relative_metric = rescale_metric(metric, "relative loss", scales)
    descriptions = (f"{loss.name} for {name}" for name, loss in zip(specs, metrics, strict=True))
    note = Note(
        "The loss of each head is relative to that of the constant baseline "
        f"({format_list(descriptions)}). by_output contains the unscaled losses.",
        code="head_losses_normalized",
    )
    return output_spec, Objective(scored_spec, relative_metric, output_scales=scales), (note,)


def _compute_constant_losses(metric: RowwiseMetric, y_true: FloatArray) -> FloatArray:
    constant = np.broadcast_to(y_true.mean(axis=0), y_true.shape)
    return np.asarray(metric.compute_terms(y_true, constant, None).mean(axis=0))
