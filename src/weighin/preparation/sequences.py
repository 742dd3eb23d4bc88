"""Infer the variable axis of sequence input, and which of its steps are padding."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from weighin.core.arrays import Array, BoolArray, IntArray
from weighin.core.errors import WeighinError
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.validation import check_choice
from weighin.data.feature_inference import build_column_grid
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.data.table import Table
from weighin.data.table_builder import to_table
from weighin.models.base import ModelAdapter
from weighin.models.bound_model import VERIFICATION_ROW_COUNT, BoundModel
from weighin.models.capabilities import SupportsSequenceAxis
from weighin.models.containers import map_inputs
from weighin.models.padding import Padding
from weighin.preparation.options import Options

_DEFAULT_FEATURE_AXIS = 2  # (rows, steps, variables)
_AXIS_PROBE_ROW_COUNT = 4
_MAX_SAMPLE_ROW_COUNT = 2000
_MIN_PADDED_ROW_COUNT = 5
_RELATIVE_OFFSET = 1e-6


def infer_feature_axis(
    adapter: ModelAdapter, table: Table, names: Sequence[str] | None, options: Options
) -> int:
    """Take the axis from the option, the feature names or the model, in that order."""
    if options.feature_axis is not None:
        check_choice("feature_axis", options.feature_axis, (1, 2, -1, -2))
        return options.feature_axis % 3
    shape = next((spec.shape for spec in table.inputs if len(spec.shape) == 2), None)
    if shape is None:
        return _DEFAULT_FEATURE_AXIS
    for variable_count in (None if names is None else len(names), adapter.inputs.variable_count):
        if variable_count in shape and shape[0] != shape[1]:
            return 1 + shape.index(variable_count)
    axis_finder = adapter.get_capability(SupportsSequenceAxis)
    if axis_finder and not adapter.preprocessing.steps and min(shape) > 1:
        with suppress(Exception):  # the first regular call reports the failure
            rows = table.take(select_evenly_spaced_rows(len(table), _AXIS_PROBE_ROW_COUNT))
            if axis := axis_finder.find_variable_axis(rows.to_array_table().to_model_input()):
                return axis
    if adapter.inputs.variable_count == shape[0] == shape[1] > 1:
        raise WeighinError(
            f"X has {shape[0]} steps and as many variables, so its shape does not determine the "
            f"variable axis. Pass {format_option('feature_axis=1')} if the variables come first, "
            f"or else {format_option('feature_axis=2')}.",
            code="ambiguous_feature_axis",
        )
    return _DEFAULT_FEATURE_AXIS


def infer_padding(
    model: BoundModel, table: Table, feature_axis: int, requested: float | bool | None
) -> tuple[Padding | None, tuple[Note, ...]]:
    """Return the padding that the caller or the model declares, or that the model ignores."""
    if requested is False:
        return None, ()
    grids = [
        build_column_grid(spec, columns.start, feature_axis)
        for spec, columns in zip(table.inputs, table.input_slices, strict=True)
        if len(spec.shape) == 2
    ]
    if not (grids and table.is_numeric):
        if requested is not None:
            raise WeighinError(
                "padding requires numeric 3-D input of shape (rows, steps, variables).",
                code="padding_requires_sequences",
            )
        return None, ()
    column_indices = np.vstack([grid for grid in grids if grid.shape[1] == grids[0].shape[1]])
    if requested is not None:
        padding = Padding(column_indices, float(requested))
    elif model.adapter.inputs.pad_value is not None:
        padding = Padding(grids[0], model.adapter.inputs.pad_value)
    else:
        sample = table.take(select_evenly_spaced_rows(len(table), _MAX_SAMPLE_ROW_COUNT))
        if (candidate := _find_padding_candidate(sample.values, column_indices)) is None:
            return None, ()
        padding = candidate
        if not _is_padding_ignored(model, sample, padding, feature_axis):
            message = (
                f"Steps that contain only {padding.value:g} are treated as data, because they "
                f"affect the predictions ({format_option(f'padding={padding.value:g}')} "
                "overrides this)."
            )
            return None, (Note(message, code="padding_treated_as_data"),)
    message = f"Steps that contain only {padding.value:g} are preserved as padding."
    return padding, (Note(message, code="padding_preserved"),)


def _find_padding_candidate(values: Array, column_indices: IntArray) -> Padding | None:
    """Find a value that fills whole steps in several rows, always at the same end."""
    end_values, counts = np.unique(values[:, column_indices[0, [0, -1]]], return_counts=True)
    for value in dict.fromkeys([0.0, float(end_values[counts.argmax()])]):
        candidate = Padding(column_indices, value)
        transitions = np.diff(candidate.find_padded_steps(values).astype(int), axis=1)
        is_one_sided = (transitions >= 0).all() or (transitions <= 0).all()
        min_row_count = min(_MIN_PADDED_ROW_COUNT, len(values) / 2)
        if is_one_sided and np.count_nonzero(transitions) >= min_row_count:
            return candidate
    return None


def _is_padding_ignored(
    model: BoundModel, sample: Table, padding: Padding, feature_axis: int
) -> bool:
    """Test whether the predictions are invariant to changes of the padded steps."""
    if np.isnan(padding.value):
        return True
    has_padding = padding.find_padded_steps(sample.values).any(axis=1)
    rows = sample.take(np.flatnonzero(has_padding)[:VERIFICATION_ROW_COUNT])
    values = rows.values
    mask, padded_steps = padding.compute_mask(values), padding.find_padded_steps(values)

    def predict(table: Table) -> Array:
        return np.array(model.predict(model.encode(table, np.arange(len(table)))))

    def is_unchanged(table: Table, row_indices: IntArray | slice = slice(None)) -> bool:
        try:
            return model.are_outputs_close(predict(table), expected[row_indices], expected)
        except WeighinError:
            return False

    expected = predict(rows)
    is_sequence_column = np.isin(np.arange(sample.column_count), padding.column_indices)
    unpadded_values = sample.values[~padding.compute_mask(sample.values) & is_sequence_column]
    fill_values = np.resize(unpadded_values, mask.shape)
    if is_unchanged(rows.with_values(np.where(mask, fill_values, values))):
        return True  # the model has a separate mask or length input
    row_indices = _find_rows_with_most_common_padding(padded_steps)
    truncated = _remove_steps(rows.take(row_indices), padded_steps[row_indices[0]], feature_axis)
    is_skipped = is_unchanged(truncated, row_indices) or is_unchanged(
        rows.with_values(_move_padding_to_other_end(values, padding))
    )
    if is_skipped:
        offset = _RELATIVE_OFFSET * (abs(padding.value) + fill_values.std())
        offset_values = np.where(mask, values + offset, values).astype(np.result_type(values, 0.5))
        if not is_unchanged(rows.with_values(offset_values)):
            return True  # the model tests for this exact value
    if is_skipped or expected.shape[1] == padded_steps.shape[1]:
        raise WeighinError(
            f"Some sequences start or end with steps that contain only {padding.value:g}. Pass "
            f"{format_option(f'padding={padding.value:g}')} if those are padding, or "
            f"{format_option('padding=False')} if they are data.",
            code="ambiguous_padding",
        )
    return False


def _find_rows_with_most_common_padding(padded_steps: BoolArray) -> IntArray:
    """Fully padded rows are chosen only if there are no others."""
    partly_padded = padded_steps[~padded_steps.all(axis=1)]
    patterns, counts = np.unique(partly_padded, axis=0, return_counts=True)
    pattern = patterns[counts.argmax()] if len(patterns) else True
    return np.flatnonzero((padded_steps == pattern).all(axis=1))


def _remove_steps(rows: Table, step_mask: BoolArray, feature_axis: int) -> Table:
    step_axis = 3 - feature_axis

    def truncate(array: Array) -> Array:
        is_sequence = array.ndim == 3 and array.shape[step_axis] == len(step_mask)
        return array.compress(~step_mask, axis=step_axis) if is_sequence else array

    truncated = to_table(map_inputs(truncate, rows.to_array_table().to_model_input()))
    inputs = tuple(
        replace(spec, restore=original.restore)
        for spec, original in zip(truncated.inputs, rows.inputs, strict=True)
    )
    return replace(truncated, inputs=inputs)


def _move_padding_to_other_end(values: Array, padding: Padding) -> Array:
    padded_steps, columns = padding.find_padded_steps(values), padding.column_indices
    step_order = np.argsort(padded_steps == padded_steps[:, :1], axis=1, kind="stable")
    moved = values.copy()
    moved[:, columns] = np.take_along_axis(values[:, columns], step_order[:, None], axis=2)
    return moved
